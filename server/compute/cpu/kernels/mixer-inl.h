// The seasonal mixer's work between its products. kernels.cc includes this once for each instruction set, after
// vector-inl.h.

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>

#include "compute/cpu/kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tidemill::cpu::HWY_NAMESPACE {

inline void Rectify(int rows, const float* bias, const float* skip, float* sums) {
  for (int row = 0; row < rows; ++row, sums += kMixerHidden) {
    for (int at = 0; at < kMixerHidden; at += kLanes) {
      Vector unit = hn::Max(hn::Add(hn::Load(kFloats, sums + at), hn::Load(kFloats, bias + at)), hn::Zero(kFloats));
      if (skip != nullptr) unit = hn::Add(unit, hn::Load(kFloats, skip + row * kMixerHidden + at));
      hn::Store(unit, kFloats, sums + at);
    }
  }
}

inline void RectifyBackward(int rows, const float* units, const float* skip, const float* slopes, float* sums,
                            float* bias) {
  for (int at = 0; at < kMixerHidden; at += kLanes) {
    Vector total = hn::Zero(kFloats);
    for (int i = at; i < rows * kMixerHidden; i += kMixerHidden) {
      const Vector floor = skip != nullptr ? hn::Load(kFloats, skip + i) : hn::Zero(kFloats);
      const Vector slope =
          hn::IfThenElseZero(hn::Gt(hn::Load(kFloats, units + i), floor), hn::Load(kFloats, slopes + i));
      hn::Store(slope, kFloats, sums + i);
      total = hn::Add(total, slope);
    }
    hn::Store(total, kFloats, bias + at);
  }
}

// What the gradient needs of one step.
struct Mixture {
  HWY_ALIGN float odds[kExperts], experts[kExperts];  // the experts with their offsets
  HWY_ALIGN float outputs[kMixerOutputs], powers[kMixerOutputs];
  float per_odds, mixed;
};

HWY_INLINE void MixStep(const float* sums, const float* bias, const MixerOrigin& origin, const MixerStep& step,
                        Mixture& mix, MixerForecast& forecast) {
  for (int at = 0; at < kMixerOutputs; at += kLanes) {
    const Vector output = hn::Add(hn::Load(kFloats, sums + at), hn::Load(kFloats, bias + at));
    hn::Store(output, kFloats, mix.outputs + at);
    // Logits are limited rather than shifted by their largest, which would take a pass of its own.
    hn::Store(Exp(Limit(output, at < kExperts ? kLargestLogit : kLargestLogWidth)), kFloats,
              at < kExperts ? mix.odds + at : mix.powers + at);
  }
  Vector all_odds = hn::Zero(kFloats), weighted = hn::Zero(kFloats);
  for (int at = 0; at < kExperts; at += kLanes) {
    Vector expert = hn::LoadU(kFloats, step.experts.data() + at);
    for (int kind = 0; kind < kOffsetKinds; ++kind) {
      expert = hn::MulAdd(Splat(mix.outputs[kGateOutputs + kind]), hn::LoadU(kFloats, origin.offsets[kind].data() + at),
                          expert);
    }
    hn::Store(expert, kFloats, mix.experts + at);
    const Vector odds = hn::Load(kFloats, mix.odds + at);
    all_odds = hn::Add(all_odds, odds);
    weighted = hn::MulAdd(odds, expert, weighted);
  }
  mix.per_odds = 1 / Sum(all_odds);
  mix.mixed = Sum(weighted) * mix.per_odds;

  forecast.mixed = mix.mixed;
  for (int at = 0; at < kExperts; at += kLanes)
    hn::StoreU(hn::Mul(hn::Load(kFloats, mix.odds + at), Splat(mix.per_odds)), kFloats, forecast.shares.data() + at);
  std::copy_n(mix.outputs + kGateOutputs, kOffsetKinds, forecast.gates.begin());

  Knots& knots = forecast.knots;
  knots[kMedianKnot] = mix.mixed + step.unit * mix.outputs[kMedianOutput];
  forecast.mean = knots[kMedianKnot] + step.unit * mix.outputs[kMeanOutput];
  const auto width = [&](int gap) { return step.unit * kUsualWidths[gap] * mix.powers[kWidthOutputs + gap]; };
  for (int gap = kMedianKnot; gap < kKnots - 1; ++gap) knots[gap + 1] = knots[gap] + width(gap);
  for (int gap = kMedianKnot; gap-- > 0;) knots[gap] = knots[gap + 1] - width(gap);
}

inline void MixSteps(int rows, const float* sums, const float* bias, const MixerOrigin& origin, const MixerStep* steps,
                     MixerForecast* forecasts) {
  Mixture mix;
  for (int row = 0; row < rows; ++row)
    MixStep(sums + row * kMixerOutputs, bias, origin, steps[row], mix, forecasts[row]);
}

inline float MixerLoss(const MixerExample& example, float weight, const float* bias, float* sums) {
  const MixerStep& step = example.step;
  Mixture mix;
  MixerForecast forecast;
  MixStep(sums, bias, example.origin, step, mix, forecast);

  const float error = (forecast.mean - example.actual) / step.unit,
              limited = std::clamp(error, -kMeanDelta, kMeanDelta);
  float loss = kMeanShare * step.unit * limited * (error - limited / 2);
  const float of_mean = weight * kMeanShare * limited;
  float of_median = of_mean;
  Knots of_knots;
  for (int knot = 0; knot < kKnots; ++knot) {
    const float over = forecast.knots[knot] - example.actual;
    const float slope = kKnotShares[knot] * ((over > 0 ? 1.0F : 0.0F) - kKnotLevels[knot]);
    loss += slope * over;
    of_median += of_knots[knot] = weight * slope;
  }

  std::fill(sums + kExperts, sums + kMixerOutputs, 0.0F);
  sums[kMedianOutput] = of_median * step.unit;
  sums[kMeanOutput] = of_mean * step.unit;
  float below = 0, above = 0;
  for (int gap = 0; gap < kMedianKnot; ++gap) {
    const int mirror = kKnots - 2 - gap;
    below -= of_knots[gap];
    above += of_knots[mirror + 1];
    sums[kWidthOutputs + gap] = below * step.unit * kUsualWidths[gap] * mix.powers[kWidthOutputs + gap];
    sums[kWidthOutputs + mirror] = above * step.unit * kUsualWidths[mirror] * mix.powers[kWidthOutputs + mirror];
  }
  Vector gates[kOffsetKinds] = {hn::Zero(kFloats), hn::Zero(kFloats), hn::Zero(kFloats)};
  for (int at = 0; at < kExperts; at += kLanes) {
    const Vector share = hn::Mul(hn::Load(kFloats, mix.odds + at), Splat(of_median * mix.per_odds));
    hn::Store(hn::Mul(share, hn::Sub(hn::Load(kFloats, mix.experts + at), Splat(mix.mixed))), kFloats, sums + at);
    for (int kind = 0; kind < kOffsetKinds; ++kind) {
      gates[kind] = hn::MulAdd(share, hn::LoadU(kFloats, example.origin.offsets[kind].data() + at), gates[kind]);
    }
  }
  for (int kind = 0; kind < kOffsetKinds; ++kind) sums[kGateOutputs + kind] = Sum(gates[kind]);
  return weight * loss;
}

}  // namespace tidemill::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
