#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "base/clock.h"
#include "base/sample.h"
#include "base/schema.h"

namespace tidemill {

// Cuts the samples of long queries into slices that each take about kSlice, by how long the last ones took.
class QuerySlicer {
 public:
  static constexpr Nanos kSlice = 20 * kMillisecond;

  explicit QuerySlicer(const Schema& schema) : inputs_(std::max<size_t>(1, schema.inputs.size())) {}

  // How many of the first make the next slice: at least one, if there is any.
  size_t Cut(std::span<const Sample> samples) {
    size_t count = 0;
    for (cut_ = 0; count < samples.size() && cut_ < most_; ++count) cut_ += StepsOf(samples[count]);
    return count;
  }

  // Of the slice that was last cut. A short one says little of how long a full one would take.
  void NoteTime(Nanos took) {
    const double fitting = cut_ * kSlice / static_cast<double>(std::max<Nanos>(took, 1));
    if (cut_ >= most_ || took > kSlice) most_ = std::clamp(fitting, 1.0, kMostGrowth * most_);
  }

 private:
  static constexpr double kMostGrowth = 4, kBytesOfAWord = 4;

  // Roughly.
  double StepsOf(const Sample& sample) const {
    const size_t steps = 1 + sample.values.size() / inputs_ + sample.tokens.size();
    return static_cast<double>(steps) + static_cast<double>(sample.text.size()) / kBytesOfAWord;
  }

  const size_t inputs_;
  double most_ = 64, cut_ = 0;  // steps
};

}  // namespace tidemill
