// Anomaly scores. value_kernels.cc includes this once for each instruction set.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tidemill::HWY_NAMESPACE {

struct Follower {
  using In = EnvelopeFields;
  static constexpr std::array<float, In::kViews> kRates = {1, 1 / 4.0F, 1 / 16.0F, 1 / 64.0F,
                                                           1, 1,        1 / 16.0F, 1 / 64.0F};

  Columns<In>& inputs;
  const double *values, *errors;
  float* excess;

  // Draws garbage in, once the view's envelope means something.
  template <typename F>
  HWY_INLINE hn::Vec<F> Near(F f, size_t at, In::View view, hn::Mask<F> warm, hn::Vec<F> seen) const {
    const auto high = hn::LoadU(f, inputs(In::kHigh, view) + at), low = hn::LoadU(f, inputs(In::kLow, view) + at);
    const auto reach = hn::Set(f, In::kFarthest) * (high - low);
    return hn::IfThenElse(hn::And(warm, reach > hn::Zero(f)), hn::Clamp(seen, low - reach, high + reach), seen);
  }

  template <typename D>
  HWY_INLINE void operator()(D d, size_t at) const {
    using namespace hn;  // NOLINT(google-build-using-namespace)
    const Rebind<float, D> f;
    const auto value = LoadU(d, values + at);
    const auto before = LoadU(f, inputs[In::kCount] + at), one = Set(f, 1), count = before + one;
    const auto origin =
        IfThenElse(And(IsKnown(value), PromoteTo(d, before) == Zero(d)), value, LoadU(d, inputs[In::kOrigin] + at));
    StoreU(origin, d, inputs[In::kOrigin] + at);

    const auto present = Narrowed(d, IsKnown(value)), warm = before >= Set(f, In::kWarmUp);
    const auto level = Near(f, at, In::kLevel, warm, DemoteTo(f, value - origin));
    const auto error = DemoteTo(f, LoadU(d, errors + at)), moved = level - LoadU(f, inputs(In::kView, In::kLevel) + at);
    const auto size = Near(f, at, In::kError, warm, Abs(IfThenElse(IsKnown(error), error, moved)));
    const auto swing = level - LoadU(f, inputs(In::kView, In::kSlowLevel) + at), least_rate = one / count;
    StoreU(IfThenElse(present, count, before), f, inputs[In::kCount] + at);

    auto worst = Set(f, -INFINITY);
    HWY_UNROLL(8)
    for (size_t i = 0; i < In::kViews; ++i) {
      const auto seen = i < In::kSwing ? level : i == In::kSwing ? swing : size;
      const auto was = LoadU(f, inputs(In::kView, i) + at);
      const auto view = IfThenElse(present, was + Max(least_rate, Set(f, kRates[i])) * (seen - was), was);
      StoreU(view, f, inputs(In::kView, i) + at);
      StoreU(Max(LoadU(f, inputs(In::kNewHigh, i) + at), view), f, inputs(In::kNewHigh, i) + at);
      StoreU(Min(LoadU(f, inputs(In::kNewLow, i) + at), view), f, inputs(In::kNewLow, i) + at);
      // As Envelopes::Outside.
      const auto high = LoadU(f, inputs(In::kHigh, i) + at), low = LoadU(f, inputs(In::kLow, i) + at);
      const auto beyond = i < In::kError ? Max(view - high, low - view) : view - high;
      worst = Max(worst, (beyond + Set(f, In::kInside * In::kTiny)) / (high - low + Set(f, In::kTiny)));
    }
    const auto trust = Sqrt(Min(count / Set(f, In::kTrustedAfter), one)), inside = Set(f, In::kInside);
    StoreU(IfThenElse(And(present, warm), Clamp(Min(worst, worst * trust), inside, Set(f, In::kFarthest)), inside), f,
           excess + at);
  }
};

void Follow(Columns<EnvelopeFields>& inputs, const double* values, const double* errors, float* excess) {
  Across<double>(inputs.size(), Follower{inputs, values, errors, excess});
}

}  // namespace tidemill::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
