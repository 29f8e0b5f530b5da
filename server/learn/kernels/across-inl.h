// Runs a kernel over a list of any length. value_kernels.cc includes this once for each instruction set.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tidemill::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Calls `kernel(tag, at)` for the widest vectors of T that fit, and then for narrower ones, so that no list needs
// padding.
template <typename T, size_t kMost = HWY_LANES(T), typename Kernel>
HWY_INLINE void Across(size_t count, Kernel&& kernel, size_t at = 0) {
  for (; at + kMost <= count; at += kMost) kernel(hn::CappedTag<T, kMost>(), at);
  if constexpr (kMost > 1) {
    if (at < count) Across<T, kMost / 2>(count, kernel, at);
  }
}

template <typename D>
HWY_INLINE hn::Vec<D> LoadWidened(D d, const float* from) {
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<float, D>(), from));
}

template <typename V>
HWY_INLINE auto IsKnown(V value) {
  return hn::Eq(value, value);
}

// Leaves the other lanes as they are.
template <typename D>
HWY_INLINE void StoreWhere(hn::Mask<D> mask, hn::Vec<D> value, D d, hn::TFromD<D>* to) {
  hn::StoreU(hn::IfThenElse(mask, value, hn::LoadU(d, to)), d, to);
}

// The same lanes, for floats.
template <typename D>
HWY_INLINE auto Narrowed(D d, hn::Mask<D> mask) {
  const hn::Rebind<float, D> f;
  return hn::Gt(hn::DemoteTo(f, hn::IfThenElseZero(mask, hn::Set(d, 1))), hn::Zero(f));
}

// 0 where the unit is.
template <typename D>
HWY_INLINE hn::Vec<D> InUnits(D d, hn::Vec<D> value, hn::Vec<D> unit) {
  return hn::IfThenElseZero(hn::Gt(unit, hn::Zero(d)), hn::Div(value, unit));
}

}  // namespace tidemill::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
