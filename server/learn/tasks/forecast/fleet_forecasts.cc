#include "learn/tasks/forecast/fleet_forecasts.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tidemill {
namespace {

// In samples. With seasons it is longer in a large fleet, which would otherwise remember only one time of day.
constexpr float kFleetMemory = 4000, kLongestFleetMemory = 200'000;
constexpr float kFleetMemoryOfADevice = 2000;

// Steps kept open: in the whole fleet, and of each forecast of one target.
constexpr double kOpenSteps = 24576, kLeastKept = 0.125, kMostKept = 32, kMostKeptUnderLoad = 4;

// For each sample of the fleet, and over all those that are given out before the first outcome shows the change.
constexpr float kCalibrationRate = 0.004F, kCalibrationGain = 0.07F;
constexpr float kLargestCalibration = 0.03F;

constexpr uint64_t kRankEvery = 16;  // samples of a device

}  // namespace

FleetForecasts::FleetForecasts(const LearnerOptions& options, size_t shards)
    : horizon_(options.schema.horizon),
      narrow_bands_(NarrowBands::Count(horizon_)),
      wide_bands_(WideBands::Count(horizon_)),
      blend_(options.blend),
      tail_(static_cast<float>(std::max(1 - options.coverage, 1e-4) / 2)),
      targets_(options.schema.targets.size()),
      live_{.evidence = std::vector<BlendEvidence>(targets_),
            .seasonal_evidence = std::vector<BlendEvidence>(targets_ * wide_bands_),
            .intervals = {options.schema.outputs(), options.coverage},
            .calibrations = std::vector<Calibration>(2 * targets_ * narrow_bands_)},
      published_(live_),
      scoreboard_(targets_, 0),
      skill_(targets_, horizon_),
      reports_(shards),
      samples_(shards),
      ranked_(shards) {}

double FleetForecasts::keeping_rate(bool hurried) const {
  // Devices that fell silent while the fleet was small still hold theirs.
  if (static_cast<double>(published_.open_steps) > 2 * kOpenSteps) return kLeastKept;
  return std::clamp(
      2 * kOpenSteps / ((static_cast<double>(published_.devices) + 1) * static_cast<double>(targets_ * horizon_)),
      kLeastKept, hurried ? kMostKeptUnderLoad : kMostKept);
}

void FleetForecasts::Post(Seat seat, const ForecastReport::Sample& sample, const std::string& name,
                          const DeviceForecasts& device) {
  samples_.Post(seat, sample);
  if (device.samples % kRankEvery == 0 && device.samples > horizon_ + kRankEvery)
    ranked_.Post(seat, {&name, device.errors});
}

void FleetForecasts::Merge(size_t shards, bool ends_round) {
  samples_.Empty(shards, [this](const ForecastReport::Sample& sample) { Absorb(sample); });
  ranked_.Empty(shards, [this](const Ranked& ranked) { skill_.Rank(*ranked.name, ranked.errors); });
  for (size_t shard = 0; shard < shards; ++shard) {
    ForecastReport& report = reports_[shard];
    live_.devices += std::exchange(report.devices, 0);
    live_.open_steps += std::exchange(report.open_steps, 0);
    report.steps.clear();
    report.refitted.clear();
  }
  if (ends_round) published_ = live_;
}

void FleetForecasts::Absorb(const ForecastReport::Sample& sample) {
  ++turns_;
  for (size_t i = sample.first_step; i < sample.end_step; ++i) Absorb(sample.lists->steps[i], sample);
  if (!std::isnan(sample.loss)) scoreboard_.AddLoss(sample.loss);
  skill_.EndSample();
  for (size_t i = sample.first_refitted; i < sample.end_refitted; ++i) {
    weights_seen_ = std::min<float>(weights_seen_ + 1, 32 * targets_);
    const float rate = 1 / weights_seen_;
    for (size_t part = 0; part < kParts; ++part)
      usual_weights_[part] += rate * (sample.lists->refitted[i][part] - usual_weights_[part]);
  }
}

void FleetForecasts::Absorb(const ForecastReport::Step& step, const ForecastReport::Sample& sample) {
  if (step.given) scoreboard_.AddErrors(step.target, step.errors, step.weight);
  if (step.errors.intervals == 0) return;
  const bool covered = step.errors.covered > 0;
  if (step.size > 0)
    skill_.Add(step.target, step.step, step.weight, covered, step.first_day, step.size, step.absolute, step.capped);
  if (sample.training) {
    live_.evidence[step.target].Add(step.plain.corrections, step.plain.actual, step.plain.weight,
                                    kFleetMemory * OutcomesOfAForecast(horizon_));
  }
  if (sample.training && step.seasonal) {
    const auto& [corrections, actual, weight] = step.with_seasons;
    live_.seasonal_evidence[step.target * wide_bands_ + WideBands::Of(step.step)].Add(
        corrections, actual, weight,
        std::clamp(kFleetMemoryOfADevice * static_cast<float>(published_.devices), kFleetMemory, kLongestFleetMemory));
  }
  const float meanwhile = sample.turns * static_cast<float>(step.step + 1) + sample.lag;
  if (!step.seasonal && !step.outcome.resting)
    live_.intervals.Adapt(step.target * horizon_ + step.step, covered, meanwhile / step.weight);
  if (!step.has_knots) return;
  const float samples = step.weight / NarrowBands::Size(NarrowBands::Of(step.step), horizon_);
  const float rate = samples * std::min<float>(kCalibrationRate, kCalibrationGain / meanwhile);
  live_.calibrations[PlaceOf(step.target, step.step, step.seasonal)].Adapt(step.outcome, tail_,
                                                                           std::min(rate, kLargestCalibration));
}

void FleetForecasts::Count(const DeviceForecasts& device, int sign) {
  ForecastReport change;
  change.Count(device, sign);
  live_.devices += change.devices;
  live_.open_steps += change.open_steps;
}

void FleetForecasts::Forget(const std::string& name, const DeviceForecasts& device) {
  Count(device, -1);
  skill_.Forget(name);
}

void FleetForecasts::Shared::TransferPlain(Archive& archive, const Renamings& names) {
  names.targets.Transfer(archive, evidence);
  intervals.Transfer(archive, names);
}

void FleetForecasts::Shared::TransferSeasonal(Archive& archive, const Renamings& names) {
  StepList::OfBands<WideBands>(names).Transfer(archive, names.targets, seasonal_evidence);
  StepList::OfBands<NarrowBands>(names).Wide(2).Transfer(archive, names.targets, calibrations);
}

void FleetForecasts::Transfer(Archive& archive, const Renamings& names) {
  live_.TransferPlain(archive, names);
  scoreboard_.Transfer(archive, names.targets);
  TransferParts(archive, usual_weights_);
  archive(weights_seen_, alerts_, turns_);
  if (archive.version() < 2) return;
  live_.TransferSeasonal(archive, names);
  skill_.Transfer(archive, names);
  if (archive.version() < 3) return;
  published_.TransferPlain(archive, names);
  published_.TransferSeasonal(archive, names);
  archive(published_.devices, published_.open_steps);
}

void FleetForecasts::ReadStats(LearnerStats& stats) const {
  scoreboard_.Read(stats);
  skill_.Read(stats);
  stats.alerts = alerts_;
  for (size_t part = 0; part < kParts; ++part) {
    stats.parts[part].weight = weights_seen_ > 0 ? usual_weights_[part] : kMissing;
    if (!blend_ && part != kLstmPart) stats.parts[part].error_ratio = kMissing;
  }
}

}  // namespace tidemill
