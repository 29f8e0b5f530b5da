#include "learn/tasks/forecast/settler.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tidemill {
namespace {

constexpr float kLargestError = 30;  // in steps
// In samples.
constexpr float kDeviceMemory = 1000, kDeviceSkillMemory = 500;
// In horizons, for those that are longer.
constexpr float kSeasonalHorizons = 60, kSkillHorizons = 7;

constexpr float kReachRate = 0.01F, kWideningRate = 0.02F, kLargestWidening = 30;

double Square(double x) { return x * x; }
template <typename Real>
Real Capped(Real steps) {
  return std::min<Real>(std::max<Real>(steps, -kLargestError), kLargestError);
}

float Pinball(float actual, const Knots& knots, int knot) {
  const float above = actual - knots[knot];
  return std::max(kKnotLevels[knot] * above, (kKnotLevels[knot] - 1) * above);
}

void PlaceAmongKnots(const OpenStep& open, float actual, Calibration::Outcome& outcome) {
  const float tie = outcome.resting ? 1e-5F * (1 + std::abs(actual)) : 0;
  for (int knot = 0; knot < kKnots; ++knot) {
    outcome.above |= (actual > open.knots[knot] + tie ? 1 : 0) << knot;
    outcome.below |= (actual < open.knots[knot] - tie ? 1 : 0) << knot;
  }
  const float spread = outcome.spread = open.knots[kHighKnot] - open.knots[kLowKnot];
  if (open.seasonal() && spread > 0)
    outcome.shift = std::clamp((open.value - open.parts[kSeasonsPart]) / spread, -1.0F, 1.0F);
}

}  // namespace

Settler::Settler(const LearnerOptions& options)
    : horizon_(options.schema.horizon),
      loss_(BackendOptionsFor(options).network.loss),
      miss_rate_(static_cast<float>(1 - options.coverage)),
      per_half_width_(-1 / std::log(miss_rate_)),
      per_step_(1 / static_cast<float>(horizon_)),
      ranges_(TargetRange::Of(options)) {
  for (size_t step = 1; step <= horizon_; ++step) roots_.push_back(std::sqrt(static_cast<float>(step)));
}

void Settler::Settle(const ForecastBasis& basis, uint64_t turn, DeviceForecasts& device, Result& result,
                     ForecastReport& report) const {
  report.turns = static_cast<float>(turn - std::exchange(device.turn, turn));
  report.steps.clear();
  DeviceForecasts::Further* const further = device.further.get();
  report.loss = result.loss = SettleFirstSteps(basis, further == nullptr || !further->holds_first, device, report);
  if (further != nullptr) {
    std::vector<OpenStep>& open = further->open;
    if (!basis.Advance(further->clock)) open.clear();
    while (!open.empty() && further->clock.Reached(open.front().due)) {
      const OpenStep& first = open.front();
      if (!further->clock.Missed(first.due))
        Score(first, first.size, /*has_knots=*/true, basis.targets[first.target], device, report);
      std::ranges::pop_heap(open, DueLater());
      open.pop_back();
    }
  }

  const float kept = 1 - 1 / std::max(kDeviceSkillMemory, kSkillHorizons * static_cast<float>(horizon_));
  for (float& sum : device.errors.values) sum = sum > 1e-20F ? kept * sum : 0;
}

double Settler::SettleFirstSteps(const ForecastBasis& basis, bool scored, DeviceForecasts& device,
                                 ForecastReport& report) const {
  report.errors.assign(ranges_.size(), kMissing);
  report.actuals.resize(ranges_.size());
  double loss = 0, count = 0;
  OpenStep open{.weight = scored ? basis.FirstStepWeight(device.samples) : 0,
                .given = device.further == nullptr || device.further->given};
  for (size_t target = 0; target < ranges_.size(); ++target) {
    const ForecastBasis::Target& now = basis.targets[target];
    const TargetRange& range = ranges_[target];
    DeviceForecasts::Target& own = device.targets[target];
    report.actuals[target] = range.turn > 0 && !std::isnan(now.actual) ? now.from : now.actual;
    const double error = range.Distance(own.from + own.value * own.size, now.actual);
    if (std::isnan(error)) continue;
    report.errors[target] = error;
    count += 1;
    const double per_unit = own.size > 0 ? 1 / own.size : 0, scaled_error = Capped(error * per_unit);
    loss += LossOf(loss_, scaled_error);
    if (own.size > 0) own.interval.AddError(static_cast<float>(scaled_error));
    own.trend.Add(std::abs(scaled_error) * own.size, basis.spacing);
    if (open.weight == 0) continue;

    open.from = own.from;
    open.target = target;
    for (size_t part = 0; part < kRecentParts; ++part) open.parts[PartOfRecent(part)] = own.parts[part];
    open.value = open.knots[kMedianKnot] = own.value;
    open.lower = own.value - own.half_width;
    open.upper = own.value + own.half_width;
    for (const int knot : {kLowKnot, kHighKnot})
      open.knots[knot] = own.value + kLaplaceKnots[knot] * per_half_width_ * own.half_width;
    open.baselines.fill(static_cast<float>(range.Distance(own.from, own.last) * per_unit));
    Score(open, own.size, /*has_knots=*/false, now, device, report);
  }
  return count > 0 ? loss / count : kMissing;
}

void Settler::Score(const OpenStep& open, double size, bool has_knots, const ForecastBasis::Target& now,
                    DeviceForecasts& device, ForecastReport& report) const {
  const TargetRange range = ranges_[open.target].With(now.sign);
  const float root = roots_[open.step];
  const double unit = size * root, error = range.Distance(open.from + open.value * unit, now.actual);
  if (std::isnan(error)) return;
  const double change = open.value * unit + error, last_error = range.Distance(open.baselines[0] * unit, change);
  ForecastReport::Step& settled =
      report.steps.emplace_back(open.target, open.step, open.weight, open.seasonal(), has_knots, open.given);
  Scoreboard::Errors& errors = settled.errors;
  errors.count = 1;
  errors.ours = Square(error);
  errors.baseline = Square(last_error);
  if (!(unit > 0)) return;

  const double per_unit = 1 / unit;
  const auto actual = static_cast<float>(std::clamp(change * per_unit, -1e30, 1e30));
  errors.scaled = Square(Capped(error * per_unit));
  errors.scaled_baseline = Square(Capped(last_error * per_unit));
  for (size_t part = 0; part < kParts; ++part) errors.scaled_parts[part] = Square(Capped(actual - open.parts[part]));

  Calibration::Outcome& outcome = settled.outcome;
  outcome.resting = now.actual == range.min || now.actual == range.max;
  const float tie = outcome.resting ? 1e-5F * (1 + std::abs(actual)) : 0;
  outcome.over = actual > open.upper + tie;
  outcome.under = actual < open.lower - tie;
  if (has_knots) PlaceAmongKnots(open, actual, outcome);
  errors.intervals = 1;
  errors.covered = outcome.over || outcome.under ? 0 : 1;

  Learn(open, actual, device, settled);
  if (!open.given) return;
  settled.first_day = std::isnan(open.baselines.back());
  settled.size = size;
  auto& absolute = settled.absolute.values;
  const float median = Pinball(actual, open.knots, kMedianKnot);
  absolute[AbsoluteErrors::kMedian] = 2 * median;
  absolute[AbsoluteErrors::kQuantileLoss] =
      2 * (Pinball(actual, open.knots, kLowKnot) + median + Pinball(actual, open.knots, kHighKnot)) / 3;
  for (size_t i = 0; i < open.baselines.size(); ++i)
    absolute[AbsoluteErrors::kFirstBaseline + i] = std::abs(actual - open.baselines[settled.first_day ? 0 : i]);
  for (size_t i = 0; i < absolute.size(); ++i) {
    settled.capped.values[i] = root * std::min(absolute[i], kLargestError);
    absolute[i] *= root;
    device.errors.values[i] += open.weight * settled.capped.values[i];
  }
}

void Settler::Learn(const OpenStep& open, float actual, DeviceForecasts& device, ForecastReport::Step& settled) const {
  const bool covered = settled.errors.covered > 0;
  const float share = open.weight * per_step_, outcomes = OutcomesOfAForecast(horizon_);
  DeviceForecasts::Target& own = device.targets[open.target];
  ForecastReport::Evidence& plain = settled.plain;
  for (size_t part = 0; part < kRecentParts; ++part) plain.corrections[part] = open.parts[PartOfRecent(part)];
  plain.actual = Capped(actual);
  plain.weight = share * outcomes;
  own.evidence.Add(plain.corrections, plain.actual, plain.weight, kDeviceMemory * outcomes);
  if (!open.seasonal()) {
    if (!settled.outcome.resting) own.interval.Adapt(covered, miss_rate_, share);
    return;
  }

  const size_t number = WideBands::Of(open.step);
  DeviceForecasts::Band& band = device.further->bands[open.target * WideBands::Count(horizon_) + number];
  ForecastReport::Evidence& seasonal = settled.with_seasons;
  const float base = open.parts[kSeasonsPart];
  // In units of the forecast's own spread, or else the large errors of a device's first days would count for months.
  band.reach += kReachRate * (open.reach - band.reach);
  const float per_reach = 4 / (open.reach + band.reach);
  for (size_t part = 0; part < kRecentParts; ++part)
    seasonal.corrections[part] = per_reach * std::clamp(plain.corrections[part] - base, -open.reach, open.reach);
  seasonal.actual = Capped(per_reach * (actual - base));
  seasonal.weight = open.weight / WideBands::Size(number, horizon_);
  band.evidence.Add(seasonal.corrections, seasonal.actual, seasonal.weight,
                    std::max(kDeviceMemory, kSeasonalHorizons * static_cast<float>(horizon_)));
  if (settled.outcome.resting) return;
  // Errors that many steps ahead come in runs of about as many.
  const float rate = std::min(kWideningRate * seasonal.weight / roots_[open.step], 0.1F);
  band.widening = std::clamp(band.widening * (1 + rate * ((covered ? 0.0F : 1.0F) - miss_rate_)), 1 / kLargestWidening,
                             kLargestWidening);
}

}  // namespace tidemill
