#pragma once

#include <atomic>
#include <thread>

#include "pipeline/doorbell.h"
#include "pipeline/model.h"

namespace tidemill {

// The thread that tells a model how time passes, so that idle devices expire, `resample` rows close and silence is
// noticed. It does so by commands, which the journal keeps, so that a recovery does the same at the same point.
class ModelClock final : private Command {
 public:
  ModelClock(Model& model, const LearnerOptions& options);

  void Start();
  // Its last command may still be with the model, which must be stopped before this is destroyed.
  void Stop();

 private:
  void Run();
  // Returns how long to wait.
  Nanos Tick();
  void Send(Kind what, Nanos when);
  void OnDone() override;

  Model& model_;
  const Nanos expiry_period_, grace_, longest_wait_;
  Nanos told_ = SteadyTime();
  Nanos ready_since_ = told_, listened_ = told_;
  bool checked_ = false;  // for silence; the first check comes at once, since it tells the learner the time
  std::atomic<bool> sent_ = false, more_ = false, stopping_ = false;
  Doorbell doorbell_;
  std::thread thread_;
};

}  // namespace tidemill
