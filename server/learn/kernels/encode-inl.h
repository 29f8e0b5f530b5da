// Scaling. value_kernels.cc includes this once for each instruction set.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tidemill::HWY_NAMESPACE {

struct Encoder {
  Columns<InputFields>& inputs;
  const InputEncoding& io;
  size_t odd = 0;

  template <typename D>
  HWY_INLINE void operator()(D d, size_t at) {
    using namespace hn;  // NOLINT(google-build-using-namespace)
    using In = InputFields;
    const Rebind<float, D> f;
    const auto zero = Zero(d), value = LoadU(d, io.values + at), last = LoadU(d, inputs[In::kLast] + at);
    const auto mean = LoadU(d, inputs[In::kMean] + at), spread = LoadU(d, inputs[In::kSpread] + at);
    const auto step = LoadU(d, inputs[In::kStep] + at), count = LoadWidened(d, inputs[In::kCount] + at);
    const auto sign = LoadWidened(d, inputs[In::kSign] + at);
    const auto change = value - last, size = Abs(change), distance = value - mean;

    const auto counted = Min(count + Set(d, 1), Set(d, DeviceScale::kMemory)), rate = Set(d, 1) / counted;
    const auto new_mean = mean + rate * distance;
    const auto new_spread = Sqrt(spread * spread + rate * (distance * distance - spread * spread));
    const auto new_step = Sqrt(step * step + rate * (size * size - step * step));

    const bool own = io.mean == nullptr;
    const auto unit = own ? new_step : LoadU(d, io.step + at);
    const auto scaled_level =
        InUnits(d, value - (own ? new_mean : LoadU(d, io.mean + at)), own ? new_spread : LoadU(d, io.spread + at));
    const auto scaled_change = InUnits(d, change, unit);

    const auto new_sign = Or(And(value < zero, sign != Set(d, static_cast<double>(Sign::kSigned))),
                             And(And(value == zero, last == zero), sign == zero));
    const auto odd_level = And(spread > zero, Abs(distance) > Set(d, DeviceScale::kFarSpreads) * spread);
    const auto odd_change = And(And(size > zero, step > zero),
                                Or(size > Set(d, kJumpSteps) * step, size < Set(d, DeviceScale::kTinySteps) * step));
    const auto linear = And(Abs(scaled_level) <= Set(d, kLinearScaled), Abs(scaled_change) <= Set(d, kLinearScaled));
    const auto ordinary =
        AndNot(Or(new_sign, Or(odd_level, odd_change)), And(And(count >= Set(d, 2), IsKnown(change)), linear));

    StoreU(IfThenElse(ordinary, value, last), d, inputs[In::kLast] + at);
    StoreU(IfThenElse(ordinary, new_mean, mean), d, inputs[In::kMean] + at);
    StoreU(IfThenElse(ordinary, new_spread, spread), d, inputs[In::kSpread] + at);
    StoreU(IfThenElse(ordinary, new_step, step), d, inputs[In::kStep] + at);
    StoreU(DemoteTo(f, IfThenElse(ordinary, counted, count)), f, inputs[In::kCount] + at);
    float* const largest = inputs[In::kLargestChange] + at;
    StoreWhere(Narrowed(d, ordinary), Max(DemoteTo(f, size), LoadU(f, largest) * Set(f, kChangeFading)), f, largest);

    StoreU(value, d, io.readings.level + at);
    StoreU(unit, d, io.readings.step + at);
    StoreU(DemoteTo(f, scaled_change), f, io.readings.change + at);
    StoreU(DemoteTo(f, sign), f, io.readings.sign + at);
    StoreU(change, d, io.changes + at);
    StoreInterleaved3(DemoteTo(f, scaled_level), DemoteTo(f, scaled_change), Zero(f), f, io.features + 3 * at);

    if (AllTrue(d, ordinary)) return;
    std::array<uint8_t, 8> bits = {};
    StoreMaskBits(d, ordinary, bits.data());
    for (size_t lane = 0; lane < Lanes(d); ++lane) {
      if ((bits[0] >> lane & 1) == 0) io.odd[odd++] = at + lane;
    }
  }
};

size_t Encode(Columns<InputFields>& inputs, const InputEncoding& encoding) {
  Encoder encoder{inputs, encoding};
  Across<double>(inputs.size(), encoder);
  return encoder.odd;
}

void AllToFixed(const float* scaled, size_t count, int16_t* fixed) {
  Across<float>(count, [&](auto d, size_t at) HWY_ATTR {
    const hn::Rebind<int16_t, decltype(d)> words;
    const auto held = hn::Clamp(hn::LoadU(d, scaled + at), hn::Set(d, -kLargestFixed), hn::Set(d, kLargestFixed));
    const auto whole = hn::ConvertTo(hn::Rebind<int32_t, decltype(d)>(), held * hn::Set(d, kFixedOne));
    hn::StoreU(hn::DemoteTo(words, whole), words, fixed + at);
  });
}

template <typename D>
HWY_INLINE hn::Vec<D> LoadFixed(D d, const int16_t* from) {
  const auto whole = hn::PromoteTo(hn::Rebind<int32_t, D>(), hn::LoadU(hn::Rebind<int16_t, D>(), from));
  return hn::ConvertTo(d, whole) * hn::Set(d, 1 / kFixedOne);
}

void AllFromFixed(const int16_t* fixed, size_t count, float* scaled) {
  Across<float>(count, [&](auto d, size_t at) HWY_ATTR { hn::StoreU(LoadFixed(d, fixed + at), d, scaled + at); });
}

}  // namespace tidemill::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
