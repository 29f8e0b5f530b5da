#pragma once

#include <cstdint>

#include "base/archive.h"
#include "compute/mixer.h"

namespace tidemill {

// Where a quantile lies among the knots. Against the logit of the level, quantiles run nearly straight between them.
class KnotPlace {
 public:
  explicit KnotPlace(double level);

  float Of(const Knots& knots) const { return knots[below_] + toward_next_ * (knots[below_ + 1] - knots[below_]); }

 private:
  int below_;
  float toward_next_;
};

// Those of a Laplace distribution about 0 whose mean size is 1.
inline constexpr Knots kLaplaceKnots = {-3.912F, -2.303F, -1.609F, -0.693F, 0, 0.693F, 1.609F, 2.303F, 3.912F};
inline constexpr int kLowKnot = 2, kHighKnot = 6;  // 0.1 and 0.9

// Corrects a fleet's quantiles for one target and a few steps ahead. An outcome above a quantile raises it and one
// below lowers it, in the proportion that balances at its level.
class Calibration {
 public:
  struct Outcome {
    uint16_t above = 0, below = 0;  // a bit for each knot; an outcome that rests on a bound with the knot is in neither
    bool over = false, under = false;  // the interval
    bool resting = false;              // on a bound, which tells nothing of the interval's width
    float spread = 0;                  // from the 0.1 to the 0.9 quantile
    float shift = 0;                   // as in Apply, in units of the spread
  };

  // `shift` is how far the blend has moved the mean from that of `knots`, which stay in order.
  void Apply(float shift, Knots& knots) const;
  // Of the interval's distances from the median.
  float lower() const { return lower_; }
  float upper() const { return upper_; }

  // `tail` is the share that should fall on each side of the interval.
  void Adapt(const Outcome& outcome, float tail, float rate);

  void Transfer(Archive& archive) { archive(factors_, offset_, following_, lower_, upper_, spread_); }

 private:
  Knots factors_ = {1, 1, 1, 1, 1, 1, 1, 1, 1};  // of each knot's distance from the median
  float offset_ = 0;                             // of the median, in units of the spread
  float following_ = 0.7F;                       // the share of the shift that the median takes
  float lower_ = 1, upper_ = 1;
  float spread_ = 0;  // the usual one
};

}  // namespace tidemill
