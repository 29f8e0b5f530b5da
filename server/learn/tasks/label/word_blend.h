#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/archive.h"

namespace tidemill {

// A logistic regression on a sequence's tokens and pairs of neighbours, and how far to trust it beside the network. It
// learns what a word means from its first few uses, which takes the network many more.
class WordBlend {
 public:
  // A step has `stride` tokens, of which the first is its word.
  WordBlend(size_t classes, size_t stride);

  // `logits` are [classes].
  void Predict(std::span<const int32_t> tokens, std::span<double> logits) const;
  void Learn(std::span<const int32_t> tokens, int actual);

  double Mix(double network, double linear) const { return network_weight_ * network + linear_weight_ * linear; }
  // Learns from the two parts' logits, the `probabilities` that they were mixed into, and the class that then came.
  void Weigh(std::span<const double> network, std::span<const double> linear, std::span<const double> probabilities,
             int actual);

  void Transfer(Archive& archive);

 private:
  // Sets `features_` to where each one's classes start in the table.
  void FindFeatures(std::span<const int32_t> tokens) const;

  size_t classes_, stride_;
  std::vector<float> table_;  // pairs of a weight and the sum of its squared gradients
  double network_weight_ = 1, linear_weight_ = 0;
  mutable std::vector<uint32_t> features_;
  std::vector<double> errors_;
};

// Turns logits into probabilities.
void Softmax(std::span<double> values);

}  // namespace tidemill
