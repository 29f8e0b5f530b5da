#pragma once

#include <cmath>
#include <numbers>

#include "base/archive.h"
#include "base/sample.h"

namespace tidemill {

// A sum of values on a line, or of directions on a circle. `turn` is the length of a full turn, and 0 for a line.
struct WeightedSum {
  double along = 0, across = 0;

  void Add(double value, double weight, double turn) {
    if (turn == 0) {
      along += weight * value;
      return;
    }
    const double angle = 2 * std::numbers::pi * std::remainder(value, turn) / turn;
    along += weight * std::cos(angle);
    across += weight * std::sin(angle);
  }

  // `weight` is the sum of the weights. A mean that differs from `newest` only by rounding is given as that. A
  // direction lies from 0 to a turn, or `about_zero`, and is missing if the directions cancel out.
  double Mean(double weight, double turn, double newest, bool about_zero) const {
    constexpr double kRounding = 1e-12;
    if (turn == 0) return std::abs(along / weight - newest) <= kRounding * std::abs(newest) ? newest : along / weight;
    if (std::hypot(along, across) <= 1e-9 * weight) return kMissing;
    const double mean = std::atan2(across, along) / (2 * std::numbers::pi) * turn;
    if (std::abs(std::remainder(mean - newest, turn)) <= kRounding * turn) return newest;
    if (std::abs(mean) <= kRounding * turn) return 0;
    return mean < 0 && !about_zero ? mean + turn : mean;
  }

  void Transfer(Archive& archive) { archive(along, across); }
};

}  // namespace tidemill
