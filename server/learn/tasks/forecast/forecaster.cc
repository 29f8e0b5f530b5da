#include "learn/tasks/forecast/forecaster.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/random.h"

namespace tidemill {
namespace {

using First = FirstStepFields;

constexpr uint64_t kRefitEvery = 8;  // samples of a device
// In samples.
constexpr float kFleetPrior = 100;
// With seasons, in samples for each step ahead, since errors that far ahead come in runs of about as many.
constexpr float kSeasonalPrior = 100, kSeasonalDoubt = 10;

bool HasSeasons(const ForecastBasis& basis, const DeviceForecasts& device, size_t output) {
  return basis.seasonal && !std::isnan(basis.outlooks[output].knots[0]) && !device.further->bands.empty();
}

}  // namespace

Forecaster::Forecaster(const LearnerOptions& options, const ForecastUnpacker& unpacker)
    : unpacker_(unpacker),
      horizon_(options.schema.horizon),
      bands_(WideBands::Count(horizon_)),
      blend_(options.blend),
      per_half_width_(static_cast<float>(-1 / std::log(1 - options.coverage))),
      lower_((1 - options.coverage) / 2),
      upper_((1 + options.coverage) / 2),
      quantiles_(options.schema.quantiles.begin(), options.schema.quantiles.end()),
      ranges_(TargetRange::Of(options)) {
  for (size_t step = 1; step <= horizon_; ++step) roots_.push_back(std::sqrt(static_cast<float>(step)));
  for (const TargetRange& range : ranges_) {
    mins_.push_back(range.min);
    resting_mins_.push_back(range.With(Sign::kRestsAtZero).min);
    maxes_.push_back(range.max);
    cyclic_ = cyclic_ || range.turn > 0;
  }
}

void Forecaster::Refit(const ForecastBasis& basis, const FleetForecasts& fleet, DeviceForecasts& device,
                       ForecastReport& report) const {
  for (size_t target = 0; target < ranges_.size(); ++target) {
    const BlendWeights weights =
        blend_ ? device.evidence[target].Fit(fleet.evidence(target), kFleetPrior * OutcomesOfAForecast(horizon_))
               : BlendWeights{1};
    device.SetEach(First::kWeights, target, weights);
    ByPart<float>& in_use = report.refitted.emplace_back();
    for (size_t part = 0; part < kRecentParts && !basis.seasonal; ++part) in_use[PartOfRecent(part)] = weights[part];
    for (size_t number = 0; number < bands_ && basis.seasonal; ++number) {
      DeviceForecasts::Band& band = device.further->bands[target * bands_ + number];
      const auto run = static_cast<float>(WideBands::End(number, horizon_) + 1);
      band.weights =
          band.evidence.Fit(fleet.seasonal_evidence(target, number), kSeasonalPrior * run, kSeasonalDoubt * run);
      const float share = WideBands::Size(number, horizon_) / static_cast<float>(horizon_);
      const float sum = std::reduce(band.weights.begin(), band.weights.end());
      for (size_t part = 0; part < kRecentParts; ++part)
        in_use[PartOfRecent(part)] += share * (band.weights[part] /= std::max(sum, 1.0F));
      in_use[kSeasonsPart] += share * std::max(1 - sum, 0.0F);
    }
  }
}

void Forecaster::ComposeSeasonal(const Source& source, size_t step, OpenStep& open) const {
  const DeviceForecasts::Band& band = source.device.further->bands[source.target * bands_ + WideBands::Of(step)];
  const Calibration& calibration = source.fleet.calibration(source.target, step, /*seasonal=*/true);
  const Knots& knots = source.basis.outlooks[source.target * horizon_ + step].knots;
  const float base = open.parts[kSeasonsPart];
  // On a roof at night, nothing is corrected.
  open.reach = knots[kHighKnot] - knots[kLowKnot] + 1e-20F;
  Corrections corrections;
  for (size_t part = 0; part < kRecentParts; ++part)
    corrections[part] = std::clamp(open.parts[PartOfRecent(part)] - base, -open.reach, open.reach);
  const float shift = Blended(band.weights, corrections);
  open.value = base + shift;
  open.knots = knots;
  calibration.Apply(shift, open.knots);
  const float median = open.knots[kMedianKnot];
  open.lower =
      std::min(open.value, median + band.widening * calibration.lower() * (lower_.Of(knots) - knots[kMedianKnot]));
  open.upper =
      std::max(open.value, median + band.widening * calibration.upper() * (upper_.Of(knots) - knots[kMedianKnot]));
}

void Forecaster::Compose(const Source& source, size_t step, bool needed, OpenStep& open) const {
  const auto& [basis, fleet, device, target, range] = source;
  const size_t output = target * horizon_ + step;
  const bool seasonal = HasSeasons(basis, device, output);
  for (size_t part = 0; part < kParts; ++part)
    open.parts[part] = part != kSeasonsPart || seasonal ? basis.parts[part][output] : 0;
  // Where the bounds lie. A target that has not varied has no unit, and stays where it is.
  const double from = basis.targets[target].from, unit = basis.targets[target].step * roots_[step];
  const bool bounded = range.bounded() && unit > 0;
  const auto bound = [&](double end) { return static_cast<float>(std::clamp((end - from) / unit, -1e30, 1e30)); };
  const float least = bounded ? bound(range.min) : -INFINITY, most = bounded ? bound(range.max) : INFINITY;
  if (seasonal) {
    ComposeSeasonal(source, step, open);
  } else {
    Corrections corrections;
    for (size_t part = 0; part < kRecentParts; ++part) corrections[part] = open.parts[PartOfRecent(part)];
    const float half_width = fleet.intervals().HalfWidth(device.interval(target), output);
    open.reach = 0;
    open.value = std::clamp(Blended(device.Each(First::kWeights, target), corrections), least, most);
    open.lower = open.value - half_width;
    open.upper = open.value + half_width;
    if (!needed) return;
    for (int knot = 0; knot < kKnots; ++knot)
      open.knots[knot] = open.value + kLaplaceKnots[knot] * per_half_width_ * half_width;
    fleet.calibration(target, step, /*seasonal=*/false).Apply(0, open.knots);
  }
  if (!bounded) return;
  for (float* value : {&open.value, &open.lower, &open.upper}) *value = std::clamp(*value, least, most);
  for (float& knot : open.knots) knot = std::clamp(knot, least, most);
}

void Forecaster::Write(const Source& source, size_t step, const OpenStep& open, PackedForecast& packed) const {
  const ForecastBasis::Target& now = source.basis.targets[source.target];
  if (step == 0) packed.origins[source.target] = {now.from, now.step, now.sign};
  float* const numbers = &packed.numbers[source.target * PackedForecast::kRows * horizon_ + step];
  numbers[PackedForecast::kValue * horizon_] = open.value;
  numbers[PackedForecast::kLower * horizon_] = open.lower;
  numbers[PackedForecast::kUpper * horizon_] = open.upper;
  float below = -INFINITY;
  for (size_t level = 0; level < quantiles_.size(); ++level) {
    below = packed.quantiles[(source.target * quantiles_.size() + level) * horizon_ + step] =
        std::max(quantiles_[level].Of(open.knots), below);
  }
}

void Forecaster::Publish(const ForecastBasis& basis, const FleetForecasts& fleet, const DeviceForecasts& device,
                         PackedForecast& packed) const {
  OpenStep open;
  for (size_t target = 0; target < ranges_.size(); ++target) {
    const Source source = SourceOf(basis, fleet, device, target);
    for (size_t step = 0; step < horizon_; ++step) {
      Compose(source, step, !quantiles_.empty(), open);
      Write(source, step, open, packed);
    }
  }
}

void Forecaster::Keep(const Source& source, size_t step, float weight, OpenStep& open,
                      DeviceForecasts::Further& further) const {
  const ForecastBasis::Target& now = source.basis.targets[source.target];
  if (std::isnan(now.from)) return;
  open.from = now.from;
  open.size = static_cast<float>(now.step);
  open.weight = weight;
  open.given = further.given;
  open.due = source.basis.Due(further.clock, step);
  open.target = source.target;
  open.step = step;
  const double last = source.range.Distance(now.from, source.device.first[First::kLast][source.target]);
  open.baselines.fill(
      last != 0 && now.step > 0 ? static_cast<float>(std::clamp(last / (now.step * roots_[step]), -1e30, 1e30)) : 0);
  if (source.basis.seasonal && source.basis.has_days) {
    const SeasonalOutlook& outlook = source.basis.outlooks[source.target * horizon_ + step];
    open.baselines[static_cast<size_t>(Baseline::kYesterday)] = outlook.yesterday;
    open.baselines[static_cast<size_t>(Baseline::kLastWeek)] = outlook.last_week;
  }
  // A large fleet cannot afford lists that double.
  if (further.open.size() == further.open.capacity()) further.open.reserve(further.open.size() * 9 / 8 + 2);
  further.open.push_back(open);
  std::ranges::push_heap(further.open, DueLater());
}

void Forecaster::KeepFurtherSteps(const ForecastBasis& basis, const FleetForecasts& fleet,
                                  DeviceForecasts& device) const {
  const double stride = std::max(static_cast<double>(horizon_ - 1) / fleet.keeping_rate(basis.hurried), 1.0);
  Random random(Mix(basis.key) + device.samples);
  DeviceForecasts::Further& further = *device.further;
  OpenStep open;
  for (size_t target = 0; target < ranges_.size(); ++target) {
    const Source source = SourceOf(basis, fleet, device, target);
    const double first = 1 + stride * random.Uniform();
    for (size_t count = 0, step = first; step < horizon_;
         step = static_cast<size_t>(first + stride * static_cast<double>(++count))) {
      Compose(source, step, /*needed=*/true, open);
      Keep(source, step, static_cast<float>(stride), open, further);
    }
  }
  if (further.open.capacity() > further.open.size() * 5 / 4 + 4) further.open.shrink_to_fit();
}

void Forecaster::GivePlainStep(const ForecastBasis& basis, const FleetForecasts& fleet, DeviceForecasts& device,
                               Result& result) const {
  for (std::vector<double>* values : {&result.values, &result.lower, &result.upper}) values->resize(ranges_.size());
  FirstStepGiving giving{.actuals = basis.targets.actuals,
                         .readings = basis.targets.readings,
                         .fleet_factors = fleet.intervals().factors().data(),
                         .min = mins_.data(),
                         .resting_min = resting_mins_.data(),
                         .max = maxes_.data(),
                         .values = result.values.data(),
                         .lower = result.lower.data(),
                         .upper = result.upper.data()};
  for (size_t part = 0; part < kRecentParts; ++part) giving.corrections[part] = basis.parts[PartOfRecent(part)].data();
  kernels_.give(device.first, giving);
}

void Forecaster::Give(const ForecastBasis& basis, const FleetForecasts& fleet, bool wanted, DeviceForecasts& device,
                      PackedForecast& packed, Result& result, ForecastReport& report) const {
  const bool holds_first = basis.seasonal || !quantiles_.empty();
  if (device.further == nullptr && (holds_first || horizon_ > 1)) {
    device.further = std::make_unique<DeviceForecasts::Further>();
    basis.Advance(device.further->clock);
  }
  if (device.further != nullptr) {
    device.further->holds_first = holds_first;
    device.further->given = wanted;
  }
  if (basis.seasonal) device.further->bands.resize(ranges_.size() * bands_);
  if (device.samples++ % kRefitEvery == 0) Refit(basis, fleet, device, report);
  if (wanted && horizon_ == 1 && !holds_first && !cyclic_) return GivePlainStep(basis, fleet, device, result);

  const float weight = holds_first ? basis.FirstStepWeight(device.samples) : 0;
  OpenStep open;
  for (size_t target = 0; target < ranges_.size(); ++target) {
    const Source source = SourceOf(basis, fleet, device, target);
    const ForecastBasis::Target& now = basis.targets[target];
    Columns<First>& first = device.first;
    if (!std::isnan(now.actual)) first[First::kLast][target] = now.actual;
    Compose(source, 0, holds_first, open);
    first[First::kFrom][target] = now.from;
    first[First::kSize][target] = now.step;
    for (size_t part = 0; part < kRecentParts; ++part)
      first(First::kCorrections, part)[target] = open.parts[PartOfRecent(part)];
    first[First::kValue][target] = open.value;
    first[First::kHalfWidth][target] = open.upper - open.value;
    if (weight > 0) Keep(source, 0, weight, open, *device.further);
    for (size_t step = 0; wanted && step < horizon_; ++step) {
      if (step > 0) Compose(source, step, !quantiles_.empty(), open);
      Write(source, step, open, packed);
    }
  }
  if (wanted && horizon_ > 1) KeepFurtherSteps(basis, fleet, device);
  if (wanted) unpacker_.Unpack(packed, result);
}

}  // namespace tidemill
