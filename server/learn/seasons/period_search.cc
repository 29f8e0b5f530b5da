#include "learn/seasons/period_search.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

namespace tidemill::seasons {
namespace {

constexpr float kLeastPeak = 0.5F, kLeastDip = 0.5F;
constexpr double kCyclesSeen = 6;
constexpr float kNearlyHighest = 0.85F;  // a multiple of the period peaks as high as the period itself

// Of `values` with their trend taken out and their outliers drawn in, for each lag up to two thirds of their number.
std::vector<float> Autocorrelation(std::span<const float> values) {
  const auto count = static_cast<Eigen::Index>(values.size());
  std::vector<float> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  const float low = sorted[count / 200], high = sorted[count - 1 - count / 200];
  if (!(high > low)) return {};
  Eigen::ArrayXf series =
      (Eigen::Map<const Eigen::ArrayXf>(values.data(), count).max(low).min(high) - low) / (high - low);
  const Eigen::ArrayXf ramp = Eigen::ArrayXf::LinSpaced(count, -1, 1);
  series -= series.mean() + ramp * ((series * ramp).sum() / ramp.square().sum());
  const float variance = series.square().mean();
  if (!(variance > 1e-8F)) return {};
  std::vector<float> correlation(2 * count / 3 + 2);
  for (Eigen::Index lag = 0; lag < std::ssize(correlation); ++lag) {
    correlation[lag] = (series.head(count - lag) * series.tail(count - lag)).mean() / variance;
  }
  return correlation;
}

// The top of the parabola through the highest point within `reach` of `lag`, and its neighbours.
double PeakNear(std::span<const float> correlation, size_t lag, size_t reach) {
  const auto first = correlation.begin() + static_cast<ptrdiff_t>(lag - reach);
  const auto top =
      std::max_element(first, std::min(first + static_cast<ptrdiff_t>(2 * reach + 1), correlation.end() - 1));
  const double bend = top[-1] - 2 * top[0] + top[1];
  return static_cast<double>(top - correlation.begin()) +
         (bend < 0 ? std::clamp((top[-1] - top[1]) / (2 * bend), -0.5, 0.5) : 0);
}

}  // namespace

double FindPeriod(std::span<const float> values) {
  const std::vector<float> correlation = Autocorrelation(values);
  std::vector<size_t> peaks;
  float lowest = 1, highest = 0;
  for (size_t lag = 1; 2 * lag + 2 < correlation.size(); ++lag) {
    const float here = correlation[lag];
    lowest = std::min(lowest, here);
    if (here < kLeastPeak || here - lowest < kLeastDip || here < correlation[lag - 1] || here < correlation[lag + 1])
      continue;
    peaks.push_back(lag);
    highest = std::max(highest, here);
  }
  const auto first =
      std::ranges::find_if(peaks, [&](size_t lag) { return correlation[lag] >= kNearlyHighest * highest; });
  if (first == peaks.end()) return 0;

  // Each multiple must be a peak too, and tells the length more exactly.
  const size_t reach = *first / 6;
  double period = PeakNear(correlation, *first, reach);
  for (double multiple = 2; multiple * period + 2 < static_cast<double>(correlation.size()); multiple *= 2) {
    const double peak = PeakNear(correlation, std::lround(multiple * period), std::max<size_t>(1, reach));
    if (correlation[std::lround(peak)] < kLeastPeak) return multiple == 2 ? 0 : period;
    period = peak / multiple;
  }
  return period;
}

double PeriodSearch::Add(double value, uint32_t steps) {
  if (!std::isnan(value)) {
    if (kept_.empty() && gathered_ == 0) origin_ = value;
    held_ = value - origin_;
  } else if (kept_.empty() && gathered_ == 0) {
    return 0;
  }
  for (; steps > 0 && !exhausted(); --steps) {
    sum_ += held_;
    if (++gathered_ < stride_) continue;
    kept_.push_back(static_cast<float>(sum_ / stride_));
    sum_ = gathered_ = 0;
  }
  if (kept_.size() < std::clamp<size_t>(next_look_, 96, kKept)) return 0;
  next_look_ = 3 * kept_.size() / 2;
  // Three cycles tell the length too roughly for a profile to keep in step.
  const double period = FindPeriod(kept_);
  return kCyclesSeen * period <= static_cast<double>(kept_.size()) || exhausted() ? stride_ * period : 0;
}

}  // namespace tidemill::seasons
