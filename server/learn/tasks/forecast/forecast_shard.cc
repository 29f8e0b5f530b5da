#include "learn/tasks/forecast/forecast_shard.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "learn/devices/prefetch.h"
#include "learn/tasks/forecast/parts/parts.h"

namespace tidemill {
namespace {

// In usual spacings. After a longer gap nothing that was open is of any use.
constexpr double kLongestGap = 1 << 24;

void SwapPredictions(Result& a, Result& b) {
  a.values.swap(b.values);
  a.lower.swap(b.lower);
  a.upper.swap(b.upper);
  a.quantiles.swap(b.quantiles);
  a.forecast_times.swap(b.forecast_times);
}

LearnerOptions WithRowsOfCadence(LearnerOptions options) {
  options.resample = options.forecast_every.time;
  return options;
}

// Visits each target's forecast of each of the recent parts, in Further::recent and in the basis.
void EachRecentPart(auto& kept, size_t horizon, ForecastBasis& basis, auto visit) {
  for (size_t target = 0; target < basis.parts[kLstmPart].size() / horizon; ++target) {
    for (size_t part = 0; part < kRecentParts; ++part)
      visit(&kept[(target * kRecentParts + part) * horizon], &basis.parts[PartOfRecent(part)][target * horizon]);
  }
}

}  // namespace

ForecastModel::ForecastModel(const LearnerOptions& options, Shards& shards)
    : horizon(options.schema.horizon),
      columns(options.schema.target_columns()),
      ranges(TargetRange::Of(options)),
      all_targets(options.schema.targets == options.schema.inputs),
      every(options.forecast_every),
      revises(!options.schema.known_ahead.empty() || every != Cadence()),
      periods(WithRowsOfCadence(options)),
      unpacker(options),
      settler(options),
      forecaster(options, unpacker),
      parts(MakeForecastParts(options, shards)),
      known(options, shards.size()),
      fleet(options, shards.size()) {}

ForecastShard::ForecastShard(ForecastModel& model, size_t shard)
    : model_(model), shard_(shard), errors_(model.columns.size()) {
  model.unpacker.Shape(packed_);
}

void ForecastShard::Prefetch(const DeviceState& device, int stage) const {
  const ForecastState& state = ForecastState::Of(device);
  if (stage == 0) return PrefetchOne(&state);
  if (stage == 1) tidemill::Prefetch(state.forecasts.first.bytes());
  if (stage == 1) tidemill::Prefetch(state.forecasts.evidence);
  for (size_t part = 0; part < kParts; ++part) {
    if (state.parts[part] != nullptr) model_.parts[part]->Prefetch(state.parts[part].get(), stage - 1);
  }
}

size_t ForecastShard::chunk_size() const {
  size_t size = 1;
  for (const auto& part : model_.parts) size = std::max(size, part->chunk_size(shard_));
  return size;
}

ForecastShard::Slot& ForecastShard::SlotAt(size_t slot) {
  while (slots_.size() <= slot) {
    ForecastBasis& basis = slots_.emplace_back().basis;
    basis.slot = slots_.size() - 1;
    for (std::vector<float>& part : basis.parts) part.resize(model_.columns.size() * model_.horizon);
  }
  return slots_[slot];
}

double* ForecastShard::UseOwnTargets(Slot& slot) const {
  const size_t targets = model_.columns.size();
  slot.doubles.resize(3 * targets);
  slot.floats.resize(2 * targets);
  slot.basis.targets = {
      slot.doubles.data(),
      {&slot.doubles[targets], &slot.doubles[2 * targets], slot.floats.data(), &slot.floats[targets]}};
  return slot.doubles.data();
}

bool ForecastShard::TakeTurn(const Result& result, DeviceForecasts& device) const {
  const Cadence& every = model_.every;
  if (every == Cadence() || (every.time > 0 && result.time == kNoTime)) return true;
  if (std::ranges::all_of(result.inputs, [](double value) { return std::isnan(value); })) return false;
  const int64_t period =
      every.time > 0 ? model_.periods.StartOf(result.time) : static_cast<int64_t>(device.samples / every.samples);
  return std::exchange(device.further->cadence, period) != period;
}

void ForecastShard::LookAhead(const ForecastState& state, int steps, ForecastBasis& basis) const {
  basis.steps = steps;
  model_.unpacker.FindTimes(basis.time, basis.spacing, basis.times);
  if (!model_.known.in_use()) return;
  model_.known.Fill(state.known, basis);
  basis.known.resize((1 + model_.horizon) * model_.known.columns(), kMissing);
}

void ForecastShard::Prepare(const Answering& answering) {
  const auto& [outputs, device, result, facts, readings, seat, number] = answering;
  ForecastState& state = ForecastState::Of(device);
  Slot& slot = SlotAt(number);
  ForecastBasis& basis = slot.basis;
  basis.seat = seat;
  basis.turn = model_.fleet.turns() + (facts.query ? 0 : facts.ordinal + 1);
  basis.place = facts.place;
  basis.time = result.time;
  basis.spacing = facts.spacing;
  basis.ticks = static_cast<uint32_t>(std::clamp(facts.spacings + 0.5, 1.0, kLongestGap));
  basis.key = device.key;
  basis.query = facts.query;
  basis.training = facts.training;
  basis.hurried = facts.hurried;
  if (model_.all_targets) {
    basis.targets = {result.inputs.data(), readings};
  } else {
    double* const actuals = UseOwnTargets(slot);
    const Readings& own = basis.targets.readings;
    for (size_t target = 0; target < model_.columns.size(); ++target) {
      const size_t input = model_.columns[target];
      actuals[target] = result.inputs[input];
      own.level[target] = readings.level[input];
      own.step[target] = readings.step[input];
      own.change[target] = readings.change[input];
      own.sign[target] = readings.sign[input];
    }
  }

  DeviceForecasts& forecasts = state.forecasts;
  if (model_.revises && forecasts.further == nullptr) forecasts.further = std::make_unique<DeviceForecasts::Further>();
  slot.wanted = basis.query || TakeTurn(result, forecasts);
  LookAhead(state, slot.wanted ? model_.horizon : 1, basis);
  if (model_.known.in_use() && !basis.query) model_.known.Pass(seat, facts.confirmed, state.known);
  for (size_t part = 0; part < kParts; ++part) model_.parts[part]->Prepare(outputs, state.parts[part].get(), basis);
}

void ForecastShard::Answer(const Answering& answering, std::span<double> values, std::span<double> errors) {
  ForecastState& state = ForecastState::Of(answering.device);
  DeviceForecasts& forecasts = state.forecasts;
  Result& result = answering.result;
  Slot& slot = slots_[answering.slot];
  ForecastBasis& basis = slot.basis;
  for (size_t part = 0; part < kParts; ++part) model_.parts[part]->Answer(state.parts[part].get(), basis);

  ForecastReport& report = model_.fleet.report(shard_);
  const auto steps = static_cast<uint32_t>(report.steps.size()),
             refitted = static_cast<uint32_t>(report.refitted.size());
  const auto turns = static_cast<float>(basis.turn - std::exchange(forecasts.turn, basis.turn));
  if (!basis.query) report.Count(forecasts, -1);
  result.loss = model_.settler.Settle(basis, forecasts, model_.all_targets ? errors : errors_, report);
  model_.forecaster.Give(basis, model_.fleet, slot.wanted, forecasts, packed_, result, report);
  if (!basis.query) {
    report.Count(forecasts, 1);
    model_.fleet.Post(basis.seat,
                      {&report, steps, static_cast<uint32_t>(report.steps.size()), refitted,
                       static_cast<uint32_t>(report.refitted.size()), result.loss, turns,
                       static_cast<float>(basis.place.round_size - 1) / 2, basis.training},
                      result.device, forecasts);
  }
  if (slot.wanted) result.forecast_times = basis.times;
  packed_.time = basis.time;
  packed_.spacing = basis.spacing;
  for (size_t target = 0; target < model_.columns.size(); ++target) {
    const size_t input = model_.columns[target];
    forecasts.first[FirstStepFields::kSign][target] = basis.targets.readings.sign[target];
    if (!model_.all_targets) errors[input] = errors_[target];
    if (model_.ranges[target].turn > 0 && !std::isnan(values[input])) values[input] = basis.targets[target].from;
  }
  if (!model_.revises) return;
  std::vector<float>& recent = forecasts.further->recent;
  recent.resize(kRecentParts * model_.columns.size() * model_.horizon);
  EachRecentPart(recent, model_.horizon, basis,
                 [this](float* kept, const float* in_basis) { std::copy_n(in_basis, model_.horizon, kept); });
}

void ForecastShard::Remember(Result& result, DeviceState& device) {
  std::unique_ptr<PackedForecast>& latest = ForecastState::Of(device).latest;
  if (model_.horizon == 1) {
    latest.reset();  // one that was stored under a longer horizon
    return TaskShard::Remember(result, device);
  }
  if (result.values.empty()) {
    latest.reset();
  } else {
    if (latest == nullptr) latest = std::make_unique<PackedForecast>();
    *latest = packed_;
  }
  Result aside;
  SwapPredictions(result, aside);
  if (!device.latest.values.empty()) device.latest = Result();  // one that was stored unpacked
  device.latest = result;
  SwapPredictions(result, aside);
}

void ForecastShard::Revise(const DeviceState& device, Result& result) {
  const ForecastState& state = ForecastState::Of(device);
  const DeviceForecasts& forecasts = state.forecasts;
  const bool kept = forecasts.further != nullptr && !forecasts.further->recent.empty();
  if (!kept || (!model_.known.in_use() && !result.values.empty())) return;
  Slot slot{.basis = {.time = result.time, .spacing = device.clock.spacing(), .query = true}};
  ForecastBasis& basis = slot.basis;
  double* const actuals = UseOwnTargets(slot);
  for (size_t target = 0; target < model_.columns.size(); ++target) {
    actuals[target] = kMissing;
    basis.targets.readings.level[target] = forecasts.first[FirstStepFields::kFrom][target];
    basis.targets.readings.step[target] = forecasts.first[FirstStepFields::kSize][target];
    basis.targets.readings.sign[target] = static_cast<float>(device.inputs.sign(model_.columns[target]));
  }
  for (std::vector<float>& part : basis.parts) part.resize(model_.columns.size() * model_.horizon);
  EachRecentPart(forecasts.further->recent, model_.horizon, basis,
                 [this](const float* from, float* in_basis) { std::copy_n(from, model_.horizon, in_basis); });
  LookAhead(state, model_.horizon, basis);
  for (size_t part = 0; part < kParts; ++part) model_.parts[part]->Revise(state.parts[part].get(), basis);
  model_.forecaster.Publish(basis, model_.fleet, forecasts, packed_);
  model_.unpacker.Unpack(packed_, result);
  result.forecast_times = basis.times;
}

}  // namespace tidemill
