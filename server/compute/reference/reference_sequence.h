#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "compute/reference/reference_lstm.h"

namespace tidemill {

// A sequence network's tables, of which only the rows that have been asked for exist.
class ReferenceTables {
 public:
  ReferenceTables(Network network, uint64_t seed) : network_(std::move(network)), seed_(seed) {}

  // [3, width]: the weights, then Adam's two moments.
  std::span<float> Row(Table table, int32_t token);

 private:
  Network network_;
  uint64_t seed_;
  std::map<std::pair<Table, int32_t>, std::vector<float>> rows_;
};

// A sequence network's equations, for one sequence.
class ReferenceSequence : ReferenceLayers {
 public:
  // The weights and the tables must outlive it.
  ReferenceSequence(const Network& network, std::span<const float> dense, ReferenceTables& tables)
      : ReferenceLayers(network, dense), tables_(tables) {}

  // Call it once. Returns the head's outputs or, with Loss::kSampledSoftmax, the scores of the `scored` tokens.
  const std::vector<double>& Forward(int length, const float* features, const int32_t* tokens,
                                     std::vector<int32_t> scored);
  // Returns `weight` times the loss, and adds its gradient. With Loss::kSampledSoftmax the target is the first of the
  // scored tokens.
  double Backpropagate(const float* targets, double weight, ReferenceGradient& gradient) const;

 private:
  const Layout::Layer& Tensors(int layer, int direction) const {
    return (direction == 0 ? layout().layers : layout().reverse)[layer];
  }
  // The step that a direction reads in its `turn`.
  int StepOf(int direction, int turn) const { return direction == 0 ? turn : length_ - 1 - turn; }

  // Each takes and returns [steps, width].
  std::vector<Vector> LayerForward(int layer, const std::vector<Vector>& inputs);
  std::vector<Vector> LayerBackward(int layer, const std::vector<Vector>& slopes, Vector& gradient) const;
  Vector Pool(const std::vector<Vector>& steps);
  // Returns the gradient of the last layer.
  Vector ScoresBackward(const Vector& dy, ReferenceGradient& gradient) const;

  ReferenceTables& tables_;
  int length_ = 0;
  std::vector<int32_t> tokens_, scored_;
  std::map<std::pair<int, int>, std::vector<Cell>> cells_;  // by layer and direction, then by turn
  std::vector<int> pooled_steps_;                           // by unit: the step that it was taken from
  std::vector<Vector> tops_;                                // the pooled steps, then each dense layer's outputs
  Vector outputs_;
};

}  // namespace tidemill
