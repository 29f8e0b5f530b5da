#include "compute/cuda/sequence/sequence_staging.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace tidemill::cuda {
namespace {

template <typename Sequence>
SequenceSizes SizesOf(const std::vector<Sequence>& sequences, const std::vector<int32_t>& shared) {
  SequenceSizes sizes{.sequences = static_cast<int32_t>(sequences.size()),
                      .shared = static_cast<int32_t>(shared.size())};
  for (const Sequence& sequence : sequences) sizes.steps += sequence.length;
  return sizes;
}

// Small plans share one bucket, since kernels that find nothing to do cost less than another graph.
SequenceSizes RoundUp(const Network& network, const SequenceSizes& real) {
  if (real.sequences == 0) return {};
  const auto up = [](uint32_t size, uint32_t least) {
    return static_cast<int32_t>(std::bit_ceil(std::max(size, least)));
  };
  return {.sequences = up(real.sequences, 32),
          .steps = up(real.steps, 256),
          .shared = network.loss == Loss::kSampledSoftmax ? up(real.shared, 32) : 0};
}

// cuBLASLt multiplies the padding too, so many steps of windows are rounded up by a quarter at most.
SequenceSizes RoundUpWindows(const Network& network, const SequenceSizes& real) {
  SequenceSizes most = RoundUp(network, real);
  const int32_t grain = most.steps / 8;
  if (real.steps > 4096) most.steps = (real.steps + grain - 1) / grain * grain;
  return most;
}

bool CanIndex(const Network& network, const SequenceSizes& real) {
  const SequenceSizes most = RoundUp(network, real);
  int widest = std::max({network.outputs, most.shared + 1, 2 * network.hidden + 1});
  for (const int width : network.dense) widest = std::max(widest, width + 1);
  return int64_t{real.steps} * std::max(network.input_size(0), 4 * network.hidden) <= kMostArrayFloats &&
         int64_t{most.sequences + most.shared} * widest <= kMostArrayFloats;
}

void Append(SequenceTransfer::Side& side, const SequenceSizes& most, size_t& bytes) {
  side.real.Append(1, bytes);
  side.skipped_steps.Append(1, bytes);
  side.starts.Append(1 + most.sequences, bytes);
  side.next.Append(most.shared > 0 ? most.sequences : 0, bytes);
  side.shared.Append(most.shared, bytes);
}

// Returns the number of steps.
template <typename Sequence>
int32_t StageSide(const std::vector<Sequence>& sequences, const std::vector<int32_t>& next,
                  const std::vector<int32_t>& shared, int32_t skipped_steps, const SequenceTransfer::Side& side,
                  void* buffer) {
  if (sequences.empty()) return 0;
  *side.real.in(buffer) = SizesOf(sequences, shared);
  *side.skipped_steps.in(buffer) = skipped_steps;
  int32_t* const starts = side.starts.in(buffer);
  starts[0] = 0;
  for (size_t i = 0; i < sequences.size(); ++i) starts[i + 1] = starts[i] + sequences[i].length;
  if (!next.empty()) {
    std::ranges::copy(next, side.next.in(buffer));
    std::ranges::copy(shared, side.shared.in(buffer));
  }
  return starts[sequences.size()];
}

}  // namespace

bool SequenceBucket::operator==(const SequenceBucket& other) const {
  const auto all = [](const SequenceSizes& sizes) { return std::tuple(sizes.sequences, sizes.steps, sizes.shared); };
  return all(rows) == all(other.rows) && all(windows) == all(other.windows);
}

absl::StatusOr<SequenceBucket> BucketOf(const Network& network, const StepPlan& plan) {
  const SequenceSizes rows = SizesOf(plan.rows, plan.candidates), windows = SizesOf(plan.windows, plan.negatives);
  if (!CanIndex(network, rows) || !CanIndex(network, windows)) {
    return absl::ResourceExhaustedError(
        "one step's activations exceed 4 GiB, the GPU's limit; use a smaller batch or shorter sequences");
  }
  return SequenceBucket{RoundUp(network, rows), RoundUpWindows(network, windows)};
}

size_t MostUses(const Network& network, Table table, const SequenceSizes& windows) {
  if (table == Table::kEmbedding) return static_cast<size_t>(windows.steps) * network.tokens;
  return network.loss == Loss::kSampledSoftmax ? windows.sequences + windows.shared : 0;
}

SequenceTransfer::SequenceTransfer(const Network& network, const SequenceBucket& bucket) : bucket(bucket) {
  const size_t steps = bucket.rows.steps + bucket.windows.steps, outputs = network.outputs;
  header.Append(1, in_bytes);
  Append(rows, bucket.rows, in_bytes);
  Append(windows, bucket.windows, in_bytes);
  list.Append(bucket.windows.sequences, in_bytes);
  targets.Append(bucket.windows.sequences * outputs, in_bytes);
  scored_count.Append(1, in_bytes);
  scored.Append(MostUses(network, Table::kOutput, bucket.windows), in_bytes);
  tokens.Append(steps * network.tokens, in_bytes);
  features.Append(steps * network.features, in_bytes);

  outcome.Append(1, out_bytes);
  row_outputs.Append(bucket.rows.sequences * (outputs > 0 ? outputs : 1 + bucket.rows.shared), out_bytes);
  window_outputs.Append(bucket.windows.sequences * outputs, out_bytes);
}

void StageSequences(const Network& network, const StepPlan& plan, const SequenceTransfer& transfer, void* buffer) {
  const int32_t row_steps = StageSide(plan.rows, plan.row_next, plan.candidates, 0, transfer.rows, buffer);
  StageSide(plan.windows, plan.window_next, plan.negatives, row_steps, transfer.windows, buffer);
  std::ranges::copy(plan.window_tokens, std::ranges::copy(plan.row_tokens, transfer.tokens.in(buffer)).out);
  std::ranges::copy(plan.window_features, std::ranges::copy(plan.row_features, transfer.features.in(buffer)).out);
  if (plan.windows.empty()) return;

  Window* const list = transfer.list.in(buffer);
  std::fill_n(list, transfer.bucket.windows.sequences, Window{kZeroState, 0, 0});
  for (size_t i = 0; i < plan.windows.size(); ++i) list[i] = {kZeroState, 1, plan.windows[i].weight};
  std::ranges::copy(plan.window_targets, transfer.targets.in(buffer));

  *transfer.header.in(buffer) = {.learning_rate = plan.learning_rate, .averaging = plan.averaging};
  if (network.loss != Loss::kSampledSoftmax) return;
  *transfer.scored_count.in(buffer) = static_cast<int32_t>(plan.window_next.size() + plan.negatives.size());
  std::ranges::copy(plan.negatives, std::ranges::copy(plan.window_next, transfer.scored.in(buffer)).out);
}

}  // namespace tidemill::cuda
