#include "learn/tasks/label/word_blend.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"

namespace tidemill {
namespace {

constexpr size_t kWeights = 1 << 19;  // features are hashed into these
// AdaGrad, with a limit on the sum so that it never stops learning.
constexpr float kRate = 0.1F, kLeastSum = 0.1F, kMostSum = 100;
constexpr double kWeighingRate = 0.01;

}  // namespace

void Softmax(std::span<double> values) {
  const double largest = std::ranges::max(values);
  double sum = 0;
  for (double& value : values) sum += value = std::exp(value - largest);
  for (double& value : values) value /= sum;
}

WordBlend::WordBlend(size_t classes, size_t stride)
    : classes_(classes), stride_(stride), table_(2 * (kWeights + classes)), errors_(classes) {}

void WordBlend::FindFeatures(std::span<const int32_t> tokens) const {
  features_.clear();
  uint64_t previous = 1;
  for (size_t i = 0; i < tokens.size(); i += stride_) {
    const uint64_t word = tidemill::Mix(tokens[i] + 2);
    for (const uint64_t feature : {word, tidemill::Mix(3 * previous + word)})
      features_.push_back(2 * (feature % kWeights));
    previous = word;
  }
  std::ranges::sort(features_);
  features_.erase(std::unique(features_.begin(), features_.end()), features_.end());
}

void WordBlend::Predict(std::span<const int32_t> tokens, std::span<double> logits) const {
  FindFeatures(tokens);
  std::ranges::fill(logits, 0.0);
  for (const uint32_t feature : features_) {
    for (size_t i = 0; i < classes_; ++i) logits[i] += table_[feature + 2 * i];
  }
}

void WordBlend::Learn(std::span<const int32_t> tokens, int actual) {
  Predict(tokens, errors_);
  Softmax(errors_);
  errors_[actual] -= 1;
  for (const uint32_t feature : features_) {
    for (size_t i = 0; i < classes_; ++i) {
      const auto error = static_cast<float>(errors_[i]);
      float &weight = table_[feature + 2 * i], &sum = table_[feature + 2 * i + 1];
      sum = std::min(sum + error * error, kMostSum);
      weight -= kRate * error / std::sqrt(kLeastSum + sum);
    }
  }
}

void WordBlend::Weigh(std::span<const double> network, std::span<const double> linear,
                      std::span<const double> probabilities, int actual) {
  const auto move = [&](double& weight, std::span<const double> logits) {
    double gradient = -logits[actual];
    for (size_t i = 0; i < classes_; ++i) gradient += probabilities[i] * logits[i];
    weight = std::clamp(weight - kWeighingRate * std::clamp(gradient, -4.0, 4.0), 0.0, 1.0);
  };
  move(network_weight_, network);
  move(linear_weight_, linear);
}

void WordBlend::Transfer(Archive& archive) {
  archive(network_weight_, linear_weight_);
  archive.Each(table_);
}

}  // namespace tidemill
