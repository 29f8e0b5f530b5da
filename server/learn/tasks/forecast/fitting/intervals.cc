#include "learn/tasks/forecast/fitting/intervals.h"

#include <algorithm>
#include <cmath>

#include "learn/tasks/forecast/first_step_rules.h"

namespace tidemill {
namespace {

constexpr float kFleetRate = 0.01F;
constexpr float kDeviceRate = 0.02F;
// Keeps a long run of hits or misses from winding a factor up for good.
constexpr float kFactorRange = 30;

void Nudge(float& factor, float by) { factor = std::clamp(factor * (1 + by), 1 / kFactorRange, kFactorRange); }
float Surprise(bool covered, float miss_rate) { return covered ? -miss_rate : 1 - miss_rate; }

}  // namespace

Intervals::Intervals(size_t outputs, double coverage)
    : miss_rate_(static_cast<float>(1 - coverage)),
      factors_(outputs, -std::log(miss_rate_)) {}  // right for Laplace errors

float Intervals::HalfWidth(const State& state, size_t output) const {
  return (state.error + kLeastError) * state.factor * factors_[output];
}

void Intervals::AdaptOwn(float& factor, bool covered, float miss_rate, float share) {
  Nudge(factor, kDeviceRate * share * Surprise(covered, miss_rate));
}

void Intervals::Adapt(size_t output, bool covered, float meanwhile) {
  // All of those were made with the old factor. At a fixed rate, a large fleet would overshoot and swing for ever.
  if (meanwhile > 0) Nudge(factors_[output], std::min(kFleetRate, 1 / meanwhile) * Surprise(covered, miss_rate_));
}

}  // namespace tidemill
