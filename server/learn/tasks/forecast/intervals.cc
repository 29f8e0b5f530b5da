#include "learn/tasks/forecast/intervals.h"

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

constexpr float kErrorRate = 1.0F / 24;
constexpr float kFleetRate = 0.01F;
constexpr float kDeviceRate = 0.02F;
// A quiet spell narrows an interval only so far.
constexpr float kLeastError = 0.05F;
// Keeps a long run of hits or misses from winding a factor up for good.
constexpr float kFactorRange = 30;

void Nudge(float& factor, float by) { factor = std::clamp(factor * (1 + by), 1 / kFactorRange, kFactorRange); }

}  // namespace

Intervals::Intervals(size_t outputs, int horizon, double coverage)
    : miss_rate_(static_cast<float>(1 - coverage)),
      device_rate_(kDeviceRate / static_cast<float>(std::min(horizon, 32))),
      factors_(outputs, -std::log(miss_rate_)) {}  // right for Laplace errors

float Intervals::HalfWidth(const State& state, size_t output) const {
  return (state.error + kLeastError) * state.factor * factors_[output];
}

void Intervals::AddError(State& state, float error) { state.error += kErrorRate * (std::abs(error) - state.error); }

void Intervals::Adapt(State& state, size_t output, bool covered, float meanwhile) {
  const float surprise = covered ? -miss_rate_ : 1 - miss_rate_;
  Nudge(state.factor, device_rate_ * surprise);
  // All of those were made with the old factor. At a fixed rate, a large fleet would overshoot and swing for ever.
  if (meanwhile > 0) Nudge(factors_[output], std::min(kFleetRate, 1 / meanwhile) * surprise);
}

}  // namespace tidemill
