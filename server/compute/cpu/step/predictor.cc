#include "compute/cpu/step/predictor.h"

#include <algorithm>
#include <array>

namespace tidemill::cpu {
namespace {

// Enough to reuse each weight many times, and few enough that the activations stay in cache.
constexpr int kBatchRuns = 48, kBatchRows = 4 * kBatchRuns;

// A small network's weights come from the cache as fast as they are used. So few states can all be on their way from
// memory while the batch before them is worked on.
constexpr int kRunsInSmallBatch = 24;

}  // namespace

Predictor::Predictor(const BackendOptions& options, const PackedModel& model, SlotStore& slots, ThreadTeam& team)
    : model_(model),
      slots_(slots),
      team_(team),
      batch_runs_(model.small() ? kRunsInSmallBatch : kBatchRuns),
      next_row_(options.max_rows),
      run_of_(options.max_rows) {
  runs_.reserve(options.max_rows);
}

void Predictor::Predict(const StepPlan& plan, float* outputs) {
  if (plan.rows.empty()) return;
  FindRuns(plan);
  const int rows = static_cast<int>(plan.rows.size()), most_rows = static_cast<int>(next_row_.size());
  const int threads =
      std::min(team_.ThreadsFor(TimeOfFlops(model_.network().step_flops() * rows)), static_cast<int>(runs_.size()));
  while (std::ssize(workers_) < threads) {
    workers_.emplace_back(
        SequenceBatch(model_, std::min(kBatchRuns, most_rows), std::min(kBatchRows, most_rows), /*training=*/false));
  }
  ShareRuns(rows, threads);
  team_.Run(threads, true, [&](int thread) {
    for (const int owner : {thread, thread ^ 1}) {
      if (owner == threads) break;
      Worker& source = workers_[owner];
      while (const std::optional<int> task = source.batches.Take()) {
        // From the front, which is mostly the order of the slots in memory.
        const int index = source.batch_count - 1 - *task;
        if (index == 0) Prefetch(plan, BatchOf(source, 0));
        Run(plan, BatchOf(source, index), BatchOf(source, index + 1), workers_[thread].batch, outputs);
      }
    }
  });
}

void Predictor::ShareRuns(int rows, int threads) {
  auto run = runs_.begin();
  for (int thread = 0, shared = 0; thread < threads; ++thread) {
    const auto first = run;
    for (const int end = Share{thread, threads}.End(rows); shared < end; ++run) shared += run->length;
    Worker& worker = workers_[thread];
    worker.runs = {first, run};
    worker.batch_count = static_cast<int>((worker.runs.size() + batch_runs_ - 1) / batch_runs_);
    worker.batches.Open(worker.batch_count);
  }
}

void Predictor::FindRuns(const StepPlan& plan) {
  runs_.clear();
  for (int32_t row = 0; row < plan.rows.size(); ++row) {
    const int32_t previous = plan.rows[row].previous;
    if (previous == kNoRow) {
      run_of_[row] = static_cast<int32_t>(runs_.size());
      runs_.push_back({.id = row});
    } else {
      run_of_[row] = run_of_[previous];
      next_row_[previous] = row;
    }
    ++runs_[run_of_[row]].length;
  }
}

std::span<const Sequence> Predictor::BatchOf(const Worker& worker, size_t index) const {
  const std::span<const Sequence> rest = worker.runs.subspan(std::min(index * batch_runs_, worker.runs.size()));
  return rest.first(std::min(batch_runs_, rest.size()));
}

void Predictor::Prefetch(const StepPlan& plan, std::span<const Sequence> runs) const {
  for (const Sequence& run : runs) slots_.Prefetch(plan.rows[run.id].from);
}

void Predictor::Run(const StepPlan& plan, std::span<const Sequence> runs, std::span<const Sequence> next,
                    SequenceBatch& batch, float* outputs) {
  std::array<Sequence, kBatchRuns> copy;
  std::span<Sequence> left(copy.begin(), std::ranges::copy(runs, copy.begin()).out);
  for (; !left.empty(); next = {}) {
    Gather(plan, left, batch);
    Prefetch(plan, next);
    batch.Forward(model_.averaged());
    Scatter(plan, batch, left, outputs);
    left = {left.begin(), std::ranges::remove(left, 0, &Sequence::length).begin()};
  }
}

void Predictor::Gather(const StepPlan& plan, std::span<const Sequence> runs, SequenceBatch& batch) const {
  const Network& network = model_.network();
  const int count = static_cast<int>(runs.size()), most_steps = kBatchRows / count;
  std::array<Sequence, kBatchRuns> pieces;
  for (int i = 0; i < count; ++i) pieces[i] = {i, std::min(runs[i].length, most_steps)};
  batch.Begin(std::span(pieces).first(count));
  for (int i = 0; i < count; ++i) {
    const Sequence piece = batch.sequences()[i];
    size_t row = runs[piece.id].id;
    batch.SetStart(i, slots_.Read(plan.rows[row].from));
    for (int step = 0; step < piece.length; ++step, row = next_row_[row]) {
      if (plan.rows[row].to != plan.rows[row].from) slots_.Prefetch(plan.rows[row].to);
      batch.SetInput(batch.Row(i, step), plan.row_features.data() + row * network.features,
                     plan.row_tokens.data() + row * network.tokens);
    }
  }
}

void Predictor::Scatter(const StepPlan& plan, const SequenceBatch& batch, std::span<Sequence> runs, float* outputs) {
  const size_t width = model_.network().outputs;
  for (int i = 0; i < std::ssize(runs); ++i) {
    const Sequence piece = batch.sequences()[i];
    Sequence& run = runs[piece.id];
    for (int step = 0; step < piece.length; ++step, run.id = next_row_[run.id], --run.length) {
      const size_t row = run.id;
      const int32_t to = plan.rows[row].to;
      const bool overwritten = step + 1 < piece.length && plan.rows[next_row_[row]].to == to;
      if (!overwritten) batch.GetState(batch.Row(i, step), slots_.Writable(to));
      std::copy_n(batch.Outputs(batch.Row(i, step)), width, outputs + row * width);
    }
  }
}

}  // namespace tidemill::cpu
