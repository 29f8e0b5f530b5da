#include "learn/tasks/forecast/fleet_forecasts.h"

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

constexpr size_t kMostKept = 32;
constexpr float kFleetMemory = 4000;  // in samples

}  // namespace

KeptForecasts::KeptForecasts(size_t horizon)
    : stride((horizon + kMostKept - 1) / kMostKept), count(horizon == 1 ? 0 : (horizon + stride - 1) / stride) {}

FleetForecasts::FleetForecasts(const LearnerOptions& options)
    : horizon_(options.schema.horizon),
      blend_(options.blend),
      memory_(kFleetMemory * KeptForecasts(horizon_).per_sample()),
      evidence_(options.schema.targets.size()),
      intervals_(options.schema.outputs(), options.coverage),
      scoreboard_(evidence_.size(), 0) {}

void FleetForecasts::Absorb(const ForecastReport& report, bool training) {
  ++turns_;
  if (report.alert) ++alerts_;
  bool ended = std::isnan(report.loss);
  for (const ForecastReport::Step& step : report.steps) {
    // The loss is that of the first steps, and ends the sample as far as the scoreboard's sums go.
    if (!ended && step.output != step.target * horizon_) {
      scoreboard_.AddLoss(report.loss);
      ended = true;
    }
    scoreboard_.AddErrors(step.target, step.errors);
    if (step.errors.intervals == 0) continue;
    if (training) evidence_[step.target].Add(step.forecasts, step.actual, memory_);
    intervals_.Adapt(step.output, step.errors.covered > 0, step.meanwhile);
  }
  if (!ended) scoreboard_.AddLoss(report.loss);
}

void FleetForecasts::NoteWeights(std::span<const BlendWeights> fitted) {
  for (const BlendWeights& weights : fitted) {
    weights_seen_ = std::min<float>(weights_seen_ + 1, 32 * evidence_.size());
    for (size_t part = 0; part < kParts; ++part)
      usual_weights_[part] += (weights[part] - usual_weights_[part]) / weights_seen_;
  }
}

void FleetForecasts::Transfer(Archive& archive, const Renaming& targets) {
  targets.Transfer(archive, evidence_);
  intervals_.Transfer(archive, targets, horizon_);
  scoreboard_.Transfer(archive, targets);
  TransferParts(archive, usual_weights_);
  archive(weights_seen_, alerts_, turns_);
}

void FleetForecasts::ReadStats(LearnerStats& stats) const {
  scoreboard_.Read(stats);
  stats.alerts = alerts_;
  for (size_t part = 0; part < kParts; ++part) {
    stats.parts[part].weight = weights_seen_ > 0 ? usual_weights_[part] : kMissing;
    if (!blend_ && part != kLstmPart) stats.parts[part].error_ratio = kMissing;
  }
}

}  // namespace tidemill
