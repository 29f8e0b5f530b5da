#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "compute/backend.h"
#include "compute/cpu/packed_model.h"
#include "compute/cpu/sequence/sequence_batch.h"
#include "compute/cpu/step/slot_store.h"
#include "compute/cpu/step/task_list.h"
#include "compute/cpu/thread_team.h"

namespace tidemill::cpu {

// Runs the windows of a plan and the update.
//
// The windows are cut into groups by their number alone, and the groups' gradients are summed in order, so no sum
// depends on how many threads there are. Each thread takes a group forward and back. What then passes between cores is
// whatever is smaller. With a small network, each thread works out its group's whole gradient, and then sums a share of
// all of them. With a large one, each reads all the groups' activations and works out a share of the gradient's
// columns.
class Trainer {
 public:
  Trainer(const BackendOptions& options, PackedModel& model, const SlotStore& slots, ThreadTeam& team);

  // Sets the loss, the norm and `updated`. `window_outputs` may be null.
  void Train(const StepPlan& plan, float* window_outputs, StepOutput& output);

 private:
  struct Group {
    SequenceBatch batch;
    double loss = 0;
    // With a small network.
    AlignedFloats gradient, transposed;
    TaskList panels;  // of its gradient
  };

  int GroupCount(int windows) const;
  // Adds the groups from `first` on to the gradient, one for each thread.
  void RunGroups(const StepPlan& plan, Share first, int threads, float* window_outputs);
  void RunForward(const StepPlan& plan, Share windows, Group& group, float* window_outputs);
  // For a small network: the backward pass and the gradient of one of `groups`, and then what is left of its
  // neighbour's.
  void RunBackwardAlone(Share group, bool first_round);
  void AddEmbeddingGradient(const StepPlan& plan, const SequenceBatch& batch);

  BackendOptions options_;
  PackedModel& model_;
  const SlotStore& slots_;
  ThreadTeam& team_;
  bool small_;
  int most_in_group_;
  std::deque<Group> groups_;  // one for each thread that has been needed

  AlignedFloats gradient_;
  std::vector<float> squares_;             // of the gradient, by strip
  std::vector<int32_t> tokens_;            // those that this step's windows use
  std::vector<int32_t> token_places_;      // by token: its place in tokens_, or -1
  std::vector<float> embedding_gradient_;  // [tokens_, embedding]
};

}  // namespace tidemill::cpu
