#include "compute/cpu/sequence/sequence_runner.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compute/sequence_flops.h"

namespace tidemill::cpu {
namespace {

// A batch has about this many steps, unless that would leave too few sequences to reuse the recurrent weights.
constexpr size_t kBatchSteps = 4096;
constexpr size_t kLeastInBatch = 16;
constexpr size_t kMostInBatch = 192;
// In time, reading all the weights is like this many more steps, and updating one like this many operations.
constexpr double kReadingSteps = 32;
constexpr double kUpdateFlops = 200;

Nanos LstmTime(const Network& network, double steps, bool training) {
  return TimeOfFlops((training ? 3 : 1) * RecurrentFlops(network) * (steps + kReadingSteps));
}

}  // namespace

SequenceRunner::SequenceRunner(const Optimizer& optimizer, PackedModel& model, SparseTable& embedding,
                               SparseTable& output_table, ThreadTeam& team)
    : optimizer_(optimizer),
      model_(model),
      embedding_(embedding),
      output_table_(output_table),
      team_(team),
      lstm_(model, embedding, team),
      head_(model, output_table),
      gradient_(model.size()),
      squares_(model.strips()) {}

template <typename Item>
void SequenceRunner::Begin(const std::vector<Item>& items, std::span<const int32_t> drawn, bool training) {
  sequences_.clear();
  ReserveFor(items.size(), sequences_);
  int32_t steps = 0;
  for (const Item& item : items) {
    sequences_.push_back({.id = static_cast<int32_t>(sequences_.size()), .length = item.length, .first_step = steps});
    steps += item.length;
  }
  const auto before = [](const WholeSequence& a, const WholeSequence& b) {
    return a.length != b.length ? a.length > b.length : a.id < b.id;
  };
  if (!std::ranges::is_sorted(sequences_, before)) std::ranges::sort(sequences_, before);

  const size_t count = std::min(items.size(), kMostInBatch);
  const size_t most_steps = std::max(kBatchSteps, kLeastInBatch * sequences_.front().length);
  lstm_.Reserve(count, std::min<size_t>(steps, most_steps), training);
  head_.Begin(count, drawn, training);
}

LstmBatch SequenceRunner::BatchAt(size_t first, const StepPlan& plan, bool training) const {
  const size_t rest = sequences_.size() - first;
  const size_t most = std::clamp(kBatchSteps / std::max(sequences_[first].length, 1), kLeastInBatch, kMostInBatch);
  const size_t batches = (rest + most - 1) / most;
  const auto sequences = std::span(sequences_).subspan(first, (rest + batches - 1) / batches);
  double steps = 0;
  for (const WholeSequence& sequence : sequences) steps += sequence.length;
  return {.sequences = sequences,
          .features = (training ? plan.window_features : plan.row_features).data(),
          .tokens = (training ? plan.window_tokens : plan.row_tokens).data(),
          .training = training,
          .threads = team_.ThreadsFor(LstmTime(model_.network(), steps, training))};
}

int SequenceRunner::HeadThreads(const LstmBatch& batch) const {
  const double passes = (batch.training ? 3.0 : 1.0) * static_cast<double>(batch.sequences.size());
  return team_.ThreadsFor(TimeOfFlops(passes * HeadFlops(model_.network(), head_.scored())));
}

void SequenceRunner::HeadForward(const LstmBatch& batch, int begin, int end, std::span<const int32_t> next,
                                 std::span<float> outputs) {
  for (int i = begin; i < end; ++i) {
    lstm_.GetPooled(i, head_.Pooled(i));
    if (!next.empty()) head_.SetNext(i, next[batch.sequences[i].id]);
  }
  head_.Forward(begin, end);
  if (outputs.empty()) return;
  for (int i = begin; i < end; ++i) head_.GetOutputs(i, &outputs[batch.sequences[i].id * head_.outputs()]);
}

void SequenceRunner::Predict(const StepPlan& plan, std::vector<float>& outputs) {
  if (plan.rows.empty()) return outputs.clear();
  Begin(plan.rows, plan.candidates, /*training=*/false);
  outputs.resize(plan.rows.size() * head_.outputs());
  for (size_t first = 0; first < sequences_.size();) {
    const LstmBatch batch = BatchAt(first, plan, /*training=*/false);
    const int count = static_cast<int>(batch.sequences.size());
    lstm_.Forward(batch);
    const int threads = HeadThreads(batch);
    team_.Run(threads, true, [&](int thread) {
      const Share share{thread, threads};
      HeadForward(batch, share.Begin(count), share.End(count), plan.row_next, outputs);
    });
    first += count;
  }
}

void SequenceRunner::Train(const StepPlan& plan, std::vector<float>& window_outputs, StepOutput& output) {
  window_outputs.resize(plan.return_window_outputs ? plan.window_targets.size() : 0);
  if (plan.windows.empty()) return;
  Begin(plan.windows, plan.negatives, /*training=*/true);
  losses_.resize(plan.windows.size());
  embedding_.BeginGradient({plan.window_tokens});
  output_table_.BeginGradient({plan.window_next, plan.negatives});
  for (size_t first = 0; first < sequences_.size();) {
    const LstmBatch batch = BatchAt(first, plan, /*training=*/true);
    Backpropagate(plan, batch, first == 0 ? Write::kReplace : Write::kAdd, window_outputs);
    first += batch.sequences.size();
  }
  head_.AddDrawnGradient();
  Update(plan, output);
}

void SequenceRunner::Backpropagate(const StepPlan& plan, const LstmBatch& batch, Write write,
                                   std::span<float> outputs) {
  const int count = static_cast<int>(batch.sequences.size());
  const int threads = HeadThreads(batch);
  lstm_.Forward(batch);
  team_.Run(threads, true, [&](int thread) {
    const int begin = Share{thread, threads}.Begin(count);
    const int end = Share{thread, threads}.End(count);
    HeadForward(batch, begin, end, plan.window_next, outputs);
    for (int i = begin; i < end; ++i) {
      const size_t id = batch.sequences[i].id;
      losses_[id] =
          head_.TakeLoss(i, plan.window_targets.data() + id * model_.network().outputs, plan.windows[id].weight);
    }
    head_.Backward(begin, end);
    for (int i = begin; i < end; ++i) lstm_.SetPooledSlopes(i, head_.PooledSlopes(i));
  });
  team_.Run(threads, true, [&](int thread) { head_.WeightGradient(count, {thread, threads}, write, gradient_.at(0)); });
  lstm_.Backward(write, gradient_.at(0));
}

void SequenceRunner::Update(const StepPlan& plan, StepOutput& output) {
  const size_t weights = model_.size() + embedding_.size() + output_table_.size();
  const int threads = team_.ThreadsFor(TimeOfFlops(kUpdateFlops * static_cast<double>(weights)));
  team_.Run(threads, true, [&](int thread) {
    model_.SquareGradient(gradient_.at(0), {thread, threads}, squares_.data());
    for (SparseTable* table : {&embedding_, &output_table_}) table->SquareGradient({thread, threads});
  });
  const double squares =
      std::accumulate(squares_.begin(), squares_.end(), embedding_.SumOfSquares() + output_table_.SumOfSquares());
  if (!Conclude(std::accumulate(losses_.begin(), losses_.end(), 0.0), squares, output)) return;

  const UpdateRule rule = model_.BeginUpdate(optimizer_, plan.learning_rate, plan.averaging, std::sqrt(squares));
  for (SparseTable* table : {&embedding_, &output_table_}) table->BeginUpdate();
  team_.Run(threads, true, [&](int thread) {
    for (SparseTable* table : {&embedding_, &output_table_}) table->Update(rule, {thread, threads});
    model_.UpdateDense(rule, gradient_.at(0), {thread, threads});
  });
}

}  // namespace tidemill::cpu
