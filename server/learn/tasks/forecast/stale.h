#pragma once

#include <algorithm>
#include <cmath>

#include "base/result.h"
#include "learn/tasks/forecast/target_range.h"

namespace tidemill {

// Marks a forecast as stale, and widens one target's interval and quantiles as a random walk's would be if each step
// lay `missed` samples further ahead.
inline void MakeStale(size_t target, size_t horizon, double missed, const TargetRange& range, Result& result) {
  constexpr double kMostMissed = 100;
  result.stale = true;
  const size_t levels = result.quantiles.size() / result.values.size();
  for (size_t step = 0; step < horizon; ++step) {
    const size_t at = target * horizon + step;
    const double factor = std::sqrt(1 + std::min(missed, kMostMissed) / static_cast<double>(step + 1));
    const auto widen = [&, value = result.values[at]](double& end) {
      end = std::clamp(value + factor * (end - value), range.min, range.max);
    };
    if (!result.lower.empty()) widen(result.lower[at]);
    if (!result.upper.empty()) widen(result.upper[at]);
    for (size_t level = 0; level < levels; ++level) widen(result.quantiles[(target * levels + level) * horizon + step]);
  }
}

}  // namespace tidemill
