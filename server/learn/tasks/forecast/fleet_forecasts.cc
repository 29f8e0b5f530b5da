#include "learn/tasks/forecast/fleet_forecasts.h"

#include <algorithm>
#include <cmath>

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

FleetForecasts::FleetForecasts(const LearnerOptions& options)
    : horizon_(options.schema.horizon),
      narrow_bands_(NarrowBands::Count(horizon_)),
      wide_bands_(WideBands::Count(horizon_)),
      blend_(options.blend),
      tail_(static_cast<float>(std::max(1 - options.coverage, 1e-4) / 2)),
      evidence_(options.schema.targets.size()),
      seasonal_evidence_(evidence_.size() * wide_bands_),
      intervals_(options.schema.outputs(), options.coverage),
      calibrations_(2 * evidence_.size() * narrow_bands_),
      scoreboard_(evidence_.size(), 0),
      skill_(evidence_.size(), horizon_) {}

double FleetForecasts::keeping_rate(bool hurried) const {
  // Devices that fell silent while the fleet was small still hold theirs.
  if (static_cast<double>(open_steps_) > 2 * kOpenSteps) return kLeastKept;
  return std::clamp(2 * kOpenSteps / static_cast<double>((devices_ + 1) * evidence_.size() * horizon_), kLeastKept,
                    hurried ? kMostKeptUnderLoad : kMostKept);
}

void FleetForecasts::Absorb(const ForecastReport& report, bool training) {
  ++turns_;
  const float seasonal_memory =
      std::clamp(kFleetMemoryOfADevice * static_cast<float>(devices_), kFleetMemory, kLongestFleetMemory);
  for (const ForecastReport::Step& step : report.steps) {
    if (step.given) scoreboard_.AddErrors(step.target, step.errors, step.weight);
    if (step.errors.intervals == 0) continue;
    const bool covered = step.errors.covered > 0;
    if (step.size > 0)
      skill_.Add(step.target, step.step, step.weight, covered, step.first_day, step.size, step.absolute, step.capped);
    if (training)
      evidence_[step.target].Add(step.plain.corrections, step.plain.actual, step.plain.weight,
                                 kFleetMemory * OutcomesOfAForecast(horizon_));
    if (training && step.seasonal) {
      const auto& [corrections, actual, weight] = step.with_seasons;
      seasonal_evidence_[step.target * wide_bands_ + WideBands::Of(step.step)].Add(corrections, actual, weight,
                                                                                   seasonal_memory);
    }
    const float meanwhile = report.turns * static_cast<float>(step.step + 1);
    if (!step.seasonal && !step.outcome.resting)
      intervals_.Adapt(step.target * horizon_ + step.step, covered, meanwhile / step.weight);
    if (!step.has_knots) continue;
    const float samples = step.weight / NarrowBands::Size(NarrowBands::Of(step.step), horizon_);
    const float rate = samples * std::min<float>(kCalibrationRate, kCalibrationGain / meanwhile);
    calibrations_[PlaceOf(step.target, step.step, step.seasonal)].Adapt(step.outcome, tail_,
                                                                        std::min(rate, kLargestCalibration));
  }
  if (!std::isnan(report.loss)) scoreboard_.AddLoss(report.loss);
  skill_.EndSample();
}

void FleetForecasts::Review(const ForecastReport& report, const std::string& name, const DeviceForecasts& device) {
  for (const ByPart<float>& weights : report.refitted) {
    weights_seen_ = std::min<float>(weights_seen_ + 1, 32 * evidence_.size());
    for (size_t part = 0; part < kParts; ++part)
      usual_weights_[part] += (weights[part] - usual_weights_[part]) / weights_seen_;
  }
  if (device.samples % kRankEvery == 0 && device.samples > horizon_ + kRankEvery) skill_.Rank(name, device.errors);
}

void FleetForecasts::Forget(const std::string& name, const DeviceForecasts& device) {
  Count(device, -1);
  skill_.Forget(name);
}

void FleetForecasts::Transfer(Archive& archive, const Renamings& names) {
  const Renaming& targets = names.targets;
  targets.Transfer(archive, evidence_);
  intervals_.Transfer(archive, names);
  scoreboard_.Transfer(archive, targets);
  TransferParts(archive, usual_weights_);
  archive(weights_seen_, alerts_, turns_);
  if (archive.version() < 2) return;
  StepList::OfBands<WideBands>(names).Transfer(archive, targets, seasonal_evidence_);
  StepList::OfBands<NarrowBands>(names).Wide(2).Transfer(archive, targets, calibrations_);
  skill_.Transfer(archive, names);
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
