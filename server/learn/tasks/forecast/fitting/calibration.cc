#include "learn/tasks/forecast/fitting/calibration.h"

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

// Keeps a long run of outcomes on one side from winding a factor up for good.
constexpr float kLargestFactor = 30;
constexpr float kLargestOffset = 0.5F, kLargestWeight = 2;
constexpr float kOffsetRate = 0.2F, kFollowingRate = 10;  // beside that of the factors

double Logit(double level) { return std::log(level / (1 - level)); }

// Of each knot: the share of outcomes that should lie beyond it, and what makes up for how few those are.
constexpr Knots kTails = {0.01F, 0.05F, 0.1F, 0.25F, 0.5F, 0.25F, 0.1F, 0.05F, 0.01F};
constexpr Knots kTailGains = {5, 2.3F, 1.7F, 1.15F, 1, 1.15F, 1.7F, 2.3F, 5};
constexpr float kIntervalGain = 2.3F;

// `miss` is whether the outcome lay beyond a quantile that `tail` of them should.
void Stretch(float& factor, bool miss, float tail, float rate) {
  factor =
      std::min(std::max(factor * (1 + rate * (static_cast<float>(miss) - tail)), 1 / kLargestFactor), kLargestFactor);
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
    const bool miss = ((knot < kMedianKnot ? outcome.below : outcome.above) >> knot & 1) != 0;
    const bool counts = knot != kMedianKnot && ((outcome.above | outcome.below) >> knot & 1) != 0;
    Stretch(factors_[knot], miss, kTails[knot], counts ? knot_rate * kTailGains[knot] : 0);
  }
  const float push =
      knot_rate * static_cast<float>((outcome.above >> kMedianKnot & 1) - (outcome.below >> kMedianKnot & 1));
  offset_ = std::clamp(offset_ + kOffsetRate * push, -kLargestOffset, kLargestOffset);
  following_ = std::clamp(following_ + kFollowingRate * push * outcome.shift, 0.0F, 1.0F);
  if (outcome.resting) return;
  Stretch(lower_, outcome.under, tail, kIntervalGain * rate);
  Stretch(upper_, outcome.over, tail, kIntervalGain * rate);
}

}  // namespace tidemill
