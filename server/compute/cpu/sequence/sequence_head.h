#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compute/cpu/kernels/row_buffer.h"
#include "compute/cpu/packed_model.h"
#include "compute/cpu/sequence/sparse_table.h"

namespace tidemill::cpu {

// The upper half of a sequence network: the dense layers, then the head or the scores of tokens, and the loss. It has
// one row for each sequence of a batch, and different sequences may be worked on at once.
class SequenceHead {
 public:
  SequenceHead(const PackedModel& model, SparseTable& table);

  // Makes room for batches of up to `sequences`. With Loss::kSampledSoftmax, `drawn` are the candidates or negatives,
  // which must outlive those batches.
  void Begin(size_t sequences, std::span<const int32_t> drawn, bool training);
  // How many tokens one sequence is scored on, and how many numbers GetOutputs gives.
  int scored() const { return sampled_ ? 1 + static_cast<int>(drawn_.size()) : 0; }
  size_t outputs() const { return network_.outputs + scored(); }

  // The caller sets both before Forward, the second only with Loss::kSampledSoftmax.
  float* Pooled(int sequence) const { return Values(0)[sequence]; }
  void SetNext(int sequence, int32_t token) { next_[sequence] = token; }
  void Forward(int begin, int end);
  void GetOutputs(int sequence, float* to) const;

  // Returns `weight` times the loss, and replaces the outputs by their gradient.
  float TakeLoss(int sequence, const float* targets, float weight);
  void Backward(int begin, int end);
  const float* PooledSlopes(int sequence) const { return slopes_.front()[sequence]; }
  // After Backward of all the batch's `sequences`. `gradient` is laid out as the weights; different shares may run at
  // once.
  void WeightGradient(int sequences, Share share, Write write, float* gradient);
  // After the last batch's WeightGradient.
  void AddDrawnGradient();

 private:
  // Level 0 is the pooled steps, and each dense layer gives the next. A one lies before each row for the bias of the
  // layer above, and after it for that of a token.
  Rows Values(size_t level) const { return {values_[level].first + kLineFloats, values_[level].stride}; }
  int Width(size_t level) const {
    return level == 0 ? network_.directions() * network_.hidden : network_.dense[level - 1];
  }
  Rows WithBias(size_t level) const { return {Values(level).first - 1, values_[level].stride}; }
  void GatherDrawn();
  // `rows` as a [depth, columns] matrix.
  PackedMatrix Plain(const Rows& rows, size_t depth, size_t columns) const;

  const PackedModel& model_;
  const Network& network_;
  const Kernels& kernels_;
  SparseTable& table_;
  bool sampled_;
  size_t top_;  // the last level
  bool training_ = false;
  std::vector<RowBuffer> values_, slopes_;  // by level
  RowBuffer outputs_;                       // with tokens: the scores of those drawn, then that of the next

  std::span<const int32_t> drawn_;
  std::vector<int32_t> next_;
  std::vector<float> next_is_last_;  // the targets of the scores
  RowBuffer next_rows_;              // [sequences, top + 1]
  RowBuffer drawn_rows_;             // [drawn, top + 1]
  RowBuffer drawn_columns_;          // the same, transposed
  RowBuffer drawn_slopes_;
};

}  // namespace tidemill::cpu
