#pragma once

#include <memory>

#include "compute/backend.h"
#include "compute/cuda/runtime/device_weights.h"
#include "compute/cuda/runtime/runtime.h"
#include "compute/cuda/step/engine.h"
#include "compute/cuda/step/staging.h"

namespace tidemill::cuda {

// A step network's activations on the device, and the kernels that make up its step.
class DeviceModel {
 public:
  // `engine` must have been made with `stream`. `weights` and `multiplier` must outlive the model.
  static absl::StatusOr<std::unique_ptr<DeviceModel>> Make(const BackendOptions& options, const DeviceWeights& weights,
                                                           const Multiplier& multiplier, std::unique_ptr<Engine> engine,
                                                           cudaStream_t stream);

  const Engine& engine() const { return *engine_; }

  // Enqueues one step, which reads the device buffer `in` and fills `out`, both laid out as `transfer` says.
  absl::Status EnqueueStep(const Transfer& transfer, void* in, void* out);

 private:
  DeviceModel(const BackendOptions& options, const DeviceWeights& weights, const Multiplier& multiplier,
              std::unique_ptr<Engine> engine, cudaStream_t stream);

  absl::Status Allocate();
  absl::Status EnqueuePrediction(const Transfer& transfer, void* in, void* out);
  absl::Status EnqueueGradient(const Transfer& transfer, void* in, void* out);
  absl::Status EnqueueUpdate(const Transfer& transfer, void* in, void* out);

  const BackendOptions options_;
  const Layout layout_;
  const DeviceWeights& weights_;
  const Multiplier& multiplier_;
  const std::unique_ptr<Engine> engine_;
  cudaStream_t stream_;
  DeviceMemory memory_;

  float *row_inputs_ = nullptr, *row_gates_ = nullptr;
  float* row_hidden_[2] = {};  // layers take turns

  float *inputs_ = nullptr, *first_hidden_ = nullptr, *first_cell_ = nullptr, *outputs_ = nullptr;
  float *hidden_gradient_ = nullptr, *input_gradient_ = nullptr, *gradient_ = nullptr;
  uint64_t *sorted_uses_ = nullptr, *sort_scratch_ = nullptr;
};

}  // namespace tidemill::cuda
