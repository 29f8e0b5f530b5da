#pragma once

#include "learn/features/sequence_inputs.h"
#include "learn/roles.h"
#include "learn/training/step_runner.h"

namespace tidemill {

// Gives a learner's weights out and takes others in. The arguments must outlive it.
class WeightsInOut final : public Weights {
 public:
  WeightsInOut(const LearnerOptions& options, InputEncoder& encoder, SequenceInputs& sequences, Task& task,
               StepRunner& runner, DeviceTable& devices)
      : options_(options), encoder_(encoder), sequences_(sequences), task_(task), runner_(runner), devices_(devices) {}

  absl::Status ReadWeights(std::vector<float>& weights) override;
  absl::Status AddToWeights(std::span<const float> change) override;
  absl::Status SetWeights(std::span<const float> weights) override;
  absl::StatusOr<NamedWeights> Export() override;
  absl::Status Import(const NamedWeights& weights) override;

 private:
  class Given;

  void ExportScales(NamedWeights& out);
  absl::Status ExportOutputTable(NamedWeights& out);
  absl::Status ImportScales(Given& given, bool has_input_scale);
  absl::Status ImportOutputTable(Given& given, bool has_counts);
  absl::Status Reweigh(std::span<const float> given, float (*combine)(float own, float given));

  const LearnerOptions& options_;
  InputEncoder& encoder_;
  SequenceInputs& sequences_;
  Task& task_;
  StepRunner& runner_;
  DeviceTable& devices_;
  TrainingState state_;  // kept for its memory
};

}  // namespace tidemill
