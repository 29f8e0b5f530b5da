#include "compute/cuda/step/staging.h"

#include <algorithm>

namespace tidemill::cuda {
namespace {

std::vector<int> Buckets(int largest, int ratio, int smallest) {
  std::vector<int> sizes = {0};
  for (int size = largest; size > 0; size = (size + ratio - 1) / ratio) {
    sizes.insert(sizes.begin() + 1, size);
    if (size <= smallest) break;
  }
  return sizes;
}

}  // namespace

std::vector<int> RowBuckets(int max_rows) { return Buckets(max_rows, 4, 64); }
std::vector<int> WindowBuckets(int max_windows) { return Buckets(max_windows, 2, 1); }

Transfer::Transfer(const BackendOptions& options, Bucket bucket) : bucket(bucket) {
  const Network& network = options.network;
  const size_t rows = bucket.rows;
  const size_t steps = static_cast<size_t>(bucket.windows) * options.window;
  header.Append(1, in_bytes);
  runs.Append(rows, in_bytes);
  row_slots.Append(rows, in_bytes);
  row_tokens.Append(rows * network.tokens, in_bytes);
  row_features.Append(rows * network.features, in_bytes);
  windows.Append(bucket.windows, in_bytes);
  window_tokens.Append(steps * network.tokens, in_bytes);
  window_features.Append(steps * network.features, in_bytes);
  window_targets.Append(steps * network.outputs, in_bytes);

  outcome.Append(1, out_bytes);
  row_outputs.Append(rows * network.outputs, out_bytes);
  window_outputs.Append(steps * network.outputs, out_bytes);
}

Stager::Stager(const BackendOptions& options) : network_(options.network), next_row_(options.max_rows) {}

void Stager::Stage(const StepPlan& plan, float* slots, const Transfer& transfer, void* buffer,
                   std::span<int32_t> places) {
  StageRows(plan, transfer, buffer, places);

  Window* const windows = transfer.windows.in(buffer);
  Window* const padding = std::ranges::transform(plan.windows, windows, [](const TrainingWindow& window) {
                            return Window{window.start, window.length, window.weight};
                          }).out;
  std::fill(padding, windows + transfer.bucket.windows, Window{kZeroState, 0, 0});
  std::ranges::copy(plan.window_tokens, transfer.window_tokens.in(buffer));
  std::ranges::copy(plan.window_features, transfer.window_features.in(buffer));
  std::ranges::copy(plan.window_targets, transfer.window_targets.in(buffer));

  *transfer.header.in(buffer) = {.slots = slots,
                                 .learning_rate = plan.learning_rate,
                                 .averaging = plan.averaging,
                                 .rows = static_cast<int32_t>(plan.rows.size())};
}

void Stager::StageRows(const StepPlan& plan, const Transfer& transfer, void* buffer, std::span<int32_t> places) {
  const auto count = static_cast<int32_t>(plan.rows.size());
  for (int32_t row = 0; row < count; ++row) {
    next_row_[row] = kNoRow;
    if (plan.rows[row].previous != kNoRow) next_row_[plan.rows[row].previous] = row;
  }

  const int features = network_.features, tokens = network_.tokens;
  Run* run = transfer.runs.in(buffer);
  int32_t place = 0;
  for (int32_t head = 0; head < count; ++head) {
    if (plan.rows[head].previous != kNoRow) continue;
    const int32_t first = place;
    for (int32_t row = head; row != kNoRow; row = next_row_[row], ++place) {
      places[row] = place;
      transfer.row_slots.in(buffer)[place] = plan.rows[row].to;
      std::copy_n(plan.row_features.data() + row * features, features,
                  transfer.row_features.in(buffer) + place * features);
      std::copy_n(plan.row_tokens.data() + row * tokens, tokens, transfer.row_tokens.in(buffer) + place * tokens);
    }
    *run++ = {.first = first, .length = place - first, .from = plan.rows[head].from};
  }
  std::fill(run, transfer.runs.in(buffer) + transfer.bucket.rows, Run{});
}

}  // namespace tidemill::cuda
