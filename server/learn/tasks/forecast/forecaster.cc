#include "learn/tasks/forecast/forecaster.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tidemill {
namespace {

constexpr double kLargestError = 30;  // in steps
constexpr uint64_t kRefitEvery = 8;   // samples of a device
// In samples.
constexpr double kDeviceMemory = 1000;
constexpr double kFleetPrior = 100;

double Square(double x) { return x * x; }
double Capped(double steps) { return std::clamp(steps, -kLargestError, kLargestError); }

}  // namespace

Forecaster::Forecaster(const LearnerOptions& options)
    : targets_(options.schema.targets.size()),
      horizon_(options.schema.horizon),
      kept_(horizon_),
      blend_(options.blend),
      loss_(BackendOptionsFor(options).network.loss),
      alert_threshold_(options.alert_threshold),
      miss_rate_(static_cast<float>(1 - options.coverage)) {
  for (size_t step = 1; step <= horizon_; ++step) roots_.push_back(std::sqrt(static_cast<float>(step)));
}

DeviceForecasts Forecaster::NewDevice() const {
  return {.targets = std::vector<DeviceForecasts::Target>(targets_),
          .origins = std::vector<DeviceForecasts::Origin>((1 + kept_.count) * targets_),
          .given = std::vector<DeviceForecasts::Given>((1 + kept_.count) * targets_ * horizon_),
          .anomalies = AnomalyDetector(targets_)};
}

void Forecaster::Settle(const ForecastBasis& basis, uint64_t turn, DeviceForecasts& device, Result& result,
                        ForecastReport& report) const {
  const uint64_t now = device.samples;
  const auto turns = static_cast<float>(turn - std::exchange(device.turn, turn));
  report.steps.clear();
  report.errors.assign(targets_, kMissing);
  report.loss = result.loss = SettleStep(basis, 0, 0, turns, device, report);
  for (size_t age = now % kept_.stride; age <= std::min<uint64_t>(horizon_, now) && kept_.count > 0;
       age += kept_.stride) {
    if (age >= 2) SettleStep(basis, 1 + (now - age) / kept_.stride % kept_.count, age - 1, turns, device, report);
  }

  report.actuals.resize(targets_);
  std::ranges::transform(basis.targets, report.actuals.begin(), &ForecastBasis::Target::actual);
  const auto [score, alert] = device.anomalies.Add(report.actuals, report.errors, alert_threshold_);
  result.anomaly = score;
  report.alert = result.alert = alert;
}

double Forecaster::SettleStep(const ForecastBasis& basis, size_t forecast, size_t step, float turns,
                              DeviceForecasts& device, ForecastReport& report) const {
  double loss = 0, count = 0;
  for (size_t target = 0; target < targets_; ++target) {
    const double actual = basis.targets[target].actual;
    const DeviceForecasts::Origin& origin = device.origins[forecast * targets_ + target];
    const double change = actual - origin.from;
    if (std::isnan(change)) continue;
    const size_t output = target * horizon_ + step;
    const DeviceForecasts::Given& given = device.given[forecast * targets_ * horizon_ + output];
    const double unit = origin.step * roots_[step];
    const double error = change - given.blended * unit;
    const bool covered = std::abs(error) <= given.half_width * unit;
    ForecastReport::Step& settled = report.steps.emplace_back(target, output);
    Scoreboard::Errors& errors = settled.errors;
    errors.count = 1;
    errors.ours = Square(error);
    errors.baseline = Square(actual - origin.last);
    if (step == 0) report.errors[target] = error;
    count += 1;
    if (!(unit > 0)) continue;

    const double per_unit = 1 / unit, scaled = change * per_unit, scaled_error = Capped(error * per_unit);
    loss += LossOf(loss_, scaled_error);
    errors.scaled = Square(scaled_error);
    errors.scaled_baseline = Square(Capped((actual - origin.last) * per_unit));
    for (size_t part = 0; part < kParts; ++part) errors.scaled_parts[part] = Square(Capped(scaled - given.parts[part]));
    errors.intervals = 1;
    errors.covered = covered ? 1 : 0;
    settled.forecasts = given.parts;
    settled.actual = static_cast<float>(Capped(scaled));
    settled.meanwhile = turns * static_cast<float>(step + 1);

    DeviceForecasts::Target& own = device.targets[target];
    own.evidence.Add(given.parts, settled.actual, kDeviceMemory * kept_.per_sample());
    if (step == 0) own.interval.AddError(static_cast<float>(scaled_error));
    own.interval.Adapt(covered, miss_rate_, horizon_);
  }
  return count > 0 ? loss / count : kMissing;
}

void Forecaster::Give(const ForecastBasis& basis, const FleetForecasts& fleet, DeviceForecasts& device, Result& result,
                      std::vector<BlendWeights>& refitted) const {
  const uint64_t now = device.samples++;
  for (std::vector<double>* values : {&result.values, &result.lower, &result.upper})
    values->resize(targets_ * horizon_);
  refitted.clear();
  for (size_t target = 0; target < targets_; ++target) {
    const auto [actual, from, step_size] = basis.targets[target];
    DeviceForecasts::Target& own = device.targets[target];
    if (!std::isnan(actual)) own.last = actual;
    if (now % kRefitEvery == 0) {
      own.weights =
          blend_ ? own.evidence.Fit(fleet.evidence(target), kFleetPrior * kept_.per_sample()) : BlendWeights{1};
      refitted.push_back(own.weights);
    }
    device.origins[target] = {from, step_size, own.last};
    for (size_t step = 0; step < horizon_; ++step) {
      const size_t output = target * horizon_ + step;
      DeviceForecasts::Given& given = device.given[output];
      for (size_t part = 0; part < kParts; ++part) given.parts[part] = basis.parts[part][output];
      given.blended = Blended(own.weights, given.parts);
      given.half_width = fleet.intervals().HalfWidth(own.interval, output);
      const double unit = step_size * roots_[step];
      result.values[output] = from + given.blended * unit;
      result.lower[output] = result.values[output] - given.half_width * unit;
      result.upper[output] = result.values[output] + given.half_width * unit;
    }
  }
  if (kept_.count > 0 && now % kept_.stride == 0) {
    const size_t place = 1 + now / kept_.stride % kept_.count;
    std::copy_n(device.origins.begin(), targets_, &device.origins[place * targets_]);
    std::copy_n(device.given.begin(), targets_ * horizon_, &device.given[place * targets_ * horizon_]);
  }
}

void Forecaster::Transfer(Archive& archive, const Renaming& targets, DeviceForecasts& device) const {
  archive(device.samples, device.turn);
  targets.Transfer(archive, device.targets);
  targets.Transfer(archive, device.origins, 1, 1 + kept_.count);
  targets.Transfer(archive, device.given, horizon_, 1 + kept_.count);
  device.anomalies.Transfer(archive, targets);
}

}  // namespace tidemill
