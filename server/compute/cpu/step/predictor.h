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
    std::span<Sequence> runs;  // its share of the plan's
    TaskList batches;          // of those
  };

  void FindRuns(const StepPlan& plan);
  // Gives the threads about as many rows each.
  void ShareRuns(int rows, int threads);
  // Takes as many steps of each run as the batch has room for. Moves what is left of them to the front, and returns how
  // many runs that is.
  size_t Advance(const StepPlan& plan, std::span<Sequence> runs, SequenceBatch& batch, float* outputs);

  const PackedModel& model_;
  SlotStore& slots_;
  std::deque<Worker> workers_;  // one for each thread that has been needed
  ThreadTeam& team_;
  std::vector<Sequence> runs_;     // the id is the first row
  std::vector<int32_t> next_row_;  // by row: the one that continues its run
  std::vector<int32_t> run_of_;    // by row
};

}  // namespace tidemill::cpu
