#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compute/cpu/kernels/aligned_floats.h"
#include "compute/cpu/packed_model.h"

namespace tidemill::cpu {

struct Sequence {
  int32_t id = 0;  // the caller's
  int32_t length = 0;
};

// A few sequences of any lengths on their way through the network together, and all that the backward pass needs.
//
// Every buffer has one row for each step of each sequence, in order of time and with no padding. The sequences are
// sorted longest first, so those still running at a step are the first of those at the step before. The states that
// they start from lie in front, as step -1.
class alignas(128) SequenceBatch {
 public:
  // For up to `sequences` with `steps` in all. Only a batch made for `training` can go backward.
  SequenceBatch(const PackedModel& model, int sequences, int steps, bool training);

  // Lays out the rows. From here on a sequence is known by its place in sequences().
  void Begin(std::span<const Sequence> sequences);
  const std::vector<Sequence>& sequences() const { return sequences_; }
  int Row(int sequence, int step) const { return first_rows_[step + 1] + sequence; }

  // States are laid out as slots.
  void SetStart(int sequence, const float* state);
  void GetState(int row, float* state) const;
  void SetInput(int row, const float* features, const int32_t* tokens);

  // `weights` is the model's weights or their average.
  void Forward(const float* weights);
  // Aligned and padded to whole vectors. The caller replaces them by their gradient before Backward.
  float* Outputs(int row) const { return outputs_[row]; }

  // `weights` is the model's, transposed.
  void Backward(const float* weights);
  // [tokens, embedding], after Backward.
  const float* EmbeddingGradient(int row) const { return embedding_slopes_[row]; }
  // After Backward. `gradient` is laid out as the weights; different shares may run at once.
  void WeightGradient(Share share, Write write, float* gradient) const;

 private:
  struct Layer {
    Rows inputs;  // two ones, then the layer's inputs: for all but the first, a view of the h below
    Rows gates, c, tanh_c, h;
  };

  Rows Allocate(size_t rows, size_t stride);
  int Running(int step) const { return first_rows_[step + 2] - first_rows_[step + 1]; }
  CellRows Cells(const Layer& layer, int step) const;
  Rows HeadInputs() const { return {layers_.back().h.first - 1, layers_.back().h.stride}; }

  const PackedModel& model_;
  int units_;  // hidden, padded to whole vectors
  std::vector<AlignedFloats> buffers_;
  std::vector<Layer> layers_;
  Rows outputs_, dh_, dc_, embedding_slopes_;

  std::vector<Sequence> sequences_;
  std::vector<int> first_rows_;  // of steps -1 to longest_
  int longest_ = 0;
  int steps_ = 0;  // of all sequences
};

}  // namespace tidemill::cpu
