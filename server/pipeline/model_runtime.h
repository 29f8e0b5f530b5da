#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "pipeline/model.h"
#include "pipeline/model_clock.h"
#include "pipeline/query_slicer.h"
#include "pipeline/worker.h"

namespace tidemill {

// What every running model has, in a single process or in a cluster: the worker, delivery and clock threads, queries,
// and the count of unfinished work that a stop waits for. A Model adds the log that its commands come through, and its
// checkpoints. Thread-safe.
class ModelRuntime {
 public:
  // Each holds a page or a sum, and shares the worker's time with the others.
  static constexpr size_t kMostOpenSurveys = 16;
  static absl::Status TooManySurveys() {
    return absl::ResourceExhaustedError("too many questions about the fleet are under way; try again later");
  }

  // The clock submits to `model`, from StartClock on. `doorbell` is the one that `log` rings, and both must outlive the
  // runtime. `learner` has had the commands up to `position`.
  ModelRuntime(Model& model, const LearnerOptions& options, const BatchOptions& batch, std::unique_ptr<Learner> learner,
               uint64_t position, SampleLog& log, Doorbell& doorbell);

  Worker& worker() { return worker_; }
  Delivery& delivery() { return delivery_; }

  void StartClock() { clock_.Start(); }
  // As Worker::Replace, with the learner set up for serving as the first one was.
  ModelStatus Replace(std::unique_ptr<Learner> learner) {
    ModelStatus status = worker_.Replace(Prepared(std::move(learner)));
    ++replacements_;
    return status;
  }
  uint64_t replacements() const { return replacements_; }
  // Says that these have taken the place of its options' limits, for the status and for a learner that replaces it.
  void NoteLimits(const DeviceLimits& limits);

  // Counts one command as unfinished, unless the model is stopping. Delivery calls Leave when the command is done; the
  // caller does so for one that never gets there.
  absl::Status Enter() {
    ++open_;  // before the look, so that BeginStop either sees the caller or is seen by it
    if (!stopping_) return absl::OkStatus();
    Leave();
    return absl::UnavailableError("the service is stopping");
  }
  void Leave() {
    if (--open_ == 0 && stopping_) all_done_.Ring();
  }

  // As Model's.
  void Predict(std::string device, std::vector<Sample> history, int top_k, std::vector<KnownValues> what_if,
               Model::PredictionCallback done);
  void PredictBatch(std::vector<Sample> samples, int top_k, Model::BatchCallback done);
  // Of this learner's devices, or of those that are `own` if that is set.
  void TakeSurvey(const Survey& survey, DeviceFilter own, Model::SurveyCallback done);
  absl::Status WithOpenIncidents(const std::function<void(std::vector<Incident>)>& use);
  // As Enter and Leave, for a query that is answered elsewhere. It shares the bound on waiting queries with those two.
  absl::Status EnterQuery();
  void LeaveQuery();

  // What the worker and the delivery thread know, and the depth of the queue.
  ModelStatus status() const;

  bool stopping() const { return stopping_; }
  // Refuses new work, closes the open batch and stops the clock. False if it had been called before.
  bool BeginStop();
  // After BeginStop, on one thread: returns when all that entered has left. It must precede destruction.
  void AwaitIdle();

 private:
  std::unique_ptr<Learner> Prepared(std::unique_ptr<Learner> learner) const;
  std::optional<DeviceLimits> limits() const;
  // `question` is as Worker::Query::ask, and fills in the answer.
  template <typename Answer, typename Question>
  void Ask(std::function<void(absl::StatusOr<Answer>)> done, Question question);

  const bool shed_;
  SampleLog& log_;
  QuerySlicer histories_, batches_;  // for the worker
  std::atomic<int64_t> open_ = 0;    // commands and queries
  std::atomic<int> open_queries_ = 0;
  std::atomic<size_t> open_surveys_ = 0;
  std::atomic<uint64_t> replacements_ = 0;
  std::atomic<bool> stopping_ = false;
  mutable std::mutex limits_mutex_;
  std::optional<DeviceLimits> limits_;
  Doorbell all_done_;
  ModelClock clock_;  // before the threads that call it back
  Delivery delivery_;
  Worker worker_;
};

}  // namespace tidemill
