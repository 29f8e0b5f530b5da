#include "learn/tasks/forecast/calibration.h"

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

// Keeps a long run of outcomes on one side from winding a factor up for good.
constexpr float kLargestFactor = 30;
constexpr float kLargestOffset = 0.5F, kLargestWeight = 2;
TUNE(kOffsetRate, 0.2)
TUNE(kFollowingRate, 10)

double Logit(double level) { return std::log(level / (1 - level)); }

// `miss` is whether the outcome lay beyond a quantile that `tail` of them should.
void Stretch(float& factor, bool miss, float tail, float rate) {
  const float surprise = ((miss ? 1.0F : 0.0F) - tail) / (2 * std::sqrt(tail * (1 - tail)));
  factor = std::clamp(factor * (1 + rate * surprise), 1 / kLargestFactor, kLargestFactor);
}

}  // namespace

KnotPlace::KnotPlace(double level)
    : below_(static_cast<int>(std::upper_bound(kKnotLevels.begin() + 1, kKnotLevels.end() - 1, level) -
                              kKnotLevels.begin()) -
             1),
      toward_next_(static_cast<float>((Logit(level) - Logit(kKnotLevels[below_])) /
                                      (Logit(kKnotLevels[below_ + 1]) - Logit(kKnotLevels[below_])))) {}

void Calibration::Apply(float shift, Knots& knots) const {
  const float was = knots[kMedianKnot],
              median = was + following_ * shift + offset_ * (knots[kHighKnot] - knots[kLowKnot]);
  for (int knot = 0; knot < kKnots; ++knot) knots[knot] = median + factors_[knot] * (knots[knot] - was);
  for (int out = 2; out <= kMedianKnot; ++out) {
    knots[kMedianKnot - out] = std::min(knots[kMedianKnot - out], knots[kMedianKnot - out + 1]);
    knots[kMedianKnot + out] = std::max(knots[kMedianKnot + out], knots[kMedianKnot + out - 1]);
  }
}

void Calibration::Adapt(const Outcome& outcome, float tail, float rate) {
  // An outcome counts as much as a change would move its quantiles. Nights would otherwise set a solar roof's days.
  spread_ += (spread_ > 0 ? rate : 1) * (std::min(outcome.spread, spread_ > 0 ? 10 * spread_ : INFINITY) - spread_);
  const float knot_rate = spread_ > 0 ? rate * std::min(outcome.spread / spread_, kLargestWeight) : 0;
  for (int knot = 0; knot < kKnots; ++knot) {
    const bool above = (outcome.above >> knot & 1) != 0, below = (outcome.below >> knot & 1) != 0;
    if (!above && !below) continue;
    if (knot != kMedianKnot) {
      Stretch(factors_[knot], knot < kMedianKnot ? below : above, std::min(kKnotLevels[knot], 1 - kKnotLevels[knot]),
              knot_rate);
      continue;
    }
    const float push = above ? knot_rate : -knot_rate;
    offset_ = std::clamp(offset_ + kOffsetRate * push, -kLargestOffset, kLargestOffset);
    following_ = std::clamp(following_ + kFollowingRate * push * outcome.shift, 0.0F, 1.0F);
  }
  if (outcome.resting) return;
  Stretch(lower_, outcome.under, tail, rate);
  Stretch(upper_, outcome.over, tail, rate);
}

}  // namespace tidemill
