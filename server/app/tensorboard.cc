#include "app/tensorboard.h"

#include <pthread.h>

#include "base/status.h"
#include "pipeline/model.h"

namespace tidemill {
namespace {

// After each so many points, twice as many updates lie between two.
constexpr uint64_t kPointsPerStride = 10'000;

}  // namespace

absl::StatusOr<TensorBoardCurves> TensorBoardCurves::Create(const std::string& folder, const std::string& model) {
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<EventFile> file, EventFile::Create(folder + "/" + model));
  return TensorBoardCurves(std::move(file));
}

bool TensorBoardCurves::due(const LearnerStats& stats) const {
  return (stats.steps - last_step_) >> (points_ / kPointsPerStride) > 0;
}

absl::Status TensorBoardCurves::Add(const LearnerStats& stats, double batch_loss) {
  last_step_ = stats.steps;
  ++points_;
  const Scores& scores = stats.recent;
  return file_->Write(stats.steps, {{"loss", scores.loss},
                                    {"error_ratio", scores.error_ratio},
                                    {"accuracy", scores.accuracy},
                                    {"batch_loss", batch_loss}});
}

absl::Status TensorBoardCurves::AddEpoch(const LearnerStats& stats, double loss, double accuracy) {
  return file_->Write(stats.steps, {{"epoch_loss", loss}, {"epoch_accuracy", accuracy}});
}

absl::StatusOr<std::unique_ptr<TensorBoardWriter>> TensorBoardWriter::Start(const std::string& folder,
                                                                            const std::vector<const Model*>& models,
                                                                            Nanos period) {
  std::vector<Followed> followed;
  for (const Model* model : models) {
    TIDEMILL_ASSIGN_OR_RETURN(TensorBoardCurves curves, TensorBoardCurves::Create(folder, model->schema().model));
    followed.push_back({model, std::move(curves), model->status().learner.steps});
  }
  return std::unique_ptr<TensorBoardWriter>(new TensorBoardWriter(std::move(followed), period));
}

TensorBoardWriter::TensorBoardWriter(std::vector<Followed> followed, Nanos period)
    : followed_(std::move(followed)), thread_([this, period] { Run(period); }) {}

TensorBoardWriter::~TensorBoardWriter() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_.notify_one();
  thread_.join();
}

void TensorBoardWriter::Run(Nanos period) {
  pthread_setname_np(pthread_self(), "tensorboard");
  std::unique_lock lock(mutex_);
  for (bool last = false; !last;) {
    last = stop_.wait_for(lock, std::chrono::nanoseconds(period), [this] { return stopping_; });
    for (Followed& each : followed_) {
      const LearnerStats stats = each.model->status().learner;
      if (std::exchange(each.steps, stats.steps) == stats.steps) continue;
      const absl::Status status = each.curves.Add(stats, kMissing);
      if (!status.ok()) log_(Severity::kWarning, [&] { return Message(status); });
    }
  }
}

}  // namespace tidemill
