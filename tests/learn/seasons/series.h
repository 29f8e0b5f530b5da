#pragma once

#include <cmath>
#include <functional>
#include <numbers>
#include <string>
#include <vector>

#include "tests/learn/streams.h"

namespace tidemill {

inline constexpr Nanos kAnHour = 60 * kMinute;
inline constexpr Nanos kAMonday = 20'458 * kDay;  // 5 January 2026

// Two peaks in each turn, and so no sine that a short history could extend.
inline double TwoPeaks(double turns) {
  const double angle = 2 * std::numbers::pi * turns;
  return 20 + 4 * std::exp(2 * std::cos(angle)) / 7 + 3 * std::exp(4 * std::cos(angle - 2.5)) / 50;
}

inline std::vector<Sample> Series(int count, Nanos spacing, const std::function<double(int)>& value,
                                  const std::string& device = "d") {
  std::vector<Sample> samples;
  samples.reserve(count);
  for (int i = 0; i < count; ++i)
    samples.push_back({.device = device, .time = kAMonday + i * spacing, .values = {value(i)}});
  return samples;
}

// With little rehearsal, for speed.
inline LearnerOptions QuickForecast(int horizon) {
  LearnerOptions options = ForecastOptions(1, horizon);
  options.training.rehearsal = 4;
  return options;
}

// The mean absolute error at one step, of one device's results from `from` on.
inline double MaeAt(std::span<const Result> results, size_t from, size_t step) {
  double sum = 0, count = 0;
  for (size_t i = from; i + step + 1 < results.size(); ++i, ++count)
    sum += std::abs(results[i].values[step] - results[i + step + 1].inputs[0]);
  return sum / count;
}

}  // namespace tidemill
