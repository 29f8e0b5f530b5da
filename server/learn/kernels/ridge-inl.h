// The ridge regression. value_kernels.cc includes this once for each instruction set.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tidemill::HWY_NAMESPACE {

constexpr size_t kFloatLanes = HWY_LANES(float), kVectorsOfAPast = kRidgeLags / kFloatLanes;

void RidgePredict(const int16_t* past, const float* weights, size_t steps, float* forecast) {
  const hn::ScalableTag<float> d;
  for (size_t step = 0; step < steps; ++step, weights += kRidgeLags) {
    auto sum = hn::Zero(d);
    HWY_UNROLL(6)
    for (size_t lag = 0; lag < kRidgeLags; lag += kFloatLanes)
      sum = hn::MulAdd(LoadFixed(d, past + lag), hn::LoadU(d, weights + lag), sum);
    forecast[step] = hn::GetLane(hn::SumOfLanes(d, sum));
  }
}

void RidgeAdd(const float* pasts, const float* factors, size_t stride, double kept, double* sums) {
  const hn::ScalableTag<float> d;
  std::array<hn::Vec<decltype(d)>, kVectorsOfAPast> added;
  added.fill(hn::Zero(d));
  for (size_t example = 0; example < kRidgeExamples; ++example, pasts += kRidgeLags) {
    const auto factor = hn::Set(d, factors[example * stride]);
    HWY_UNROLL(12)
    for (size_t i = 0; i < kVectorsOfAPast; ++i)
      added[i] = hn::MulAdd(factor, hn::LoadU(d, pasts + i * kFloatLanes), added[i]);
  }
  std::array<float, kRidgeLags> plain;
  for (size_t i = 0; i < kVectorsOfAPast; ++i) hn::StoreU(added[i], d, &plain[i * kFloatLanes]);
  Across<double>(kRidgeLags, [&](auto wide, size_t at) HWY_ATTR {
    hn::StoreU(hn::Set(wide, kept) * hn::LoadU(wide, sums + at) + LoadWidened(wide, &plain[at]), wide, sums + at);
  });
}

}  // namespace tidemill::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
