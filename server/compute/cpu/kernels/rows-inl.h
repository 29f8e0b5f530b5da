// Work on single rows for sequence networks. kernels.cc includes this once for each instruction set, after
// vector-inl.h.

#include <hwy/highway.h>

#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace tidemill::cpu::HWY_NAMESPACE {

inline float Dot(const float* a, const float* b, size_t count) {
  Vector sums = hn::Zero(kFloats);
  size_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    sums = hn::MulAdd(hn::LoadU(kFloats, a + at), hn::LoadU(kFloats, b + at), sums);
  }
  float sum = Sum(sums);
  for (; at < count; ++at) sum += a[at] * b[at];
  return sum;
}

inline void AddScaled(const float* HWY_RESTRICT from, float scale, size_t count, float* HWY_RESTRICT to) {
  size_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    hn::StoreU(hn::MulAdd(hn::LoadU(kFloats, from + at), Splat(scale), hn::LoadU(kFloats, to + at)), kFloats, to + at);
  }
  for (; at < count; ++at) to[at] += from[at] * scale;
}

inline void KeepLargest(const float* HWY_RESTRICT h, int step, size_t count, float* HWY_RESTRICT largest,
                        float* HWY_RESTRICT steps) {
  const Vector now = Splat(static_cast<float>(step));
  for (size_t at = 0; at < count; at += kLanes) {
    const Vector value = hn::Load(kFloats, h + at);
    const Vector kept = hn::Load(kFloats, largest + at);
    const Vector then = hn::Load(kFloats, steps + at);
    const auto wins =
        hn::Or(hn::Or(hn::Gt(value, kept), hn::IsNaN(value)), hn::And(hn::Eq(value, kept), hn::Lt(now, then)));
    hn::Store(hn::IfThenElse(wins, value, kept), kFloats, largest + at);
    hn::Store(hn::IfThenElse(wins, now, then), kFloats, steps + at);
  }
}

inline void AddWhereLargest(const float* HWY_RESTRICT slopes, const float* HWY_RESTRICT steps, int step, size_t count,
                            float* HWY_RESTRICT dh) {
  const Vector now = Splat(static_cast<float>(step));
  for (size_t at = 0; at < count; at += kLanes) {
    const Vector slope = hn::IfThenElseZero(hn::Eq(hn::Load(kFloats, steps + at), now), hn::Load(kFloats, slopes + at));
    hn::Store(hn::Add(hn::Load(kFloats, dh + at), slope), kFloats, dh + at);
  }
}

}  // namespace tidemill::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
