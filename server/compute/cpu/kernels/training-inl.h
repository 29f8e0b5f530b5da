// Losses and optimisers. kernels.cc includes this once for each instruction set, after vector-inl.h.

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "compute/cpu/kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tidemill::cpu::HWY_NAMESPACE {

// The squared loss is Huber's with no bound.
inline float HuberLoss(float delta, float* outputs, const float* targets, int count, float weight) {
  Vector loss = hn::Zero(kFloats);
  for (int at = 0; at < count; at += kLanes) {
    const Vector target = LoadFirst(targets + at, count - at, std::numeric_limits<float>::quiet_NaN());
    const Vector error = hn::IfThenZeroElse(hn::IsNaN(target), hn::Sub(hn::Load(kFloats, outputs + at), target));
    const Vector slope = Limit(error, delta);
    loss = hn::MulAdd(slope, hn::NegMulAdd(Splat(0.5F), slope, error), loss);
    hn::Store(hn::Mul(slope, Splat(weight)), kFloats, outputs + at);
  }
  return Sum(loss);
}

inline float CrossEntropyLoss(float* logits, const float* targets, int count, float weight) {
  Vector largest = Splat(logits[0]);
  bool known = true;
  for (int at = 0; at < count; at += kLanes) {
    largest = hn::Max(largest, LoadFirst(logits + at, count - at, logits[0]));
    known = known && hn::AllFalse(kFloats, hn::IsNaN(LoadFirst(targets + at, count - at, 0)));
  }
  if (!known) {
    for (int at = 0; at < count; at += kLanes) hn::Store(hn::Zero(kFloats), kFloats, logits + at);
    return 0;
  }
  largest = hn::MaxOfLanes(kFloats, largest);
  Vector sum = hn::Zero(kFloats);
  Vector mass = hn::Zero(kFloats);
  Vector expected = hn::Zero(kFloats);
  for (int at = 0; at < count; at += kLanes) {
    const Vector target = LoadFirst(targets + at, count - at, 0);
    const Vector logit = hn::Sub(hn::Load(kFloats, logits + at), largest);
    const Vector odds = hn::IfThenElseZero(hn::FirstN(kFloats, std::min(count - at, kLanes)), Exp(logit));
    sum = hn::Add(sum, odds);
    mass = hn::Add(mass, target);
    expected = hn::MulAdd(target, logit, expected);
    hn::Store(odds, kFloats, logits + at);
  }
  const Vector scale = Splat(Sum(mass) / Sum(sum));
  for (int at = 0; at < count; at += kLanes) {
    const Vector slope = hn::MulSub(hn::Load(kFloats, logits + at), scale, LoadFirst(targets + at, count - at, 0));
    hn::Store(hn::Mul(slope, Splat(weight)), kFloats, logits + at);
  }
  return Sum(mass) * std::log(Sum(sum)) - Sum(expected);
}

inline float LogisticLoss(float* logits, const float* targets, int count, float weight) {
  float loss = 0;
  for (int at = 0; at < count; ++at) {
    const float logit = std::exchange(logits[at], 0);
    if (std::isnan(targets[at])) continue;
    const float odds = std::exp(-std::abs(logit));  // of the less likely side
    loss += std::max(logit, 0.0F) - logit * targets[at] + std::log1p(odds);
    logits[at] = weight * ((logit > 0 ? 1 : odds) / (1 + odds) - targets[at]);
  }
  return loss;
}

inline float StepLoss(Loss kind, float* outputs, const float* targets, int count, float weight) {
  if (kind == Loss::kCrossEntropy) return CrossEntropyLoss(outputs, targets, count, weight);
  if (kind == Loss::kLogistic) return LogisticLoss(outputs, targets, count, weight);
  const float delta = kind == Loss::kHuber ? kHuberDelta : std::numeric_limits<float>::infinity();
  return HuberLoss(delta, outputs, targets, count, weight);
}

inline float SumOfSquares(const float* numbers, size_t count) {
  Vector sums[4] = {hn::Zero(kFloats), hn::Zero(kFloats), hn::Zero(kFloats), hn::Zero(kFloats)};
  size_t at = 0;
  while (at + 4 * kLanes <= count) {
#pragma GCC unroll 4
    for (Vector& sum : sums) {
      const Vector x = hn::LoadU(kFloats, numbers + at);
      sum = hn::MulAdd(x, x, sum);
      at += kLanes;
    }
  }
  for (; at < count; at += kLanes) {
    const Vector x = LoadFirst(numbers + at, static_cast<int>(count - at), 0);
    sums[0] = hn::MulAdd(x, x, sums[0]);
  }
  return Sum(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

// Updates whole vectors of `d` from `at` on, and returns where it stopped. The arguments are copies, which no store
// can alias.
template <typename Tag>
HWY_INLINE size_t UpdateVectors(Tag d, const UpdateRule rule, const UpdateSpan span, size_t at) {
  const Optimizer& optimizer = rule.optimizer;
  for (; at + hn::Lanes(d) <= span.count; at += hn::Lanes(d)) {
    const auto slope = hn::Mul(hn::LoadU(d, span.gradient + at), hn::Set(d, rule.gradient_scale));
    auto direction = slope;
    if (optimizer.kind == Optimizer::Kind::kAdamW) {
      const auto first = hn::MulAdd(hn::LoadU(d, span.first_moment + at), hn::Set(d, optimizer.beta1),
                                    hn::Mul(slope, hn::Set(d, 1 - optimizer.beta1)));
      const auto second = hn::MulAdd(hn::LoadU(d, span.second_moment + at), hn::Set(d, optimizer.beta2),
                                     hn::Mul(hn::Mul(slope, slope), hn::Set(d, 1 - optimizer.beta2)));
      hn::StoreU(first, d, span.first_moment + at);
      hn::StoreU(second, d, span.second_moment + at);
      direction =
          hn::Div(first, hn::MulAdd(hn::Sqrt(second), hn::Set(d, rule.second_scale), hn::Set(d, optimizer.epsilon)));
    }
    const auto weight = hn::NegMulAdd(direction, hn::Set(d, rule.step_size),
                                      hn::Mul(hn::LoadU(d, span.weights + at), hn::Set(d, rule.retained)));
    hn::StoreU(weight, d, span.weights + at);
    if (span.averaged == nullptr) continue;
    const auto before = hn::LoadU(d, span.averaged + at);
    hn::StoreU(hn::MulAdd(hn::Sub(weight, before), hn::Set(d, rule.averaging), before), d, span.averaged + at);
  }
  return at;
}

inline void Update(const UpdateRule& rule, const UpdateSpan& span) {
  UpdateVectors(hn::CappedTag<float, 1>(), rule, span, UpdateVectors(kFloats, rule, span, 0));
}

}  // namespace tidemill::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
