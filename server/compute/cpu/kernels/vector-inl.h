// The vector type and its functions. kernels.cc includes this once for each instruction set.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tidemill::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Vector Splat(float number) { return hn::Set(kFloats, number); }

HWY_INLINE float Sum(Vector x) { return hn::GetLane(hn::SumOfLanes(kFloats, x)); }

// Reads no more than `count` numbers; lanes past them hold `filler`.
HWY_INLINE Vector LoadFirst(const float* numbers, int count, float filler) {
  if (count >= kLanes) return hn::LoadU(kFloats, numbers);
  HWY_ALIGN float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = i < count ? numbers[i] : filler;
  return hn::Load(kFloats, lanes);
}

// Limits x to [-bound, bound] and keeps NaN, so that a poisoned state shows in the outputs.
HWY_INLINE Vector Limit(Vector x, float bound) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  // minps and maxps return their second operand if either is NaN.
  return hn::Max(Splat(-bound), hn::Min(Splat(bound), x));
#else
  return hn::IfThenElse(hn::Gt(hn::Abs(x), Splat(bound)), hn::CopySignToAbs(Splat(bound), x), x);
#endif
}

// exp(kScale * x) = power * (1 + rest * slope), for |kScale * x| <= 87. Kept in parts so that callers can fold in what
// they add, and tanh keeps its relative precision near 0.
struct Exponential {
  Vector power;  // of 2
  Vector rest;   // of the exponent to base 2, within 1/2 of 0
  Vector slope;
};

template <int kScale>
HWY_INLINE Exponential Exponentiate(Vector x) {
  // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the lowest bits, here with the exponent's bias.
  const Vector rounder = Splat(0x1.8p23F + 127);
  const Vector to_base2 = Splat(kScale * 1.44269504F);
  const Vector rounded = hn::MulAdd(x, to_base2, rounder);
  const Vector rest = hn::MulAdd(x, to_base2, hn::Sub(rounder, rounded));
  // A minimax fit of (2^rest - 1) / rest, which puts 2^rest within 2e-7 of itself.
  Vector slope = hn::MulAdd(rest, Splat(0.00132647273F), Splat(0.00967151299F));
  slope = hn::MulAdd(rest, slope, Splat(0.0555073358F));
  slope = hn::MulAdd(rest, slope, Splat(0.240222424F));
  slope = hn::MulAdd(rest, slope, Splat(0.693147004F));
  const hn::RebindToUnsigned<Floats> bits;
  return {hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(bits, rounded))), rest, slope};
}

HWY_INLINE Vector Exp(Vector x) {
  const Exponential e = Exponentiate<1>(Limit(x, 87));
  return hn::Mul(e.power, hn::MulAdd(e.rest, e.slope, Splat(1)));
}

HWY_INLINE Vector Sigmoid(Vector x) {
  const Exponential e = Exponentiate<-1>(Limit(x, 40));
  return hn::Div(Splat(1), hn::MulAdd(e.power, hn::MulAdd(e.rest, e.slope, Splat(1)), Splat(1)));
}

HWY_INLINE Vector Tanh(Vector x) {
  const Exponential e = Exponentiate<2>(Limit(x, 40));
  const Vector less_one = hn::MulAdd(hn::Mul(e.power, e.rest), e.slope, hn::Sub(e.power, Splat(1)));
  return hn::Div(less_one, hn::Add(less_one, Splat(2)));
}

}  // namespace tidemill::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
