// The engine of small models: a launch or two for each layer and direction, however long the window.

#include <vector>

#include "compute/cuda/runtime/runtime.h"
#include "compute/cuda/step/engine.h"

namespace tidemill::cuda {
namespace {

class FusedEngine final : public Engine {
 public:
  FusedEngine(const BackendOptions& options, const Multiplier& multiplier, int processors, cudaStream_t stream)
      : network_(options.network),
        layout_(options.network),
        multiplier_(multiplier),
        steps_(options.window),
        processors_(processors),
        stream_(stream),
        saved_(options.network.layers) {}

  absl::Status Allocate(int max_windows) {
    const size_t step = static_cast<size_t>(max_windows) * network_.hidden;
    for (Saved& saved : saved_) {
      TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(saved.gates, steps_ * step * 4));
      TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(saved.hidden, (1 + steps_) * step));
      TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(saved.cells, (1 + steps_) * step));
    }
    return absl::OkStatus();
  }

  std::string description() const override { return "fused kernels"; }
  bool needs_warm_up() const override { return false; }
  bool AdvanceProjects(int inputs) const override { return FusesInputs(network_.hidden, inputs); }
  bool AdvanceAppliesHead() const override { return FusesHead(network_.hidden, network_.outputs); }

  int GradientParts(int windows) const override { return multiplier_.GradientParts(windows * steps_); }

  absl::Status Advance(const RunPass& pass) override {
    TIDEMILL_CUDA_CALL(LaunchFusedRuns(pass, processors_, stream_));
    return absl::OkStatus();
  }

  absl::StatusOr<const float*> Forward(const WindowBatch& batch) override {
    for (int layer = 0; layer < network_.layers; ++layer) {
      const WindowPass pass = Pass(batch, layer);
      const Layout::Layer& tensors = layout_.layers[layer];
      const Linear input{batch.weights, tensors.weight_ih, tensors.bias_ih, batch.windows * steps_};
      if (pass.projected) TIDEMILL_RETURN_IF_ERROR(Multiply({{input.Apply(pass.inputs, pass.gates)}, 1}));
      TIDEMILL_CUDA_CALL(LaunchFusedForward(pass, processors_, stream_));
    }
    return Outputs(batch, network_.layers - 1);
  }

  absl::Status Backward(const WindowBatch& batch) override {
    const int parts = GradientParts(batch.windows);
    for (int layer = network_.layers - 1; layer >= 0; --layer) {
      const WindowPass pass = Pass(batch, layer);
      TIDEMILL_CUDA_CALL(LaunchFusedBackward(pass, batch.hidden_gradient, processors_, stream_));
      const Layout::Layer& tensors = layout_.layers[layer];
      const Linear input{batch.weights, tensors.weight_ih, tensors.bias_ih, batch.windows * steps_};
      const Linear recurrent{batch.weights, tensors.weight_hh, tensors.bias_hh, batch.windows * steps_};
      TIDEMILL_RETURN_IF_ERROR(
          Multiply({{input.WeightGradient(pass.gates, pass.inputs, batch.gradient, parts, layout_.size),
                     recurrent.WeightGradient(pass.gates, pass.hidden, batch.gradient, parts, layout_.size),
                     input.InputGradient(pass.gates, layer > 0 ? batch.hidden_gradient : batch.input_gradient)},
                    layer > 0 || network_.tokens > 0 ? 3 : 2}));
    }
    return absl::OkStatus();
  }

 private:
  // What a layer's forward pass keeps for its backward pass.
  struct Saved {
    float *gates, *hidden, *cells;
  };

  absl::Status Multiply(const Products& products) const { return multiplier_.Multiply(products, stream_); }

  const float* Outputs(const WindowBatch& batch, int layer) const {
    return saved_[layer].hidden + batch.windows * network_.hidden;
  }

  WindowPass Pass(const WindowBatch& batch, int layer) const {
    const int first = layer * batch.windows * network_.hidden;
    return {.lstm = WeightsOf(layout_.layers[layer], batch.weights),
            .windows = batch.windows,
            .steps = steps_,
            .inputs = layer == 0 ? batch.inputs : Outputs(batch, layer - 1),
            .first_hidden = batch.first_hidden + first,
            .first_cell = batch.first_cell + first,
            .gates = saved_[layer].gates,
            .projected = !FusesInputs(network_.hidden, network_.input_size(layer)),
            .hidden = saved_[layer].hidden,
            .cells = saved_[layer].cells};
  }

  const Network network_;
  const Layout layout_;
  const Multiplier& multiplier_;
  const int steps_, processors_;
  cudaStream_t stream_;
  DeviceMemory memory_;
  std::vector<Saved> saved_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> MakeFusedEngine(const BackendOptions& options, const Multiplier& multiplier,
                                                        int processors, cudaStream_t stream) {
  auto engine = std::make_unique<FusedEngine>(options, multiplier, processors, stream);
  TIDEMILL_RETURN_IF_ERROR(engine->Allocate(options.max_windows));
  return engine;
}

}  // namespace tidemill::cuda
