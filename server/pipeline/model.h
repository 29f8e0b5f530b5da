#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "learn/learner.h"
#include "pipeline/command.h"
#include "pipeline/incident_keeper.h"
#include "pipeline/model_status.h"
#include "pipeline/options.h"

namespace tidemill {

class Checkpointer;
class DataDir;
struct FleetFindings;
struct Survey;

// Sees every result of a model, in order, on its delivery thread. It must not block, nor call Watch or Unwatch.
class Watcher {
 public:
  virtual ~Watcher() = default;
  virtual void OnResults(std::span<const Result> results) = 0;
  // Before the command that brought them about counts as answered. A recovery gives them again, from the checkpoint on.
  virtual void OnIncidents(std::span<const Incident> /*records*/) {}
  // A device has been reset, so what is kept of it should go.
  virtual void OnForgotten(const std::string& /*device*/) {}
  // After OnResults, for a command that is `from_broker`, or whose results are of rows that the clock closed.
  virtual void OnBrokerCommand(const Command& /*command*/) {}
  // Around the calls for commands that were done together, so that what they bring can be sent together.
  virtual void OnRound(bool /*begun*/) {}
};

// A running model, as the transports see it: a queue, a worker thread that owns the learner, and a thread that
// delivers its results. Thread-safe. Only Stop and WithOpenIncidents wait for the worker.
class Model {
 public:
  using PredictionCallback = std::function<void(absl::StatusOr<Result>)>;
  using BatchCallback = std::function<void(absl::StatusOr<Reusable<Result>>)>;
  using SurveyCallback = std::function<void(absl::StatusOr<FleetFindings>)>;

  // From what `data_dir`, which must outlive it, holds of the model. Recover must follow.
  static absl::StatusOr<std::unique_ptr<Model>> Open(const LearnerOptions& options, const BatchOptions& batch,
                                                     DataDir& data_dir);
  // One that stores nothing, around a learner that was made from `options`.
  static std::unique_ptr<Model> Start(const LearnerOptions& options, std::unique_ptr<Learner> learner,
                                      const BatchOptions& batch);
  // Stops.
  virtual ~Model() = default;

  virtual const Schema& schema() const = 0;

  // Starts on the journal, on checkpoints and on its clock. It is apart from Open so that watchers can be in place for
  // the results that a crash cut off.
  virtual void Recover() = 0;
  // Null if it stores nothing.
  virtual Checkpointer* checkpointer() = 0;
  // False while a broker should keep its messages.
  virtual bool open_to_broker() const = 0;

  // Commands whose Submit calls do not overlap are applied in that order, whichever threads made them. On an error
  // (Unavailable once stopping or with the disk full, ResourceExhausted with too many waiting) the command stays with
  // the caller. One that is dropped, or that the journal then fails to store, is done out of turn. It waits for the
  // disk only for a command that is `from_broker`.
  virtual absl::StatusOr<Admission> Submit(Command& command) = 0;
  // Returns once the commands that were submitted as `stored_later` are in the journal, if there is one.
  virtual void AwaitStored() {}

  // As Learner::Predict, taking turns with the queue. `done` is called once, perhaps before this returns, and must not
  // block.
  virtual void Predict(std::string device, std::vector<Sample> history, int top_k, std::vector<KnownValues> what_if,
                       PredictionCallback done) = 0;
  // Likewise, as Learner::PredictBatch.
  virtual void PredictBatch(std::vector<Sample> samples, int top_k, BatchCallback done) = 0;
  // Likewise, for all of the model's devices. Transports ask through transport/fleet/fleet.h.
  virtual void TakeSurvey(const Survey& survey, SurveyCallback done) = 0;

  virtual void Watch(Watcher& watcher) = 0;
  // In a cluster, only the results that this worker computes.
  virtual void WatchOwn(Watcher& watcher) { Watch(watcher); }
  // On return, `watcher` is not being called and never will be.
  virtual void Unwatch(Watcher& watcher) = 0;

  // Checkpoints wait for `keeper`, which may be null. It may be changed only before Recover or after Stop.
  virtual void SecureIncidentsWith(IncidentKeeper* keeper) = 0;
  virtual IncidentDuty incident_duty() const = 0;
  // Calls `use` on the delivery thread with the incidents that the learner has open, when watchers have had just the
  // records that led to them. It waits for that, and so for the worker.
  virtual absl::Status WithOpenIncidents(const std::function<void(std::vector<Incident>)>& use) = 0;

  virtual ModelStatus status() const = 0;

  // Refuses new commands, and returns when all that were taken are done and stored. A long backlog is left in the
  // journal. An error is that of the last checkpoint.
  virtual absl::Status Stop() = 0;
};

}  // namespace tidemill
