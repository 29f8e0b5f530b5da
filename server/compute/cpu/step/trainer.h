#pragma once

#include <cstdint>
#include <vector>

#include "compute/backend.h"
#include "compute/cpu/packed_model.h"
#include "compute/cpu/sequence/sequence_batch.h"
#include "compute/cpu/step/slot_store.h"
#include "compute/cpu/thread_team.h"

namespace tidemill::cpu {

// Runs the windows of a plan and the update.
//
// The windows are cut into groups by their number alone. Each thread takes a group forward and back; then each adds
// those groups, in order, to its own share of the gradient's columns. So every sum is taken in one order however many
// threads there are, and no thread needs a gradient of its own.
class Trainer {
 public:
  Trainer(const BackendOptions& options, PackedModel& model, const SlotStore& slots, ThreadTeam& team);

  // How many threads that many full windows can use.
  static int Threads(const BackendOptions& options, size_t windows);

  // Sets the loss, the norm and `updated`. `window_outputs` may be null.
  void Train(const StepPlan& plan, float* window_outputs, StepOutput& output);

 private:
  struct Group {
    SequenceBatch batch;
    double loss = 0;
  };

  int GroupCount(int windows) const;
  void Backpropagate(const StepPlan& plan, Share windows, Group& group, float* window_outputs);
  void AddEmbeddingGradient(const StepPlan& plan, const SequenceBatch& batch);

  BackendOptions options_;
  PackedModel& model_;
  const SlotStore& slots_;
  ThreadTeam& team_;
  std::vector<Group> groups_;  // one for each thread

  AlignedFloats gradient_;
  std::vector<float> squares_;             // of the gradient, by panel
  std::vector<int32_t> tokens_;            // those that this step's windows use
  std::vector<int32_t> token_places_;      // by token: its place in tokens_, or -1
  std::vector<float> embedding_gradient_;  // [tokens_, embedding]
};

}  // namespace tidemill::cpu
