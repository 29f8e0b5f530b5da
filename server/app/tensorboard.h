// What `--tensorboard FOLDER` writes: for each model, a new file of events in FOLDER/MODEL.
#pragma once

#include <absl/status/statusor.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/log.h"
#include "formats/results/event_file.h"
#include "learn/stats.h"

namespace tidemill {

class Model;

// One model's scores, by its count of updates.
class TensorBoardCurves {
 public:
  static absl::StatusOr<TensorBoardCurves> Create(const std::string& folder, const std::string& model);

  // Whether the model has been updated since the last point. After many points it takes more and more updates, so that
  // the file grows with their logarithm.
  bool due(const LearnerStats& stats) const;
  // `batch_loss` is the mean since the last point, or kMissing.
  absl::Status Add(const LearnerStats& stats, double batch_loss);
  absl::Status AddEpoch(const LearnerStats& stats, double loss, double accuracy);

 private:
  explicit TensorBoardCurves(std::unique_ptr<EventFile> file) : file_(std::move(file)) {}

  std::unique_ptr<EventFile> file_;
  uint64_t last_step_ = 0, points_ = 0;
};

// Follows running models from a thread of its own, and gives each a point every `period` in which it was updated: at
// the usual period, under 1 MB a day. A write that fails is logged, and the next is tried.
class TensorBoardWriter {
 public:
  // The models must outlive the result.
  static absl::StatusOr<std::unique_ptr<TensorBoardWriter>> Start(const std::string& folder,
                                                                  const std::vector<const Model*>& models,
                                                                  Nanos period = 10 * kSecond);
  // Writes a last point.
  ~TensorBoardWriter();

 private:
  struct Followed {
    const Model* model = nullptr;
    TensorBoardCurves curves;
    uint64_t steps = 0;  // at the last look
  };

  TensorBoardWriter(std::vector<Followed> followed, Nanos period);
  void Run(Nanos period);

  std::vector<Followed> followed_;
  LimitedLog log_{600 * kSecond};
  std::mutex mutex_;
  std::condition_variable stop_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tidemill
