#pragma once

#include <span>
#include <vector>

#include "compute/backend.h"
#include "compute/cpu/sequence/sequence_head.h"
#include "compute/cpu/sequence/sequence_lstm.h"

namespace tidemill::cpu {

// Runs the plans of a sequence network.
//
// A plan's rows, and then its windows, are sorted by length and cut into batches that stay in cache. The threads go
// through each batch together, phase by phase. The cut depends on the plan alone and no sum is split between threads,
// so nothing depends on their number.
class SequenceRunner {
 public:
  SequenceRunner(const Optimizer& optimizer, PackedModel& model, SparseTable& embedding, SparseTable& output_table,
                 ThreadTeam& team);

  // Sets `outputs` to the rows'.
  void Predict(const StepPlan& plan, std::vector<float>& outputs);
  // Sets the loss, the norm and `updated`, and `window_outputs` to those that the plan asks for.
  void Train(const StepPlan& plan, std::vector<float>& window_outputs, StepOutput& output);

 private:
  // Fills sequences_ and makes room for their batches.
  template <typename Item>
  void Begin(const std::vector<Item>& items, std::span<const int32_t> drawn, bool training);
  // The batch that starts at sequences_[first].
  LstmBatch BatchAt(size_t first, const StepPlan& plan, bool training) const;
  int HeadThreads(const LstmBatch& batch) const;
  // Takes those sequences of the batch from their pooled steps to their outputs, and copies these if there is room.
  void HeadForward(const LstmBatch& batch, int begin, int end, std::span<const int32_t> next, std::span<float> outputs);
  void Backpropagate(const StepPlan& plan, const LstmBatch& batch, Write write, std::span<float> outputs);
  void Update(const StepPlan& plan, StepOutput& output);

  Optimizer optimizer_;
  PackedModel& model_;
  SparseTable& embedding_;
  SparseTable& output_table_;
  ThreadTeam& team_;
  SequenceLstm lstm_;
  SequenceHead head_;
  std::vector<WholeSequence> sequences_;  // longest first
  std::vector<float> losses_;             // by window
  AlignedFloats gradient_;
  std::vector<float> squares_;  // of the gradient, by panel
};

}  // namespace tidemill::cpu
