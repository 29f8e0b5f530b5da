#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "compute/backend.h"
#include "compute/cpu/packed_model.h"
#include "compute/cpu/sequence/sequence_batch.h"
#include "compute/cpu/step/slot_store.h"
#include "compute/cpu/step/task_list.h"
#include "compute/cpu/thread_team.h"

namespace tidemill::cpu {

// Runs the prediction rows of a plan: each device's run is one sequence.
class Predictor {
 public:
  Predictor(const BackendOptions& options, const PackedModel& model, SlotStore& slots, ThreadTeam& team);

  // `outputs` is [rows, outputs].
  void Predict(const StepPlan& plan, float* outputs);

 private:
  struct Worker {
    SequenceBatch batch;
    std::span<const Sequence> runs;  // its share of the plan's
    int batch_count = 0;             // of those
    TaskList batches;
  };

  void FindRuns(const StepPlan& plan);
  // Gives the threads about as many rows each.
  void ShareRuns(int rows, int threads);
  // Empty beyond the last.
  std::span<const Sequence> BatchOf(const Worker& worker, size_t index) const;
  void Prefetch(const StepPlan& plan, std::span<const Sequence> runs) const;
  // Takes `runs` to their ends, and meanwhile fetches the states of `next`.
  void Run(const StepPlan& plan, std::span<const Sequence> runs, std::span<const Sequence> next, SequenceBatch& batch,
           float* outputs);
  // Puts as many steps of each run in the batch as it has room for. Their ids there are their places in `runs`.
  void Gather(const StepPlan& plan, std::span<const Sequence> runs, SequenceBatch& batch) const;
  // Stores the batch's states and outputs, and takes its steps off the front of `runs`.
  void Scatter(const StepPlan& plan, const SequenceBatch& batch, std::span<Sequence> runs, float* outputs);

  const PackedModel& model_;
  SlotStore& slots_;
  std::deque<Worker> workers_;  // one for each thread that has been needed
  ThreadTeam& team_;
  size_t batch_runs_;
  std::vector<Sequence> runs_;     // the id is the first row
  std::vector<int32_t> next_row_;  // by row: the one that continues its run
  std::vector<int32_t> run_of_;    // by row
};

}  // namespace tidemill::cpu
