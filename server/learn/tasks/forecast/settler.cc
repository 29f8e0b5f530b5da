#include "learn/tasks/forecast/settler.h"

#include <algorithm>
#include <cmath>

#include "learn/tasks/forecast/first_step_rules.h"

namespace tidemill {
namespace {

using First = FirstStepFields;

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
      huber_delta_(BackendOptionsFor(options).network.loss == Loss::kHuber ? kHuberDelta : INFINITY),
      miss_rate_(static_cast<float>(1 - options.coverage)),
      per_half_width_(-1 / std::log(miss_rate_)),
      per_step_(1 / static_cast<float>(horizon_)),
      ranges_(TargetRange::Of(options)) {
  for (size_t step = 1; step <= horizon_; ++step) roots_.push_back(std::sqrt(static_cast<float>(step)));
}

double Settler::Settle(const ForecastBasis& basis, DeviceForecasts& device, std::span<double> errors,
                       ForecastReport& report) const {
  const double *const from = device.first[First::kFrom], *const size = device.first[First::kSize];
  const float* const value = device.first[First::kValue];
  for (size_t target = 0; target < ranges_.size(); ++target)
    errors[target] =
        ranges_[target].Distance(from[target] + value[target] * size[target], basis.targets.actuals[target]);
  const double loss = kernels_.settle(device.first, {errors.data(), huber_delta_, ErrorTrend::Longest(basis.spacing)});

  DeviceForecasts::Further* const further = device.further.get();
  if (const float weight = basis.FirstStepWeight(device.samples);
      weight > 0 && (further == nullptr || !further->holds_first))
    ScoreFirstSteps(basis, weight, device, report);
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
  return loss;
}

void Settler::ScoreFirstSteps(const ForecastBasis& basis, float weight, DeviceForecasts& device,
                              ForecastReport& report) const {
  const Columns<First>& first = device.first;
  OpenStep open{.weight = weight, .given = device.further == nullptr || device.further->given};
  for (size_t target = 0; target < ranges_.size(); ++target) {
    const double size = first[First::kSize][target], per_unit = size > 0 ? 1 / size : 0;
    const float half_width = first[First::kHalfWidth][target];
    open.from = first[First::kFrom][target];
    open.target = target;
    for (size_t part = 0; part < kRecentParts; ++part)
      open.parts[PartOfRecent(part)] = first(First::kCorrections, part)[target];
    open.value = open.knots[kMedianKnot] = first[First::kValue][target];
    open.lower = open.value - half_width;
    open.upper = open.value + half_width;
    for (const int knot : {kLowKnot, kHighKnot})
      open.knots[knot] = open.value + kLaplaceKnots[knot] * per_half_width_ * half_width;
    open.baselines.fill(
        static_cast<float>(ranges_[target].Distance(open.from, first[First::kLast][target]) * per_unit));
    Score(open, size, /*has_knots=*/false, basis.targets[target], device, report);
  }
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
  ForecastReport::Evidence& plain = settled.plain;
  for (size_t part = 0; part < kRecentParts; ++part) plain.corrections[part] = open.parts[PartOfRecent(part)];
  plain.actual = Capped(actual);
  plain.weight = share * outcomes;
  device.evidence[open.target].Add(plain.corrections, plain.actual, plain.weight, kDeviceMemory * outcomes);
  if (!open.seasonal()) {
    if (!settled.outcome.resting)
      Intervals::AdaptOwn(device.first[First::kFactor][open.target], covered, miss_rate_, share);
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
