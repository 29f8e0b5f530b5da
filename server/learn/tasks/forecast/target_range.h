#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "learn/features/input_encoder.h"
#include "learn/options.h"

namespace tidemill {

// The values that a target can take: a line with or without ends, or a circle.
struct TargetRange {
  double min = -INFINITY, max = INFINITY;
  double turn = 0;  // if it is cyclic

  static std::vector<TargetRange> Of(const LearnerOptions& options) {
    std::vector<TargetRange> ranges;
    for (const std::string& target : options.schema.targets) {
      const Bounds bounds = options.bounds.contains(target) ? options.bounds.at(target) : Bounds();
      ranges.push_back({bounds.min.value_or(-INFINITY), bounds.max.value_or(INFINITY), TurnOf(options, target)});
    }
    return ranges;
  }

  // For one device: unless another minimum is set, a target that rests at 0 has that.
  TargetRange With(Sign sign) const {
    return {sign == Sign::kRestsAtZero && std::isinf(min) && max > 0 && turn == 0 ? 0 : min, max, turn};
  }

  bool bounded() const { return min > -INFINITY || max < INFINITY; }
  // On a circle, by the shorter way.
  double Distance(double from, double to) const { return turn > 0 ? std::remainder(to - from, turn) : to - from; }
  // What to add to `value` to give it as the device would: from 0 to a turn, or if it has sent negative values about 0.
  double Unwinding(double value, Sign sign) const {
    return turn > 0 ? -turn * std::floor(value / turn + (sign == Sign::kSigned ? 0.5 : 0)) : 0;
  }
};

}  // namespace tidemill
