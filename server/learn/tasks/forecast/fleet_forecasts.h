#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "learn/options.h"
#include "learn/scoring/scoreboard.h"
#include "learn/tasks/forecast/blend.h"
#include "learn/tasks/forecast/intervals.h"

namespace tidemill {

// What a device hands in of one sample: how the forecasts that it settled have fared.
struct ForecastReport {
  struct Step {
    uint32_t target, output;
    Scoreboard::Errors errors;
    // These count only if `errors.intervals` does, which needs the forecast to have had a unit.
    ByPart<float> forecasts;
    float actual;
    float meanwhile;  // as in Intervals::Adapt
  };

  std::vector<Step> steps;
  double loss = kMissing;
  bool alert = false;
  std::vector<double> actuals, errors;  // by target, of the step just ahead
};

// Which of a device's forecasts are kept until all their steps are settled. Keeping every one would take memory in the
// square of the horizon, so of the others only the first step is scored.
struct KeptForecasts {
  explicit KeptForecasts(size_t horizon);

  // How many steps a sample settles.
  float per_sample() const { return static_cast<float>(count > 0 ? count : 1); }

  size_t stride;  // one forecast in this many
  size_t count;   // at a time
};

// What a fleet has learnt of its forecasts. Devices only read it: it changes by the reports that they hand in.
class FleetForecasts {
 public:
  explicit FleetForecasts(const LearnerOptions& options);

  // The number of the next sample among the fleet's. A query takes none.
  uint64_t NextTurn(bool query) const { return turns_ + (query ? 0 : 1); }
  const BlendEvidence& evidence(size_t target) const { return evidence_[target]; }
  const Intervals& intervals() const { return intervals_; }

  void Absorb(const ForecastReport& report, bool training);
  // Of blends that have just been fitted.
  void NoteWeights(std::span<const BlendWeights> fitted);

  void ReadStats(LearnerStats& stats) const;
  void Transfer(Archive& archive, const Renaming& targets);

 private:
  size_t horizon_;
  bool blend_;
  float memory_;  // of the evidence, in steps
  std::vector<BlendEvidence> evidence_;
  Intervals intervals_;
  Scoreboard scoreboard_;
  BlendWeights usual_weights_ = {};  // a moving average of those in use
  float weights_seen_ = 0;
  uint64_t alerts_ = 0, turns_ = 0;
};

}  // namespace tidemill
