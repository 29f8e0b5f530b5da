#pragma once

#include <array>
#include <vector>

#include "compute/cuda/libraries/multiplier.h"
#include "compute/cuda/runtime/device_weights.h"
#include "compute/cuda/runtime/runtime.h"
#include "compute/cuda/sequence/sequence_staging.h"

namespace tidemill::cuda {

// A sequence network's activations on the device, and the kernels that make up its step. The rows go first, and the
// windows then use the same arrays.
class SequenceModel {
 public:
  // `weights` and `multiplier` must outlive it.
  SequenceModel(const DeviceWeights& weights, const Multiplier& multiplier, bool fused, const cudaDeviceProp& card);

  bool Holds(const SequenceBucket& bucket) const;
  // The card must be idle. It spoils every graph of this model.
  absl::Status Grow(const SequenceBucket& bucket);

  // Enqueues one step, which reads the device buffer `in` and fills `out`, both laid out as `transfer` says.
  absl::Status EnqueueStep(const SequenceTransfer& transfer, void* in, void* out, cudaStream_t stream) const;

 private:
  // The rows or the windows on their way through the network.
  struct Flow {
    const SequenceTransfer& transfer;
    const SequenceTransfer::Side& side;
    Sequences batch;
    const float* dense;
    void *in, *out;
    cudaStream_t stream;
  };

  struct Layer {
    std::array<float*, 2> gates{}, previous_hidden{}, cells{};  // by direction
    float* outputs = nullptr;
  };

  // One vector for each sequence: the pooled steps, or what a dense layer gave.
  struct Level {
    int width = 0;
    float *values = nullptr, *gradient = nullptr;
  };

  // `rows` then covers the windows too, as they share the arrays of the forward pass.
  SequenceBucket CapacityFor(const SequenceBucket& bucket) const;
  const Layout::Layer& TensorsOf(int layer, int direction) const;
  const float* InputsOf(int layer) const { return layer == 0 ? inputs_ : layers_[layer - 1].outputs; }
  SequencePass PassOf(const Flow& flow, int layer) const;
  PoolPass PoolOf(const Flow& flow, float* steps, float* pooled) const;
  int PartsOf(const SequenceSizes& windows) const;

  absl::Status Multiply(const Flow& flow, const Products& products) const;
  absl::Status Forward(const Flow& flow, float* outputs) const;
  ScorePass ScoresOf(const Flow& flow, float* scores) const;
  // From the gradient of a linear map's outputs to those of its tensors and of the level that it read.
  absl::Status BackToLevel(const Flow& flow, const Tensor& weight, const Tensor& bias, const float* gradient,
                           size_t level) const;
  absl::Status BackThroughLoss(const Flow& flow) const;
  absl::Status BackThroughLayers(const Flow& flow) const;
  absl::Status Apply(const Flow& flow) const;

  const Network network_;
  const Layout layout_;
  const DeviceWeights& weights_;
  const Multiplier& multiplier_;
  const bool fused_;
  const int processors_;
  const size_t shared_bytes_;

  SequenceBucket capacity_;
  DeviceMemory memory_;
  float* inputs_ = nullptr;
  std::vector<Layer> layers_;
  int32_t* chosen_ = nullptr;
  std::vector<Level> levels_;
  float* outputs_ = nullptr;  // of the windows, and then their gradients
  float *step_gradient_ = nullptr, *gradient_ = nullptr;
  std::array<float*, kTables> use_gradients_{};
  std::array<uint64_t*, kTables> sorted_uses_{};
  uint64_t* sort_scratch_ = nullptr;
};

}  // namespace tidemill::cuda
