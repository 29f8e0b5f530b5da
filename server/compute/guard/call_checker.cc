#include "compute/guard/call_checker.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "base/range.h"
#include "base/status.h"

namespace tidemill {
namespace {

constexpr int64_t kMostSlotFloats = int64_t{1} << 33;
constexpr int64_t kMostStepFloats = int64_t{1} << 31;
constexpr double kLargest = std::numeric_limits<float>::max();

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::Status CheckSize(const char* name, size_t size, size_t expected) {
  if (size == expected) return absl::OkStatus();
  return Invalid(name, " holds ", size, " numbers where this network needs ", expected);
}

}  // namespace

absl::Status Check(const BackendOptions& options) {
  const Network& network = options.network;
  TIDEMILL_RETURN_IF_ERROR(Check(network));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("window", options.window, 1, 65536));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("the number of samples in a batch", options.max_rows, 0, 1 << 19));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("the number of windows in a step", options.max_windows, 0, 65536));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("threads", options.threads, 0, 256));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("beta1", options.optimizer.beta1, 0, 0.999999));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("beta2", options.optimizer.beta2, 0, 0.999999));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("epsilon", options.optimizer.epsilon, 1e-30, kLargest));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("weight_decay", options.optimizer.weight_decay, 0, kLargest));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("clip", options.optimizer.clip, 0, kLargest));
  if (network.sequences()) return absl::OkStatus();  // each plan is held to Network::most_steps

  const int64_t steps = options.max_rows + int64_t{options.max_windows} * options.window;
  const int64_t floats = steps * (network.input_size(0) + 8 * network.hidden * network.layers + network.outputs);
  if (floats <= kMostStepFloats) return absl::OkStatus();
  return Invalid("one step would need ", floats >> 28, " GiB and the limit is ", kMostStepFloats >> 28,
                 "; use a smaller batch, window or network");
}

CallChecker::CallChecker(const BackendOptions& options)
    : options_(options),
      dense_size_(Layout(options.network).size),
      run_of_(options.network.sequences() ? 0 : options.max_rows),
      // A row names two slots, so the table is never more than half full.
      uses_(std::bit_ceil(4 * run_of_.size())) {}

absl::StatusOr<int> CallChecker::Submit(const StepPlan& plan) {
  if (submitted_ - collected_ == 2) {
    return absl::FailedPreconditionError("two plans are outstanding; collect one before submitting another");
  }
  TIDEMILL_RETURN_IF_ERROR(CheckRange("the number of rows", plan.rows.size(), 0, options_.max_rows));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("the number of windows", plan.windows.size(), 0, options_.max_windows));
  if (options_.network.sequences()) {
    TIDEMILL_RETURN_IF_ERROR(CheckSequences("row", plan.rows, plan.row_features, plan.row_tokens));
    TIDEMILL_RETURN_IF_ERROR(CheckSequences("window", plan.windows, plan.window_features, plan.window_tokens));
    TIDEMILL_RETURN_IF_ERROR(CheckSequenceTargets(plan));
  } else {
    TIDEMILL_RETURN_IF_ERROR(CheckSlotCount(plan.slots));
    TIDEMILL_RETURN_IF_ERROR(CheckRows(plan));
    TIDEMILL_RETURN_IF_ERROR(CheckWindows(plan));
  }
  if (!plan.windows.empty()) {
    TIDEMILL_RETURN_IF_ERROR(CheckRange("learning_rate", plan.learning_rate, 0, kLargest));
    TIDEMILL_RETURN_IF_ERROR(CheckRange("averaging", plan.averaging, 0, 1));
  }
  return static_cast<int>(submitted_++ % 2);
}

absl::StatusOr<int> CallChecker::Collect() {
  if (submitted_ == collected_) return absl::FailedPreconditionError("no plan is outstanding; submit one first");
  return static_cast<int>(collected_++ % 2);
}

absl::Status CallChecker::Snapshot() const {
  if (submitted_ == collected_) return absl::OkStatus();
  return absl::FailedPreconditionError("a plan is outstanding; collect it first");
}

absl::Status CallChecker::Load(const TrainingState& state) const {
  TIDEMILL_RETURN_IF_ERROR(Snapshot());
  const Network& network = options_.network;
  const size_t table_size = network.sequences() ? 0 : static_cast<size_t>(network.vocabulary) * network.embedding;
  for (const Parameters* parameters : {&state.weights, &state.first_moment, &state.second_moment}) {
    TIDEMILL_RETURN_IF_ERROR(CheckSize("a dense buffer", parameters->dense.size(), dense_size_));
    TIDEMILL_RETURN_IF_ERROR(CheckSize("an embedding table", parameters->embedding.size(), table_size));
  }
  TIDEMILL_RETURN_IF_ERROR(CheckSize("the averaged buffer", state.averaged.size(), dense_size_));
  return CheckRange("the number of updates", state.updates, 0, kLargest);
}

absl::Status CallChecker::Slots(int32_t first, size_t floats) const {
  TIDEMILL_RETURN_IF_ERROR(Snapshot());
  const int state_size = options_.network.state_size();
  if (state_size == 0) {
    return floats == 0 ? absl::OkStatus() : absl::FailedPreconditionError("a sequence network has no state slots");
  }
  if (first < 0) return Invalid("the first slot is ", first, "; slots count from 0");
  if (floats % state_size != 0) return Invalid(floats, " numbers are not whole states of ", state_size);
  return CheckSlotCount(first + static_cast<int64_t>(floats / state_size));
}

absl::Status CallChecker::Slots(std::span<const int32_t> slots, size_t floats) const {
  if (floats != slots.size() * options_.network.state_size()) {
    return Invalid(floats, " numbers are not the states of ", slots.size(), " slots");
  }
  if (slots.empty()) return Snapshot();
  const auto [lowest, highest] = std::ranges::minmax(slots);
  TIDEMILL_RETURN_IF_ERROR(Slots(lowest, floats / slots.size()));
  return Slots(highest, floats / slots.size());
}

absl::Status CallChecker::Rows(Table table, std::span<const int32_t> rows, size_t floats) const {
  if (!options_.network.sequences()) return absl::FailedPreconditionError("only a sequence network has tables");
  TIDEMILL_RETURN_IF_ERROR(Snapshot());
  const size_t width = options_.network.table_width(table);
  if (width == 0 && !rows.empty()) {
    return Invalid("this network has no ", table == Table::kEmbedding ? "embedding" : "output", " table");
  }
  TIDEMILL_RETURN_IF_ERROR(CheckSize("the buffer of rows", floats, rows.size() * 3 * width));
  return CheckTokens(rows);
}

absl::Status CallChecker::CheckSlotCount(int64_t slots) const {
  const int64_t most = std::min<int64_t>(kMostSlotFloats / options_.network.state_size(), int64_t{1} << 30);
  return CheckRange("the number of state slots", slots, 0, static_cast<double>(most));
}

absl::Status CallChecker::CheckRows(const StepPlan& plan) {
  const size_t count = plan.rows.size();
  TIDEMILL_RETURN_IF_ERROR(CheckSize("row_features", plan.row_features.size(), count * options_.network.features));
  TIDEMILL_RETURN_IF_ERROR(CheckSize("row_tokens", plan.row_tokens.size(), count * options_.network.tokens));
  ++checked_;
  for (int32_t i = 0; i < count; ++i) {
    const PredictionRow& row = plan.rows[i];
    if (row.from < kZeroState || row.from >= plan.slots || row.to < 0 || row.to >= plan.slots) {
      return Invalid("row ", i, " goes from slot ", row.from, " to slot ", row.to, " in a plan of ", plan.slots,
                     " slots");
    }
    int32_t run = i;
    if (row.previous != kNoRow) {
      if (row.previous < 0 || row.previous >= i || run_of_[row.previous] == kNoRow) {
        return Invalid("row ", i, " follows row ", row.previous, ", which is not the end of an earlier run");
      }
      if (plan.rows[row.previous].to != row.from) {
        return Invalid("row ", i, " reads slot ", row.from, ", which its previous row did not write");
      }
      run = std::exchange(run_of_[row.previous], kNoRow);
    }
    run_of_[i] = run;
    if (!Claim(row.to, run) || (row.from != row.to && row.from != kZeroState && !Claim(row.from, run))) {
      return Invalid("row ", i, " shares a slot with another run; link the rows of one device by `previous`");
    }
  }
  return CheckTokens(plan.row_tokens);
}

bool CallChecker::Claim(int32_t slot, int32_t run) {
  for (size_t place = (slot * uint64_t{0x9e3779b97f4a7c15}) >> 40;; ++place) {
    SlotUse& use = uses_[place & (uses_.size() - 1)];
    if (use.plan != checked_) use = {checked_, slot, run};
    if (use.slot == slot) return use.run == run;
  }
}

absl::Status CallChecker::CheckWindows(const StepPlan& plan) const {
  const Network& network = options_.network;
  const size_t steps = plan.windows.size() * options_.window;
  TIDEMILL_RETURN_IF_ERROR(CheckSize("window_features", plan.window_features.size(), steps * network.features));
  TIDEMILL_RETURN_IF_ERROR(CheckSize("window_tokens", plan.window_tokens.size(), steps * network.tokens));
  TIDEMILL_RETURN_IF_ERROR(CheckSize("window_targets", plan.window_targets.size(), steps * network.outputs));
  for (size_t i = 0; i < plan.windows.size(); ++i) {
    const TrainingWindow& window = plan.windows[i];
    TIDEMILL_RETURN_IF_ERROR(CheckRange("a window's start slot", window.start, kZeroState, plan.slots - 1));
    TIDEMILL_RETURN_IF_ERROR(CheckRange("a window's length", window.length, 1, options_.window));
    const size_t tokens = network.tokens;
    TIDEMILL_RETURN_IF_ERROR(
        CheckTokens(std::span(plan.window_tokens).subspan(i * options_.window * tokens, window.length * tokens)));
  }
  return absl::OkStatus();
}

template <typename Sequence>
absl::Status CallChecker::CheckSequences(const char* kind, const std::vector<Sequence>& sequences,
                                         std::span<const float> features, std::span<const int32_t> tokens) const {
  const Network& network = options_.network;
  size_t steps = 0;
  for (const Sequence& sequence : sequences) {
    if (sequence.length < 0 || sequence.length > options_.window) {
      return Invalid("a ", kind, "'s length is ", sequence.length, "; it must be from 0 to ", options_.window);
    }
    steps += sequence.length;
  }
  if (steps > network.most_steps()) {
    return Invalid("the ", kind, "s have ", steps, " steps together and this network's limit is ", network.most_steps(),
                   "; use smaller batches or shorter sequences");
  }
  if (features.size() != steps * network.features || tokens.size() != steps * network.tokens) {
    return Invalid(kind, "_features and ", kind, "_tokens hold ", features.size(), " and ", tokens.size(),
                   " numbers where ", steps, " steps need ", steps * network.features, " and ", steps * network.tokens);
  }
  return CheckTokens(tokens);
}

absl::Status CallChecker::CheckSequenceTargets(const StepPlan& plan) const {
  const Network& network = options_.network;
  const size_t sampled = network.loss == Loss::kSampledSoftmax ? 1 : 0;
  const size_t outputs = std::max(plan.rows.size(), plan.windows.size()) * network.outputs;
  TIDEMILL_RETURN_IF_ERROR(CheckRange("the number of outputs of a plan", outputs, 0, kMostStepFloats));
  TIDEMILL_RETURN_IF_ERROR(
      CheckSize("window_targets", plan.window_targets.size(), plan.windows.size() * network.outputs));
  TIDEMILL_RETURN_IF_ERROR(CheckSize("row_next", plan.row_next.size(), sampled * plan.rows.size()));
  TIDEMILL_RETURN_IF_ERROR(CheckSize("window_next", plan.window_next.size(), sampled * plan.windows.size()));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("the number of candidates", plan.candidates.size(), 0, sampled * kMaxCandidates));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("the number of negatives", plan.negatives.size(), 0, sampled * kMaxCandidates));
  for (const std::vector<int32_t>* tokens : {&plan.row_next, &plan.candidates, &plan.window_next, &plan.negatives}) {
    TIDEMILL_RETURN_IF_ERROR(CheckTokens(*tokens));
  }
  return absl::OkStatus();
}

absl::Status CallChecker::CheckTokens(std::span<const int32_t> tokens) const {
  for (const int32_t token : tokens) {
    if (token < 0 || token >= options_.network.vocabulary) {
      return Invalid("token ", token, " is outside the vocabulary of ", options_.network.vocabulary);
    }
  }
  return absl::OkStatus();
}

}  // namespace tidemill
