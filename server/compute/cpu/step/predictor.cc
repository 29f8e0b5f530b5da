#include "compute/cpu/step/predictor.h"

#include <algorithm>

namespace tidemill::cpu {
namespace {

// Enough to reuse each weight many times, and few enough that the activations stay in cache.
constexpr int kBatchRuns = 48;

}  // namespace

Predictor::Predictor(const BackendOptions& options, const PackedModel& model, SlotStore& slots, ThreadTeam& team)
    : model_(model), slots_(slots), team_(team), next_row_(options.max_rows), run_of_(options.max_rows) {
  runs_.reserve(options.max_rows);
  for (int i = 0; i < std::min(team.size(), Threads(options.network, options.max_rows)); ++i) {
    batches_.emplace_back(model, std::min(kBatchRuns, options.max_rows), options.max_rows, /*training=*/false);
  }
}

int Predictor::Threads(const Network& network, size_t rows) {
  return ThreadsThatPay(network.step_flops() * static_cast<double>(rows));
}

void Predictor::Predict(const StepPlan& plan, float* outputs) {
  if (plan.rows.empty()) return;
  FindRuns(plan);
  const int runs = static_cast<int>(runs_.size());
  const int threads = std::min({static_cast<int>(batches_.size()), Threads(model_.network(), plan.rows.size()), runs});
  team_.Run(threads, !plan.windows.empty(), [&](int thread) {
    const Share share{thread, threads};
    for (int first = share.Begin(runs); first < share.End(runs); first += kBatchRuns) {
      const int count = std::min(kBatchRuns, share.End(runs) - first);
      PredictRuns(plan, std::span(runs_).subspan(first, count), batches_[thread], outputs);
    }
  });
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

void Predictor::PredictRuns(const StepPlan& plan, std::span<const Sequence> runs, SequenceBatch& batch,
                            float* outputs) {
  const Network& network = model_.network();
  batch.Begin(runs);
  for (const Sequence& run : runs) slots_.Prefetch(plan.rows[run.id].from);
  for (int i = 0; i < runs.size(); ++i) {
    const Sequence run = batch.sequences()[i];
    batch.SetStart(i, slots_.Read(plan.rows[run.id].from));
    size_t row = run.id;
    for (int step = 0; step < run.length; ++step, row = next_row_[row]) {
      if (plan.rows[row].to != plan.rows[row].from) slots_.Prefetch(plan.rows[row].to);
      batch.SetInput(batch.Row(i, step), plan.row_features.data() + row * network.features,
                     plan.row_tokens.data() + row * network.tokens);
    }
  }

  batch.Forward(model_.averaged());

  for (int i = 0; i < runs.size(); ++i) {
    const Sequence run = batch.sequences()[i];
    size_t row = run.id;
    for (int step = 0; step < run.length; ++step, row = next_row_[row]) {
      batch.GetState(batch.Row(i, step), slots_.Writable(plan.rows[row].to));
      std::copy_n(batch.Outputs(batch.Row(i, step)), network.outputs, outputs + row * network.outputs);
    }
  }
}

}  // namespace tidemill::cpu
