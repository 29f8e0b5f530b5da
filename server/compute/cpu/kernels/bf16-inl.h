// Products of bf16 numbers, with AVX512-BF16. kernels.cc includes this once for each instruction set, after
// multiply-inl.h. Highway 1.0.3 has no target with those two instructions, so they are written in assembly.

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace tidemill::cpu::HWY_NAMESPACE {

struct OfPairs {
  static HWY_INLINE Vector MulAdd(Vector a, Vector b, Vector sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

// The 32 numbers in their order, as bf16.
HWY_INLINE __m512i RoundToBf16(Vector first, Vector second) {
  __m512i rounded;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(first.raw), "v"(second.raw));
  return rounded;
}

HWY_INLINE auto FirstLanes(int count) { return hn::FirstN(kFloats, std::clamp(count, 0, kLanes)); }

// Other lanes hold 0, and their memory is not touched.
HWY_INLINE Vector LoadWhere(hn::Mask<Floats> lanes, const float* from) {
  return {_mm512_maskz_loadu_ps(lanes.raw, from)};
}

inline void PairRows(const float* from, size_t from_stride, int rows, int columns, float* to, size_t to_stride) {
  const hn::RebindToUnsigned<Floats> words;
  // Lane i takes numbers i and i + 16.
  const auto lanes = hn::Iota(words, 0);
  const auto order = hn::Or(lanes, hn::ShiftLeft<16>(hn::Add(lanes, hn::Set(words, kLanes))));
  const int whole = columns / kLanes * kLanes;
  for (int row = 0; row < rows; row += 2, from += 2 * from_stride, to += to_stride) {
    const auto pair = [&](int column, int count) HWY_ATTR {
      const Vector first = LoadWhere(FirstLanes(count), from + column);
      const Vector second = LoadWhere(FirstLanes(row + 1 < rows ? count : 0), from + from_stride + column);
      _mm512_store_si512(to + column, _mm512_permutexvar_epi16(order.raw, RoundToBf16(first, second)));
    };
    for (int column = 0; column < whole; column += kLanes) pair(column, kLanes);
    if (whole < columns) pair(whole, columns - whole);
  }
}

inline void PairColumns(const float* from, size_t from_stride, int rows, int columns, float* to, size_t to_stride) {
  const int rest = columns % (2 * kLanes), whole = columns - rest;
  const auto first = FirstLanes(rest), second = FirstLanes(rest - kLanes), pairs = FirstLanes((rest + 1) / 2);
  for (int row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    for (int column = 0; column < whole; column += 2 * kLanes) {
      _mm512_storeu_si512(to + column / 2,
                          RoundToBf16(hn::LoadU(kFloats, from + column), hn::LoadU(kFloats, from + column + kLanes)));
    }
    if (rest == 0) continue;
    _mm512_mask_storeu_epi32(to + whole / 2, pairs.raw,
                             RoundToBf16(LoadWhere(first, from + whole), LoadWhere(second, from + whole + kLanes)));
  }
}

}  // namespace tidemill::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
