#include "learn/features/sequence_scale.h"

#include <algorithm>
#include <cmath>

#include "learn/features/input_encoder.h"

namespace tidemill {
namespace {

constexpr double kMostSpreads = 10;
// In sequences.
constexpr double kMemory = 2000, kSettled = 32, kLately = 64;
constexpr double kTooWide = 1e8;  // times the variance seen lately

}  // namespace

void SequenceScale::Moments::Add(double distance, double own_variance) {
  count = std::min(count + 1, kMemory);
  mean += distance / count;
  variance += (own_variance - variance + distance * distance * (1 - 1 / count)) / count;
}

SequenceScale::SequenceScale(size_t inputs)
    : means_(inputs), spreads_(inputs, 1), clip_(kMostSpreads), usual_(inputs), lately_(inputs) {}

void SequenceScale::Learn(std::span<const double> values, std::span<const int32_t> steps) {
  if (pinned_) return;
  const size_t inputs = means_.size();
  for (std::vector<double>* sums : {&origins_, &counts_, &sums_, &squares_}) sums->assign(inputs, 0);
  for (const int32_t step : steps) {
    const double* const row = values.data() + step * inputs;
    for (size_t i = 0; i < inputs; ++i) {
      // Distances from the first value keep the digits of one with a large offset.
      const bool known = std::abs(row[i]) <= kLargestValue;
      origins_[i] = counts_[i] == 0 ? row[i] : origins_[i];
      const double distance = known ? row[i] - origins_[i] : 0;
      counts_[i] += known ? 1 : 0;
      sums_[i] += distance;
      squares_[i] += distance * distance;
    }
  }
  for (size_t i = 0; i < inputs; ++i) {
    if (counts_[i] == 0) continue;
    const double offset = sums_[i] / counts_[i];
    Learn(i, origins_[i] + offset, std::max(0.0, squares_[i] / counts_[i] - offset * offset));
  }
}

void SequenceScale::Learn(size_t input, double mean, double variance) {
  Moments &usual = usual_[input], &lately = lately_[input];
  lately.Add(mean - lately.mean, variance);
  const double reach = usual.count >= kSettled && usual.variance > 0 ? kMostSpreads * spreads_[input] : INFINITY;
  usual.Add(std::clamp(mean - usual.mean, -reach, reach), std::min(variance, reach * reach));
  if (lately.count >= kLately) {
    if (lately.variance > 0 && usual.variance > kTooWide * lately.variance) usual = lately;
    lately = {};
  }
  means_[input] = usual.mean;
  spreads_[input] = usual.variance > 0 ? std::sqrt(usual.variance) : 1;
}

size_t SequenceScale::Apply(const double* values, float* features) const {
  const double clip = clip_;
  size_t missing = 0;
  for (size_t i = 0; i < means_.size(); ++i) {
    const bool known = std::abs(values[i]) <= kLargestValue;
    const double scaled = std::min(std::max((values[i] - means_[i]) / spreads_[i], -clip), clip);
    features[i] = static_cast<float>(known ? scaled : 0);
    missing += known ? 0 : 1;
  }
  return missing;
}

void SequenceScale::Pin(std::span<const Scale> scales, double clip) {
  for (size_t i = 0; i < scales.size(); ++i) {
    means_[i] = scales[i].mean;
    spreads_[i] = scales[i].spread > 0 ? scales[i].spread : 1;
  }
  clip_ = clip;
  pinned_ = true;
}

void SequenceScale::Transfer(Archive& archive) {
  archive(clip_, pinned_);
  archive.Each(means_);
  archive.Each(spreads_);
  archive.Each(usual_);
  archive.Each(lately_);
}

}  // namespace tidemill
