#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "compute/cpu/kernels/row_buffer.h"
#include "compute/cpu/packed_model.h"
#include "compute/cpu/sequence/sparse_table.h"
#include "compute/cpu/sequence/token_index.h"
#include "compute/cpu/thread_team.h"

namespace tidemill::cpu {

// A row or a window of a plan.
struct WholeSequence {
  int32_t id = 0;  // its place in the plan
  int32_t length = 0;
  int32_t first_step = 0;  // among the plan's features and tokens
};

// Sequences that go through the network together.
struct LstmBatch {
  std::span<const WholeSequence> sequences;  // longest first
  const float* features = nullptr;           // the plan's
  const int32_t* tokens = nullptr;
  bool training = false;  // on the newest weights, and ready to go backward
  int threads = 1;
};

// The lower half of a sequence network: the embedding, the LSTM layers and the pooling.
//
// The large buffers have one row for each step of each sequence, in order of time and with no padding, so the
// sequences that have a step are the first of those that have the step before. The reverse direction walks the same
// rows from the end, and sequences join it as it goes.
class SequenceLstm {
 public:
  SequenceLstm(const PackedModel& model, SparseTable& embedding, ThreadTeam& team);

  // Makes room for any batch within these sizes.
  void Reserve(size_t sequences, size_t steps, bool training);

  void Forward(const LstmBatch& batch);
  // Both are [directions, hidden], for a sequence by its place in the batch. Different sequences may be done at once.
  void GetPooled(int sequence, float* pooled) const;
  void SetPooledSlopes(int sequence, const float* slopes);
  // `gradient` is laid out as the weights. The embedding's is added to its table.
  void Backward(Write write, float* gradient);

 private:
  // One direction of one layer.
  struct Pass {
    RowBuffer gates, c, tanh_c;
    RowBuffer h_before;      // only in training
    RowBuffer input_slopes;  // of the inputs that learn
  };
  struct Layer {
    RowBuffer inputs;  // two ones, then the layer's inputs
    std::array<Pass, 2> passes;
  };
  // What the layers of one direction use in turn.
  struct Direction {
    RowBuffer by_token;  // [distinct tokens, gates]: the inputs' share of the gates, and later its gradient
    // Each is [sequences, units].
    RowBuffer h, dh, dc, zeros, largest, largest_steps, pooled_slopes;
  };
  // The sequences of a share that have some step.
  struct Live {
    int begin;
    int carried;  // those before this one also had the step that the direction took before
    int end;
    int row;         // of sequence 0 at this step
    int row_before;  // and at that one
  };

  void LayOut();
  void ChooseInputs();
  void GatherInputs(Share share);
  // Calls `job` for each direction on each thread that has a share of it, and waits for all.
  void ForEachDirection(absl::FunctionRef<void(int direction, Share share)> job);

  int Running(int step) const { return step < 0 || step >= longest_ ? 0 : first_rows_[step + 1] - first_rows_[step]; }
  // Shares have about as many steps each.
  int FirstSequence(Share share) const;
  Live LiveAt(int direction, int step, int begin, int end) const;
  // For the sequences from `begin` to `end`, which must be all carried or all starting.
  CellRows Cells(int layer, int direction, const Live& live, int begin, int end) const;
  // The first layer's inputs are one row for each distinct token, if that saves enough work.
  bool ByToken(int layer) const { return layer == 0 && by_token_; }
  int InputRows(int layer) const { return layer == 0 ? static_cast<int>(origins_.size()) : steps_; }
  Rows InputGates(int layer, int direction) const;

  void Recur(int layer, int direction, Share share);
  void PassUp(int layer, int direction, int step, const Live& live);
  void RecurBackward(int layer, int direction, Share share);
  void TakeFromAbove(int layer, int direction, int step, const Live& live);
  void SumByToken(int direction, Share share);
  void MultiplyBackward(int layer, int direction, Share share, Write write, float* gradient);
  void AddEmbeddingGradient(Share share);

  const PackedModel& model_;
  const Network& network_;
  const Kernels& kernels_;
  SparseTable& embedding_;
  ThreadTeam& team_;
  int units_;  // hidden, padded to whole vectors
  bool may_go_by_token_;
  std::vector<Layer> layers_;
  std::array<Direction, 2> directions_;

  LstmBatch batch_;
  const float* weights_ = nullptr;
  int longest_ = 0;
  int steps_ = 0;                // of all sequences
  std::vector<int> first_rows_;  // of steps 0 to longest_
  bool by_token_ = false;
  TokenIndex distinct_;
  std::vector<int32_t> token_places_;  // by row: its token's place in distinct_
  std::vector<int32_t> origins_;       // by row of the first layer's inputs: the plan's step
  std::vector<int32_t> input_tokens_;  // [Network::tokens, origins_]
};

}  // namespace tidemill::cpu
