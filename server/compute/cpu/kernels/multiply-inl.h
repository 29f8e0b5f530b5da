// Matrix products. kernels.cc includes this once for each instruction set, after vector-inl.h.

#include <hwy/highway.h>

#include "compute/cpu/kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tidemill::cpu::HWY_NAMESPACE {

// The sums of a tile stay in registers, beside one broadcast for each row and one vector of b.
#if HWY_TARGET == HWY_AVX3
constexpr int kTileRows = 6;
#elif HWY_TARGET == HWY_NEON
constexpr int kTileRows = 4;  // GCC loads ahead on Arm, and spills with more
#elif HWY_TARGET == HWY_AVX2
constexpr int kTileRows = 3;
#else
constexpr int kTileRows = 2;  // with no fused multiply-add, a product needs a register too
#endif

// Hides where a pointer came from. Otherwise GCC works out every address of a tile before the loop, and spills them.
HWY_INLINE float* Opaque(float* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

// What a product's factors are.
struct OfFloats {
  static HWY_INLINE Vector MulAdd(Vector a, Vector b, Vector sum) { return hn::MulAdd(a, b, sum); }
};

template <typename Factors, int kRows, int kVectors>
HWY_INLINE void MultiplyTile(const Product& product, const float* a, const float* b, float* c) {
  const size_t a_row_stride = product.a_row_stride;
  const size_t a_depth_stride = product.a_depth_stride;
  const size_t b_stride = product.b_stride;
  const size_t c_stride = product.c_stride;
  Vector sums[kRows][kVectors];
  if (product.accumulate) {
    float* in = c;
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row, in += c_stride) {
      in = Opaque(in);
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) sums[row][vector] = hn::Load(kFloats, in + vector * kLanes);
    }
  } else {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(kFloats);
  }
  // Unrolled by hand or further, GCC copies sums between registers or gains nothing.
#pragma GCC unroll 2
  for (int rest = product.depth; rest > 0; --rest, a += a_depth_stride, b += b_stride) {
    Vector left[kRows];
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) left[row] = hn::Set(kFloats, a[row * a_row_stride]);
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) {
      const Vector right = hn::Load(kFloats, b + vector * kLanes);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) sums[row][vector] = Factors::MulAdd(left[row], right, sums[row][vector]);
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row, c += c_stride) {
    c = Opaque(c);
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) hn::Store(sums[row][vector], kFloats, c + vector * kLanes);
  }
}

// Covers the rows from `row` on with tiles of kRows and lower. A low tile has too few sums to hide the latency of a
// multiply-add, so the last two tiles share what is left.
template <typename Factors, int kRows, int kVectors>
HWY_NOINLINE void MultiplyRows(const Product& product, int row, int column) {
  const float* a = product.a + row * product.a_row_stride;
  float* c = product.c + row * product.c_stride + column;
  int rest = product.rows - row;
  // NOLINTNEXTLINE(misc-redundant-expression): it is so only where kRows is 1.
  for (; rest == kRows || rest >= 2 * kRows - 1; rest -= kRows) {
    MultiplyTile<Factors, kRows, kVectors>(product, a, product.b + column, c);
    a += kRows * product.a_row_stride;
    c += kRows * product.c_stride;
  }
  if constexpr (kRows > 1) {
    if (rest > 0) MultiplyRows<Factors, kRows - 1, kVectors>(product, product.rows - rest, column);
  }
}

template <typename Factors>
void Multiply(const Product& product) {
  const int vectors = product.columns / kLanes;
  if (vectors == kPanelVectors) return MultiplyRows<Factors, kTileRows, kPanelVectors>(product, 0, 0);
  if (vectors >= 2) MultiplyRows<Factors, 4, 2>(product, 0, 0);
  if (vectors % 2 == 1) MultiplyRows<Factors, 8, 1>(product, 0, product.columns - kLanes);
}

inline void Transpose(const float* HWY_RESTRICT from, size_t from_stride, int rows, int columns, float* HWY_RESTRICT to,
                      size_t to_stride) {
  int row = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<float> four;
  for (; row + 4 <= rows; row += 4) {
    for (int column = 0; column < columns; column += 4) {
      const float* const in = from + row * from_stride + column;
      float* const out = to + column * to_stride + row;
      const auto row0 = hn::LoadU(four, in);
      const auto row1 = hn::LoadU(four, in + from_stride);
      const auto row2 = hn::LoadU(four, in + 2 * from_stride);
      const auto row3 = hn::LoadU(four, in + 3 * from_stride);
      const auto low02 = hn::InterleaveLower(four, row0, row2);
      const auto low13 = hn::InterleaveLower(four, row1, row3);
      const auto high02 = hn::InterleaveUpper(four, row0, row2);
      const auto high13 = hn::InterleaveUpper(four, row1, row3);
      hn::StoreU(hn::InterleaveLower(four, low02, low13), four, out);
      hn::StoreU(hn::InterleaveUpper(four, low02, low13), four, out + to_stride);
      hn::StoreU(hn::InterleaveLower(four, high02, high13), four, out + 2 * to_stride);
      hn::StoreU(hn::InterleaveUpper(four, high02, high13), four, out + 3 * to_stride);
    }
  }
#endif
  for (; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) to[column * to_stride + row] = from[row * from_stride + column];
  }
}

inline double MultiplyAdds(int rounds) {
  constexpr int kChains = kTileRows * kPanelVectors;
  // Volatile, so that the compiler can neither work the chains out nor drop them.
  volatile float opaque = 0.5F;
  const Vector half = hn::Set(kFloats, opaque);
  Vector chains[kChains];
#pragma GCC unroll 32
  for (Vector& chain : chains) chain = hn::Set(kFloats, opaque);
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
    for (Vector& chain : chains) chain = hn::MulAdd(chain, half, half);
  }
#pragma GCC unroll 32
  for (const Vector& chain : chains) opaque = hn::GetLane(chain);
  return 2.0 * kLanes * kChains * rounds;
}

}  // namespace tidemill::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
