#pragma once

#include "learn/training/stager.h"

namespace tidemill {

// The stored form of one device and of one window, for snapshots and for devices that move. The arguments must outlive
// it.
class Records {
 public:
  Records(const LearnerOptions& options, Resampler& resampler, Task& task, IncidentWatch& watch, Stager& stager,
          TrainingSchedule& schedule, StepRunner& runner);

  const Compatibility& compatibility() const { return compatibility_; }
  // For bytes that are written now.
  const Renamings& unchanged() const { return unchanged_; }

  // All but what its table keeps of it.
  void Transfer(Archive& archive, const Renamings& names, DeviceState& device);
  void Transfer(Archive& archive, const Renamings& names, Window& window);
  // With what the fleet's state has of it, for a device that moves.
  void Move(Archive& archive, DeviceState& device);

  // About how many bytes a device like `blank` takes, leaving out its LSTM state.
  size_t DeviceBytes(DeviceState blank);

 private:
  bool InVocabulary(std::span<const int32_t> tokens) const;

  const LearnerOptions& options_;
  Resampler& resampler_;
  Task& task_;
  IncidentWatch& watch_;
  Stager& stager_;
  TrainingSchedule& schedule_;
  StepRunner& runner_;
  const Compatibility compatibility_;
  const Renamings unchanged_;
};

inline absl::Status Inconsistent() { return absl::DataLossError("its contents do not fit together"); }

}  // namespace tidemill
