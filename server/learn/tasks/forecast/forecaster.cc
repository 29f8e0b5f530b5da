#include "learn/tasks/forecast/forecaster.h"

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

// Keeping every forecast whole would take memory in the square of the horizon.
constexpr size_t kMostKept = 32;
constexpr double kLargestError = 30;  // in steps
constexpr uint64_t kRefitEvery = 8;   // samples of a device
// In samples.
constexpr double kDeviceMemory = 1000;
constexpr double kFleetMemory = 4000;
constexpr double kFleetPrior = 100;

double Square(double x) { return x * x; }
double Capped(double steps) { return std::clamp(steps, -kLargestError, kLargestError); }

}  // namespace

Forecaster::State::State(size_t targets, size_t horizon, size_t forecasts)
    : targets_(targets), origins_(forecasts * targets), given_(forecasts * targets * horizon), anomalies_(targets) {}

Forecaster::Forecaster(const LearnerOptions& options)
    : targets_(options.schema.targets.size()),
      horizon_(options.schema.horizon),
      stride_((horizon_ + kMostKept - 1) / kMostKept),
      kept_(horizon_ == 1 ? 0 : (horizon_ + stride_ - 1) / stride_),
      blend_(options.blend),
      loss_(BackendOptionsFor(options).network.loss),
      alert_threshold_(options.alert_threshold),
      fleet_evidence_(targets_),
      intervals_(targets_ * horizon_, options.schema.horizon, options.coverage),
      scoreboard_(targets_, 0),
      actuals_(targets_),
      errors_(targets_) {
  for (size_t step = 1; step <= horizon_; ++step) roots_.push_back(std::sqrt(static_cast<float>(step)));
}

Forecaster::State Forecaster::NewDevice() const { return {targets_, horizon_, 1 + kept_}; }

void Forecaster::Answer(const ForecastBasis& basis, std::span<const float> lstm, State& state, Result& result) {
  const uint64_t now = state.samples_++;
  if (!basis.query) ++turns_;
  std::ranges::fill(errors_, kMissing);
  result.loss = Settle(basis, 0, 0, state);
  if (!basis.query && !std::isnan(result.loss)) scoreboard_.AddLoss(result.loss);
  for (size_t age = now % stride_; age <= std::min<uint64_t>(horizon_, now) && kept_ > 0; age += stride_) {
    if (age >= 2) Settle(basis, 1 + (now - age) / stride_ % kept_, age - 1, state);
  }

  state.turn_ = turns_;

  for (size_t target = 0; target < targets_; ++target) actuals_[target] = basis.targets[target].actual;
  const auto [score, alert] = state.anomalies_.Add(actuals_, errors_, alert_threshold_);
  result.anomaly = score;
  result.alert = alert;
  if (alert && !basis.query) ++alerts_;

  Give(basis, lstm, state, result);
  if (kept_ > 0 && now % stride_ == 0) {
    const size_t place = 1 + now / stride_ % kept_;
    std::copy_n(state.origins_.begin(), targets_, &state.origins_[place * targets_]);
    std::copy_n(state.given_.begin(), targets_ * horizon_, &state.given_[place * targets_ * horizon_]);
  }
}

double Forecaster::Settle(const ForecastBasis& basis, size_t forecast, size_t step, State& state) {
  const auto per_sample = static_cast<float>(std::max<size_t>(1, kept_));
  const float meanwhile = basis.query ? 0 : static_cast<float>(turns_ - state.turn_) * static_cast<float>(step + 1);
  double loss = 0, count = 0;
  for (size_t target = 0; target < targets_; ++target) {
    const double actual = basis.targets[target].actual;
    const State::Origin& origin = state.origins_[forecast * targets_ + target];
    const double change = actual - origin.from;
    if (std::isnan(change)) continue;
    const size_t output = target * horizon_ + step;
    const State::Given& given = state.given_[forecast * targets_ * horizon_ + output];
    const double unit = origin.step * roots_[step];
    const double error = change - given.blended * unit;
    const bool covered = std::abs(error) <= given.half_width * unit;
    Scoreboard::Errors errors{.count = 1, .ours = Square(error), .baseline = Square(actual - origin.last)};
    if (step == 0) errors_[target] = error;
    count += 1;

    if (unit > 0) {
      const double per_unit = 1 / unit, scaled = change * per_unit, scaled_error = Capped(error * per_unit);
      loss += LossOf(loss_, scaled_error);
      errors.scaled = Square(scaled_error);
      errors.scaled_baseline = Square(Capped((actual - origin.last) * per_unit));
      errors.scaled_lstm = Square(Capped(scaled - given.lstm));
      errors.scaled_ridge = Square(Capped(scaled - given.ridge));
      errors.intervals = 1;
      errors.covered = covered ? 1 : 0;

      State::Target& own = state.targets_[target];
      const auto seen = static_cast<float>(Capped(scaled));
      own.evidence.Add(given.lstm, given.ridge, seen, kDeviceMemory * per_sample);
      if (basis.training) fleet_evidence_[target].Add(given.lstm, given.ridge, seen, kFleetMemory * per_sample);
      if (step == 0) Intervals::AddError(own.interval, static_cast<float>(scaled_error));
      intervals_.Adapt(own.interval, output, covered, meanwhile);
    }
    if (!basis.query) scoreboard_.AddErrors(target, errors);
  }
  return count > 0 ? loss / count : kMissing;
}

void Forecaster::Give(const ForecastBasis& basis, std::span<const float> lstm, State& state, Result& result) {
  result.values.resize(lstm.size());
  result.lower.resize(lstm.size());
  result.upper.resize(lstm.size());
  const bool refit = state.samples_ % kRefitEvery == 1;
  for (size_t target = 0; target < targets_; ++target) {
    const auto [actual, from, step_size] = basis.targets[target];
    State::Target& own = state.targets_[target];
    if (!std::isnan(actual)) own.last = actual;
    if (refit) {
      const float prior = kFleetPrior * static_cast<float>(std::max<size_t>(1, kept_));
      own.weights = blend_ ? own.evidence.Fit(fleet_evidence_[target], prior) : BlendWeights{.lstm = 1};
      if (!basis.query) {
        weights_seen_ = std::min<float>(weights_seen_ + 1, 32 * targets_);
        usual_weights_.lstm += (own.weights.lstm - usual_weights_.lstm) / weights_seen_;
        usual_weights_.ridge += (own.weights.ridge - usual_weights_.ridge) / weights_seen_;
      }
    }
    state.origins_[target] = {from, step_size, own.last};
    for (size_t step = 0; step < horizon_; ++step) {
      const size_t output = target * horizon_ + step;
      State::Given& given = state.given_[output];
      given.lstm = std::isfinite(lstm[output]) ? std::clamp(lstm[output], -1e6F, 1e6F) : 0;
      given.ridge = basis.ridge[output];
      given.blended = own.weights.lstm * given.lstm + own.weights.ridge * given.ridge;
      given.half_width = intervals_.HalfWidth(own.interval, output);
      const double unit = step_size * roots_[step];
      result.values[output] = from + given.blended * unit;
      result.lower[output] = result.values[output] - given.half_width * unit;
      result.upper[output] = result.values[output] + given.half_width * unit;
    }
  }
}

void Forecaster::Transfer(Archive& archive, const Renaming& targets) {
  targets.Transfer(archive, fleet_evidence_);
  intervals_.Transfer(archive, targets, horizon_);
  scoreboard_.Transfer(archive, targets);
  archive(usual_weights_.lstm, usual_weights_.ridge, weights_seen_, alerts_, turns_);
}

void Forecaster::Transfer(Archive& archive, const Renaming& targets, State& state) const {
  archive(state.samples_, state.turn_);
  targets.Transfer(archive, state.targets_);
  targets.Transfer(archive, state.origins_, 1, 1 + kept_);
  targets.Transfer(archive, state.given_, horizon_, 1 + kept_);
  state.anomalies_.Transfer(archive, targets);
}

void Forecaster::ReadStats(LearnerStats& stats) const {
  scoreboard_.Read(stats);
  stats.alerts = alerts_;
  stats.lstm.weight = weights_seen_ > 0 ? usual_weights_.lstm : kMissing;
  stats.ridge.weight = weights_seen_ > 0 ? usual_weights_.ridge : kMissing;
  if (!blend_) stats.ridge.error_ratio = kMissing;
}

}  // namespace tidemill
