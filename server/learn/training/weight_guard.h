#pragma once

#include <absl/status/status.h>

#include <cstdint>

#include "base/log.h"
#include "compute/backend.h"
#include "learn/state/compatibility.h"

namespace tidemill {

// Keeps a copy of weights that were good, and goes back to it if training diverges.
class WeightGuard {
 public:
  WeightGuard(std::string model, const BackendOptions& options);

  // Notes one training step. `trivial_loss` is what outputs of 0 would have scored on its windows.
  void Record(const StepOutput& output, double trivial_loss);

  // Whether Act should be called, which requires that the back end has no plan outstanding.
  bool wants_to_act() const;
  absl::Status Act(Backend& backend);

  // Takes `state` for good.
  void Trust(const TrainingState& state) { good_ = candidate_ = state; }

  // To multiply the learning rate by: it halves at each divergence and slowly recovers.
  double caution() const { return caution_; }
  uint64_t divergences() const { return divergences_; }
  uint64_t steps_skipped() const { return steps_skipped_; }

  void Transfer(Archive& archive, const Renamings& names, const LearnerOptions& options);

 private:
  bool diverged() const;

  std::string model_;
  // A copy counts as good only once training has gone on well from it for a while.
  TrainingState good_, candidate_;
  uint64_t steps_since_copy_ = 0;
  double loss_ratio_ = 0;  // moving average of the loss over the trivial one
  double caution_ = 1;
  double least_caution_;
  uint64_t divergences_ = 0, steps_skipped_ = 0;
  LimitedLog log_;
};

}  // namespace tidemill
