// The blend and the interval of one step ahead. value_kernels.cc includes this once for each instruction set.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tidemill::HWY_NAMESPACE {

struct FirstStepSettler {
  using At = FirstStepFields;

  Columns<At>& targets;
  const FirstStepSettling& io;
  double loss = 0;
  size_t count = 0;

  // As ErrorTrend::Add.
  template <typename F>
  HWY_INLINE void AddToTrend(F f, size_t at, hn::Mask<F> known, hn::Vec<F> size) const {
    using namespace hn;  // NOLINT(google-build-using-namespace)
    const auto counted = Min(LoadU(f, targets[At::kTrendCount] + at) + Set(f, 1), Set(f, io.longest_trend));
    const auto recent = Max(Min(counted, Set(f, ErrorTrend::kFewest)),
                            Min(counted * Set(f, 0.25F), Set(f, ErrorTrend::kRecentShare * io.longest_trend)));
    StoreWhere(known, counted, f, targets[At::kTrendCount] + at);
    for (const At::Float field : {At::kTrendRecent, At::kTrendUsual}) {
      const auto was = LoadU(f, targets[field] + at);
      const auto mean = was + (size - was) / (field == At::kTrendRecent ? recent : counted);
      StoreWhere(known, IfThenZeroElse(mean < Set(f, ErrorTrend::kLeastMean), mean), f, targets[field] + at);
    }
  }

  template <typename D>
  HWY_INLINE void operator()(D d, size_t at) {
    using namespace hn;  // NOLINT(google-build-using-namespace)
    const Rebind<float, D> f;
    const auto error = LoadU(d, io.errors + at), unit = LoadU(d, targets[At::kSize] + at);
    const auto known = IsKnown(error);
    const auto size = Min(InUnits(d, IfThenElseZero(known, Abs(error)), unit), Set(d, kLargestError));
    const auto held = Min(size, Set(d, io.huber_delta));
    loss += GetLane(SumOfLanes(d, held * (size - held * Set(d, 0.5))));
    count += CountTrue(d, known);

    float* const usual = targets[At::kUsualError] + at;
    const auto was = LoadU(f, usual);
    StoreWhere(Narrowed(d, And(known, unit > Zero(d))), was + Set(f, kUsualErrorRate) * (DemoteTo(f, size) - was), f,
               usual);
    AddToTrend(f, at, Narrowed(d, known), DemoteTo(f, Min(size * unit, Set(d, ErrorTrend::kLargestError))));
  }
};

double Settle(Columns<FirstStepFields>& targets, const FirstStepSettling& settling) {
  FirstStepSettler settler{targets, settling};
  Across<double>(targets.size(), settler);
  return settler.count > 0 ? settler.loss / static_cast<double>(settler.count) : NAN;
}

struct FirstStepGiver {
  using At = FirstStepFields;

  Columns<At>& targets;
  const FirstStepGiving& io;

  template <typename D>
  HWY_INLINE void operator()(D d, size_t at) const {
    using namespace hn;  // NOLINT(google-build-using-namespace)
    const Rebind<float, D> f;
    const auto actual = LoadU(d, io.actuals + at);
    const auto from = LoadU(d, io.readings.level + at), unit = LoadU(d, io.readings.step + at);
    StoreWhere(IsKnown(actual), actual, d, targets[At::kLast] + at);
    StoreU(from, d, targets[At::kFrom] + at);
    StoreU(unit, d, targets[At::kSize] + at);

    auto value = Zero(f);
    for (size_t part = 0; part < kRecentParts; ++part) {
      const auto correction = LoadU(f, io.corrections[part] + at);
      StoreU(correction, f, targets(At::kCorrections, part) + at);
      value = value + LoadU(f, targets(At::kWeights, part) + at) * correction;
    }
    const auto half_width = (LoadU(f, targets[At::kUsualError] + at) + Set(f, kLeastError)) *
                            LoadU(f, targets[At::kFactor] + at) * LoadU(f, io.fleet_factors + at);

    const auto rests = LoadWidened(d, io.readings.sign + at) == Set(d, static_cast<double>(Sign::kRestsAtZero));
    const auto min = IfThenElse(rests, LoadU(d, io.resting_min + at), LoadU(d, io.min + at));
    const auto max = LoadU(d, io.max + at), far = Set(d, 1e30);
    const auto has_unit = And(unit > Zero(d), IsKnown(from));
    const auto least = DemoteTo(f, IfThenElse(has_unit, Clamp((min - from) / unit, Neg(far), far), Neg(far)));
    const auto most = DemoteTo(f, IfThenElse(has_unit, Clamp((max - from) / unit, Neg(far), far), far));
    value = Clamp(value, least, most);
    const auto lower = Clamp(value - half_width, least, most), upper = Clamp(value + half_width, least, most);
    StoreU(value, f, targets[At::kValue] + at);
    StoreU(upper - value, f, targets[At::kHalfWidth] + at);

    const auto unpack = [&](Vec<decltype(f)> scaled, double* to) HWY_ATTR {
      const auto change = PromoteTo(d, scaled) * unit, plain = from + change, slack = Set(d, kBoundSlack) * Abs(change);
      StoreU(IfThenElse(plain - slack <= min, min, IfThenElse(plain + slack >= max, max, plain)), d, to + at);
    };
    unpack(value, io.values);
    unpack(lower, io.lower);
    unpack(upper, io.upper);
  }
};

void Give(Columns<FirstStepFields>& targets, const FirstStepGiving& giving) {
  Across<double>(targets.size(), FirstStepGiver{targets, giving});
}

}  // namespace tidemill::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
