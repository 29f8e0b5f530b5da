#include "compute/cpu/step/predictor.h"

#include <algorithm>
#include <array>

namespace tidemill::cpu {
namespace {

// Enough to reuse each weight many times, and few enough that the activations stay in cache.
constexpr int kBatchRuns = 48, kBatchRows = 4 * kBatchRuns;

int Batches(std::span<const Sequence> runs) { return static_cast<int>((runs.size() + kBatchRuns - 1) / kBatchRuns); }

}  // namespace

Predictor::Predictor(const BackendOptions& options, const PackedModel& model, SlotStore& slots, ThreadTeam& team)
    : model_(model), slots_(slots), team_(team), next_row_(options.max_rows), run_of_(options.max_rows) {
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
      const std::span<Sequence> all = workers_[owner].runs;
      while (const std::optional<int> task = workers_[owner].batches.Take()) {
        // From the front, which is mostly the order of the slots in memory.
        const size_t first = static_cast<size_t>(Batches(all) - 1 - *task) * kBatchRuns;
        std::span<Sequence> runs = all.subspan(first, std::min<size_t>(kBatchRuns, all.size() - first));
        while (!runs.empty()) runs = runs.first(Advance(plan, runs, workers_[thread].batch, outputs));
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
    worker.batches.Open(Batches(worker.runs));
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

size_t Predictor::Advance(const StepPlan& plan, std::span<Sequence> runs, SequenceBatch& batch, float* outputs) {
  const Network& network = model_.network();
  const int count = static_cast<int>(runs.size());
  std::array<Sequence, kBatchRuns> pieces;  // the id is the place in `runs`
  for (int i = 0; i < count; ++i) {
    pieces[i] = {i, std::min(runs[i].length, kBatchRows / count)};
    slots_.Prefetch(plan.rows[runs[i].id].from);
  }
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

  batch.Forward(model_.averaged());

  for (int i = 0; i < count; ++i) {
    const Sequence piece = batch.sequences()[i];
    Sequence& run = runs[piece.id];
    for (int step = 0; step < piece.length; ++step, run.id = next_row_[run.id], --run.length) {
      const size_t row = run.id;
      const int32_t to = plan.rows[row].to;
      const bool overwritten = step + 1 < piece.length && plan.rows[next_row_[row]].to == to;
      if (!overwritten) batch.GetState(batch.Row(i, step), slots_.Writable(to));
      std::copy_n(batch.Outputs(batch.Row(i, step)), network.outputs, outputs + row * network.outputs);
    }
  }
  return count - std::ranges::remove(runs, 0, &Sequence::length).size();
}

}  // namespace tidemill::cpu
