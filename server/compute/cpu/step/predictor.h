#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compute/backend.h"
#include "compute/cpu/packed_model.h"
#include "compute/cpu/sequence/sequence_batch.h"
#include "compute/cpu/step/slot_store.h"
#include "compute/cpu/thread_team.h"

namespace tidemill::cpu {

// Runs the prediction rows of a plan: each device's run is one sequence.
class Predictor {
 public:
  Predictor(const BackendOptions& options, const PackedModel& model, SlotStore& slots, ThreadTeam& team);

  // How many threads that many rows can use.
  static int Threads(const Network& network, size_t rows);

  // `outputs` is [rows, outputs].
  void Predict(const StepPlan& plan, float* outputs);

 private:
  void FindRuns(const StepPlan& plan);
  void PredictRuns(const StepPlan& plan, std::span<const Sequence> runs, SequenceBatch& batch, float* outputs);

  const PackedModel& model_;
  SlotStore& slots_;
  std::vector<SequenceBatch> batches_;  // one for each thread
  ThreadTeam& team_;
  std::vector<Sequence> runs_;     // the id is the first row
  std::vector<int32_t> next_row_;  // by row: the one that continues its run
  std::vector<int32_t> run_of_;    // by row
};

}  // namespace tidemill::cpu
