#include "compute/cuda/sequence/sequence_model.h"

#include <algorithm>
#include <utility>

#include "compute/cuda/step/engine.h"

namespace tidemill::cuda {
namespace {

SequenceSizes Larger(const SequenceSizes& a, const SequenceSizes& b) {
  return {std::max(a.sequences, b.sequences), std::max(a.steps, b.steps), std::max(a.shared, b.shared)};
}

Linear OverSteps(const Sequences& batch, const float* dense, const Tensor& weight, const Tensor& bias) {
  return {dense, weight, bias, batch.most.steps, &batch.real->steps};
}

Linear OverSequences(const Sequences& batch, const float* dense, const Tensor& weight, const Tensor& bias) {
  return {dense, weight, bias, batch.most.sequences, &batch.real->sequences};
}

}  // namespace

SequenceModel::SequenceModel(const DeviceWeights& weights, const Multiplier& multiplier, bool fused,
                             const cudaDeviceProp& card)
    : network_(weights.network()),
      layout_(network_),
      weights_(weights),
      multiplier_(multiplier),
      fused_(fused),
      processors_(card.multiProcessorCount),
      shared_bytes_(card.sharedMemPerBlockOptin),
      layers_(network_.layers) {
  levels_.push_back({.width = network_.directions() * network_.hidden});
  for (const int width : network_.dense) levels_.push_back({.width = width});
}

SequenceBucket SequenceModel::CapacityFor(const SequenceBucket& bucket) const {
  return {Larger(capacity_.rows, Larger(bucket.rows, bucket.windows)), Larger(capacity_.windows, bucket.windows)};
}

bool SequenceModel::Holds(const SequenceBucket& bucket) const { return CapacityFor(bucket) == capacity_; }

absl::Status SequenceModel::Grow(const SequenceBucket& bucket) {
  if (Holds(bucket)) return absl::OkStatus();
  capacity_ = CapacityFor(bucket);
  const SequenceSizes& trained = capacity_.windows;
  const size_t steps = capacity_.rows.steps, sequences = capacity_.rows.sequences;
  const size_t window_steps = trained.steps, windows = trained.sequences;
  const size_t hidden = network_.hidden, width = levels_[0].width, inputs = network_.input_size(0);
  const size_t output_width = network_.table_width(Table::kOutput);
  std::vector<std::pair<float**, size_t>> arrays = {
      {&inputs_, steps * inputs},
      {&outputs_, windows * (network_.outputs > 0 ? network_.outputs : 1 + trained.shared)},
      {&step_gradient_, window_steps * width},
      {&gradient_, windows > 0 ? PartsOf(trained) * layout_.size : 0},
      {&use_gradients_[0], network_.tokens > 0 ? window_steps * inputs : 0},
      {&use_gradients_[1], MostUses(network_, Table::kOutput, trained) * output_width}};
  for (Layer& layer : layers_) {
    arrays.emplace_back(&layer.outputs, steps * width);
    for (int direction = 0; direction < network_.directions(); ++direction) {
      arrays.emplace_back(&layer.gates[direction], steps * 4 * hidden);
      arrays.emplace_back(&layer.previous_hidden[direction], steps * hidden);
      arrays.emplace_back(&layer.cells[direction], steps * hidden);
    }
  }
  for (Level& level : levels_) {
    arrays.emplace_back(&level.values, sequences * level.width);
    arrays.emplace_back(&level.gradient, windows * level.width);
  }
  memory_ = {};
  for (const auto& [array, size] : arrays) TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(*array, size));
  const size_t uses[] = {MostUses(network_, Table::kEmbedding, trained), MostUses(network_, Table::kOutput, trained)};
  for (int index = 0; index < kTables; ++index) {
    TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(sorted_uses_[index], uses[index]));
  }
  TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(sort_scratch_, std::max(uses[0], uses[1])));
  return memory_.Allocate(chosen_, sequences * width);
}

absl::Status SequenceModel::EnqueueStep(const SequenceTransfer& transfer, void* in, void* out,
                                        cudaStream_t stream) const {
  const auto flow_of = [&](const SequenceTransfer::Side& side, const SequenceSizes& most, const float* dense) {
    return Flow{transfer, side, {most, side.real.in(in), side.starts.in(in)}, dense, in, out, stream};
  };
  if (transfer.bucket.rows.sequences > 0) {
    const Flow rows = flow_of(transfer.rows, transfer.bucket.rows, weights_.averaged());
    TIDEMILL_RETURN_IF_ERROR(Forward(rows, transfer.row_outputs.in(out)));
  }
  if (transfer.bucket.windows.sequences == 0) return absl::OkStatus();
  const Flow windows = flow_of(transfer.windows, transfer.bucket.windows, weights_.dense());
  TIDEMILL_RETURN_IF_ERROR(Forward(windows, outputs_));
  TIDEMILL_RETURN_IF_ERROR(BackThroughLoss(windows));
  for (size_t level = layout_.dense.size(); level > 0; --level) {
    const Layout::Dense& tensors = layout_.dense[level - 1];
    TIDEMILL_RETURN_IF_ERROR(BackToLevel(windows, tensors.weight, tensors.bias, levels_[level].gradient, level - 1));
  }
  TIDEMILL_RETURN_IF_ERROR(BackThroughLayers(windows));
  return Apply(windows);
}

const Layout::Layer& SequenceModel::TensorsOf(int layer, int direction) const {
  return direction == 0 ? layout_.layers[layer] : layout_.reverse[layer];
}

SequencePass SequenceModel::PassOf(const Flow& flow, int layer) const {
  const Layer& arrays = layers_[layer];
  SequencePass pass{.batch = flow.batch,
                    .direction_count = network_.directions(),
                    .outputs = arrays.outputs,
                    .output_gradient = step_gradient_,
                    .fused = fused_,
                    .processors = processors_,
                    .shared_bytes = shared_bytes_};
  for (int direction = 0; direction < pass.direction_count; ++direction) {
    pass.directions[direction] = {.lstm = WeightsOf(TensorsOf(layer, direction), flow.dense),
                                  .gates = arrays.gates[direction],
                                  .previous_hidden = arrays.previous_hidden[direction],
                                  .cells = arrays.cells[direction]};
  }
  return pass;
}

PoolPass SequenceModel::PoolOf(const Flow& flow, float* steps, float* pooled) const {
  return {.batch = flow.batch,
          .hidden = network_.hidden,
          .width = levels_[0].width,
          .largest = network_.pooling == Pooling::kMax,
          .steps = steps,
          .pooled = pooled,
          .chosen = chosen_};
}

ScorePass SequenceModel::ScoresOf(const Flow& flow, float* scores) const {
  return {.batch = flow.batch,
          .top = levels_.back().values,
          .width = levels_.back().width,
          .table = weights_.table(Table::kOutput).weights,
          .next = flow.side.next.in(flow.in),
          .shared = flow.side.shared.in(flow.in),
          .scores = scores};
}

int SequenceModel::PartsOf(const SequenceSizes& windows) const { return multiplier_.GradientParts(windows.steps); }

absl::Status SequenceModel::Multiply(const Flow& flow, const Products& products) const {
  if (&flow.side == &flow.transfer.windows) return multiplier_.Multiply(products, flow.stream);
  TIDEMILL_CUDA_CALL(LaunchMultiply(products, flow.stream));
  return absl::OkStatus();
}

absl::Status SequenceModel::Forward(const Flow& flow, float* outputs) const {
  const InputParts parts = weights_.Parts(flow.transfer.features.in(flow.in), flow.transfer.tokens.in(flow.in));
  TIDEMILL_CUDA_CALL(
      LaunchGatherSequences(flow.batch, parts, flow.side.skipped_steps.in(flow.in), inputs_, flow.stream));
  for (int layer = 0; layer < network_.layers; ++layer) {
    Products products{.count = network_.directions()};
    for (int direction = 0; direction < products.count; ++direction) {
      const Layout::Layer& tensors = TensorsOf(layer, direction);
      products.list[direction] = OverSteps(flow.batch, flow.dense, tensors.weight_ih, tensors.bias_ih)
                                     .Apply(InputsOf(layer), layers_[layer].gates[direction]);
    }
    TIDEMILL_RETURN_IF_ERROR(Multiply(flow, products));
    TIDEMILL_CUDA_CALL(LaunchSequencesForward(PassOf(flow, layer), flow.stream));
  }
  TIDEMILL_CUDA_CALL(LaunchPool(PoolOf(flow, layers_.back().outputs, levels_[0].values), flow.stream));

  for (size_t level = 0; level < layout_.dense.size(); ++level) {
    const Linear dense = OverSequences(flow.batch, flow.dense, layout_.dense[level].weight, layout_.dense[level].bias);
    Product product = dense.Apply(levels_[level].values, levels_[level + 1].values);
    product.relu = true;
    TIDEMILL_RETURN_IF_ERROR(Multiply(flow, {{product}, 1}));
  }
  if (network_.loss == Loss::kSampledSoftmax) {
    TIDEMILL_CUDA_CALL(LaunchScores(ScoresOf(flow, outputs), flow.stream));
  } else {
    const Linear head = OverSequences(flow.batch, flow.dense, layout_.head_weight, layout_.head_bias);
    TIDEMILL_RETURN_IF_ERROR(Multiply(flow, {{head.Apply(levels_.back().values, outputs)}, 1}));
  }
  return absl::OkStatus();
}

absl::Status SequenceModel::BackToLevel(const Flow& flow, const Tensor& weight, const Tensor& bias,
                                        const float* gradient, size_t level) const {
  const Linear linear = OverSequences(flow.batch, flow.dense, weight, bias);
  const Level& below = levels_[level];
  Product inputs = linear.InputGradient(gradient, below.gradient);
  if (level > 0) inputs.mask = below.values;
  const Product tensors =
      linear.WeightGradient(gradient, below.values, gradient_, PartsOf(flow.batch.most), layout_.size);
  TIDEMILL_RETURN_IF_ERROR(Multiply(flow, {{inputs, tensors}, 2}));
  return absl::OkStatus();
}

absl::Status SequenceModel::BackThroughLoss(const Flow& flow) const {
  const SequenceTransfer& transfer = flow.transfer;
  if (network_.loss == Loss::kSampledSoftmax) {
    const SampledLoss loss{.scored = ScoresOf(flow, outputs_),
                           .list = transfer.list.in(flow.in),
                           .totals = weights_.totals(),
                           .relu = !network_.dense.empty(),
                           .top_gradient = levels_.back().gradient,
                           .use_gradients = use_gradients_[1]};
    TIDEMILL_CUDA_CALL(LaunchSampledLoss(loss, flow.stream));
    return absl::OkStatus();
  }
  const LossPass loss = weights_.LossOver(transfer.list.in(flow.in), flow.batch.most.sequences, /*steps=*/1,
                                          transfer.targets.in(flow.in), outputs_, transfer.window_outputs.in(flow.out));
  TIDEMILL_CUDA_CALL(LaunchLoss(loss, flow.stream));
  return BackToLevel(flow, layout_.head_weight, layout_.head_bias, outputs_, levels_.size() - 1);
}

absl::Status SequenceModel::BackThroughLayers(const Flow& flow) const {
  const int parts = PartsOf(flow.batch.most);
  TIDEMILL_CUDA_CALL(LaunchUnpool(PoolOf(flow, step_gradient_, levels_[0].gradient), flow.stream));
  for (int layer = network_.layers - 1; layer >= 0; --layer) {
    TIDEMILL_CUDA_CALL(LaunchSequencesBackward(PassOf(flow, layer), flow.stream));
    for (int direction = 0; direction < network_.directions(); ++direction) {
      const Layout::Layer& tensors = TensorsOf(layer, direction);
      const Linear input = OverSteps(flow.batch, flow.dense, tensors.weight_ih, tensors.bias_ih);
      const Linear recurrent = OverSteps(flow.batch, flow.dense, tensors.weight_hh, tensors.bias_hh);
      const float* const gates = layers_[layer].gates[direction];
      Products products{
          {input.WeightGradient(gates, InputsOf(layer), gradient_, parts, layout_.size),
           recurrent.WeightGradient(gates, layers_[layer].previous_hidden[direction], gradient_, parts, layout_.size),
           input.InputGradient(gates, layer > 0 ? step_gradient_ : use_gradients_[0])},
          layer > 0 || network_.tokens > 0 ? 3 : 2};
      products.list[2].accumulate = direction > 0;
      TIDEMILL_RETURN_IF_ERROR(Multiply(flow, products));
    }
  }
  return absl::OkStatus();
}

absl::Status SequenceModel::Apply(const Flow& flow) const {
  const SequenceTransfer& transfer = flow.transfer;
  Update update = weights_.UpdateFrom(gradient_, PartsOf(flow.batch.most), transfer.header.in(flow.in),
                                      transfer.outcome.in(flow.out));
  const int scored_width = network_.table_width(Table::kOutput);
  const TokenUses uses[kTables] = {{.tokens = transfer.tokens.in(flow.in),
                                    .count = static_cast<int>(MostUses(network_, Table::kEmbedding, flow.batch.most)),
                                    .each = network_.tokens,
                                    .step_floats = network_.input_size(0),
                                    .skipped_floats = network_.features,
                                    .width = network_.embedding,
                                    .live_steps = &flow.batch.real->steps,
                                    .skipped_steps = flow.side.skipped_steps.in(flow.in)},
                                   {.tokens = transfer.scored.in(flow.in),
                                    .count = static_cast<int>(MostUses(network_, Table::kOutput, flow.batch.most)),
                                    .each = 1,
                                    .step_floats = scored_width,
                                    .skipped_floats = 0,
                                    .width = scored_width,
                                    .live_steps = transfer.scored_count.in(flow.in)}};
  for (int index = 0; index < kTables; ++index) {
    if (uses[index].count == 0) continue;
    TIDEMILL_CUDA_CALL(LaunchSortUses(uses[index], sorted_uses_[index], sort_scratch_, flow.stream));
    update.tables[index] = {.trained = weights_.table(static_cast<Table>(index)),
                            .width = uses[index].width,
                            .uses = sorted_uses_[index],
                            .count = uses[index].count,
                            .use_gradients = use_gradients_[index]};
  }
  TIDEMILL_CUDA_CALL(LaunchUpdate(update, flow.stream));
  return absl::OkStatus();
}

}  // namespace tidemill::cuda
