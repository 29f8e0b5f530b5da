#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "compute/backend.h"
#include "compute/cuda/libraries/multiplier.h"
#include "compute/cuda/runtime/kernels.h"

namespace tidemill::cuda {

// The LSTM's side of a training step. Buffers are on the device, with time first.
struct WindowBatch {
  int windows;
  const float* weights;                    // as Layout says
  const float* inputs;                     // [steps, windows, inputs]
  const float *first_hidden, *first_cell;  // [layers, windows, hidden]
  float* hidden_gradient;                  // [steps, windows, hidden] of the top layer; Backward may overwrite it
  float* input_gradient;                   // as `inputs`; Backward need fill it only if the network has tokens
  float* gradient;                         // [Engine::GradientParts, Layout::size]; Backward fills the LSTM's tensors
};

// The part of a step that differs between our kernels and NVIDIA's libraries: the LSTM.
// Its methods only enqueue work, on the stream that it was made with, so that a graph can capture them.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual std::string description() const = 0;
  // Whether it loads code or allocates when it first meets a size, which must not happen within a capture.
  virtual bool needs_warm_up() const = 0;
  // Whether Advance can do without RunPass::projected, and whether it can apply the head.
  virtual bool AdvanceProjects(int inputs) const = 0;
  virtual bool AdvanceAppliesHead() const = 0;
  // Into how many partial sums it cuts a weight's gradient. Never fewer for more windows.
  virtual int GradientParts(int windows) const = 0;

  virtual absl::Status Advance(const RunPass& pass) = 0;
  // Returns the top layer's outputs, [steps, windows, hidden].
  virtual absl::StatusOr<const float*> Forward(const WindowBatch& batch) = 0;
  virtual absl::Status Backward(const WindowBatch& batch) = 0;
};

// `multiplier` must outlive it.
absl::StatusOr<std::unique_ptr<Engine>> MakeFusedEngine(const BackendOptions& options, const Multiplier& multiplier,
                                                        int processors, cudaStream_t stream);
// It loads cuDNN. With `persistent` it asks for the persistent algorithm where the network is small enough, which
// cuDNN may refuse as late as at the first step.
absl::StatusOr<std::unique_ptr<Engine>> MakeCudnnEngine(const BackendOptions& options, bool persistent,
                                                        cudaStream_t stream);

// The three products of a linear map, out = in * weight' + bias, over `count` rows. Its tensors lie in `dense`.
struct Linear {
  const float* dense;
  const Tensor &weight, &bias;
  int count;
  const int32_t* live = nullptr;  // on the device: how many of the rows are real, if not all

  Product Apply(const float* in, float* out) const {
    return {.left = {in, false},
            .right = {dense + weight.offset, false},
            .rows = count,
            .columns = weight.rows,
            .depth = weight.columns,
            .out = out,
            .bias = dense + bias.offset,
            .live_rows = live};
  }

  Product InputGradient(const float* out_gradient, float* in_gradient) const {
    return {.left = {out_gradient, false},
            .right = {dense + weight.offset, true},
            .rows = count,
            .columns = weight.columns,
            .depth = weight.rows,
            .out = in_gradient,
            .live_rows = live};
  }

  // Of both tensors, into `gradient`, which is [parts, dense_size].
  Product WeightGradient(const float* out_gradient, const float* in, float* gradient, int parts,
                         size_t dense_size) const {
    return {.left = {out_gradient, true},
            .right = {in, true},
            .rows = weight.rows,
            .columns = weight.columns,
            .depth = count,
            .out = gradient + weight.offset,
            .left_sums = gradient + bias.offset,
            .parts = parts,
            .part_stride = static_cast<int>(dense_size),
            .live_depth = live};
  }
};

inline LstmWeights WeightsOf(const Layout::Layer& layer, const float* dense) {
  return {.weight_ih = dense + layer.weight_ih.offset,
          .weight_hh = dense + layer.weight_hh.offset,
          .bias_ih = dense + layer.bias_ih.offset,
          .bias_hh = dense + layer.bias_hh.offset,
          .inputs = layer.weight_ih.columns,
          .hidden = layer.weight_hh.columns};
}

}  // namespace tidemill::cuda
