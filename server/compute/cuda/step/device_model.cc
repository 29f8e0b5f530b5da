#include "compute/cuda/step/device_model.h"

#include <utility>

namespace tidemill::cuda {

absl::StatusOr<std::unique_ptr<DeviceModel>> DeviceModel::Make(const BackendOptions& options,
                                                               const DeviceWeights& weights,
                                                               const Multiplier& multiplier,
                                                               std::unique_ptr<Engine> engine, cudaStream_t stream) {
  std::unique_ptr<DeviceModel> model(new DeviceModel(options, weights, multiplier, std::move(engine), stream));
  TIDEMILL_RETURN_IF_ERROR(model->Allocate());
  return model;
}

DeviceModel::DeviceModel(const BackendOptions& options, const DeviceWeights& weights, const Multiplier& multiplier,
                         std::unique_ptr<Engine> engine, cudaStream_t stream)
    : options_(options),
      layout_(options.network),
      weights_(weights),
      multiplier_(multiplier),
      engine_(std::move(engine)),
      stream_(stream) {}

absl::Status DeviceModel::Allocate() {
  const Network& network = options_.network;
  const size_t rows = options_.max_rows, windows = options_.max_windows, steps = windows * options_.window;
  const size_t width = network.input_size(0), hidden = network.hidden;
  const std::pair<float**, size_t> arrays[] = {
      {&row_inputs_, network.tokens > 0 ? rows * width : 0},
      {&row_gates_, rows * 4 * hidden},
      {&row_hidden_[0], rows * hidden},
      {&row_hidden_[1], rows * hidden},
      {&inputs_, steps * width},
      {&first_hidden_, network.layers * windows * hidden},
      {&first_cell_, network.layers * windows * hidden},
      {&outputs_, steps * network.outputs},
      {&hidden_gradient_, steps * hidden},
      {&input_gradient_, steps * width},
      {&gradient_, engine_->GradientParts(options_.max_windows) * layout_.size}};
  for (const auto& [array, size] : arrays) TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(*array, size));
  TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(sorted_uses_, steps * network.tokens));
  return memory_.Allocate(sort_scratch_, steps * network.tokens);
}

absl::Status DeviceModel::EnqueueStep(const Transfer& transfer, void* in, void* out) {
  if (transfer.bucket.rows > 0) TIDEMILL_RETURN_IF_ERROR(EnqueuePrediction(transfer, in, out));
  if (transfer.bucket.windows == 0) return absl::OkStatus();
  TIDEMILL_RETURN_IF_ERROR(EnqueueGradient(transfer, in, out));
  return EnqueueUpdate(transfer, in, out);
}

absl::Status DeviceModel::EnqueuePrediction(const Transfer& transfer, void* in, void* out) {
  const Network& network = options_.network;
  const int rows = transfer.bucket.rows;
  const float* inputs = transfer.row_features.in(in);
  if (network.tokens > 0) {
    TIDEMILL_CUDA_CALL(LaunchGatherRows(weights_.Parts(inputs, transfer.row_tokens.in(in)), transfer.header.in(in),
                                        rows, row_inputs_, stream_));
    inputs = row_inputs_;
  }

  for (int layer = 0; layer < network.layers; ++layer) {
    const Layout::Layer& tensors = layout_.layers[layer];
    const bool projected = !engine_->AdvanceProjects(network.input_size(layer));
    if (projected) {
      const Linear input{weights_.averaged(), tensors.weight_ih, tensors.bias_ih, rows};
      TIDEMILL_CUDA_CALL(LaunchMultiply({{input.Apply(inputs, row_gates_)}, 1}, stream_));
    }
    const bool with_head = layer == network.layers - 1 && engine_->AdvanceAppliesHead();
    TIDEMILL_RETURN_IF_ERROR(engine_->Advance({.lstm = WeightsOf(tensors, weights_.averaged()),
                                               .header = transfer.header.in(in),
                                               .runs = transfer.runs.in(in),
                                               .to = transfer.row_slots.in(in),
                                               .rows = rows,
                                               .state_size = network.state_size(),
                                               .state_offset = layer * 2 * network.hidden,
                                               .inputs = inputs,
                                               .projected = projected ? row_gates_ : nullptr,
                                               .hidden = row_hidden_[layer % 2],
                                               .outputs = with_head ? network.outputs : 0,
                                               .head_weight = weights_.averaged() + layout_.head_weight.offset,
                                               .head_bias = weights_.averaged() + layout_.head_bias.offset,
                                               .predictions = transfer.row_outputs.in(out)}));
    inputs = row_hidden_[layer % 2];
  }

  if (engine_->AdvanceAppliesHead()) return absl::OkStatus();
  const Linear head{weights_.averaged(), layout_.head_weight, layout_.head_bias, rows};
  TIDEMILL_CUDA_CALL(LaunchMultiply({{head.Apply(inputs, transfer.row_outputs.in(out))}, 1}, stream_));
  return absl::OkStatus();
}

// Padded steps run like any other, on zeros. The loss gives them no gradient, so none flows back from them.
absl::Status DeviceModel::EnqueueGradient(const Transfer& transfer, void* in, void* out) {
  const Network& network = options_.network;
  const int windows = transfer.bucket.windows;
  const WindowGather gather{.parts = weights_.Parts(transfer.window_features.in(in), transfer.window_tokens.in(in)),
                            .header = transfer.header.in(in),
                            .list = transfer.windows.in(in),
                            .windows = windows,
                            .steps = options_.window,
                            .layers = network.layers,
                            .hidden = network.hidden,
                            .inputs = inputs_,
                            .first_hidden = first_hidden_,
                            .first_cell = first_cell_};
  TIDEMILL_CUDA_CALL(LaunchGatherWindows(gather, stream_));

  const WindowBatch batch{.windows = windows,
                          .weights = weights_.dense(),
                          .inputs = inputs_,
                          .first_hidden = first_hidden_,
                          .first_cell = first_cell_,
                          .hidden_gradient = hidden_gradient_,
                          .input_gradient = input_gradient_,
                          .gradient = gradient_};
  TIDEMILL_ASSIGN_OR_RETURN(const float* const hidden, engine_->Forward(batch));
  const Linear head{weights_.dense(), layout_.head_weight, layout_.head_bias, windows * options_.window};
  TIDEMILL_RETURN_IF_ERROR(multiplier_.Multiply({{head.Apply(hidden, outputs_)}, 1}, stream_));

  const LossPass loss = weights_.LossOver(transfer.windows.in(in), windows, options_.window,
                                          transfer.window_targets.in(in), outputs_, transfer.window_outputs.in(out));
  TIDEMILL_CUDA_CALL(LaunchLoss(loss, stream_));

  TIDEMILL_RETURN_IF_ERROR(multiplier_.Multiply(
      {{head.InputGradient(outputs_, hidden_gradient_),
        head.WeightGradient(outputs_, hidden, gradient_, engine_->GradientParts(windows), layout_.size)},
       2},
      stream_));
  return engine_->Backward(batch);
}

absl::Status DeviceModel::EnqueueUpdate(const Transfer& transfer, void* in, void* out) {
  Update update = weights_.UpdateFrom(gradient_, engine_->GradientParts(transfer.bucket.windows),
                                      transfer.header.in(in), transfer.outcome.in(out));
  if (const Network& network = options_.network; network.tokens > 0) {
    const TokenUses uses{.tokens = transfer.window_tokens.in(in),
                         .count = transfer.bucket.windows * options_.window * network.tokens,
                         .each = network.tokens,
                         .step_floats = network.input_size(0),
                         .skipped_floats = network.features,
                         .width = network.embedding,
                         .list = transfer.windows.in(in),
                         .windows = transfer.bucket.windows};
    TIDEMILL_CUDA_CALL(LaunchSortUses(uses, sorted_uses_, sort_scratch_, stream_));
    update.tables[0] = {.trained = weights_.table(Table::kEmbedding),
                        .width = network.embedding,
                        .uses = sorted_uses_,
                        .count = uses.count,
                        .use_gradients = input_gradient_};
  }
  TIDEMILL_CUDA_CALL(LaunchUpdate(update, stream_));
  return absl::OkStatus();
}

}  // namespace tidemill::cuda
