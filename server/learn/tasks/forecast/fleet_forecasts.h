#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "learn/options.h"
#include "learn/scoring/scoreboard.h"
#include "learn/scoring/step_bands.h"
#include "learn/tasks/forecast/calibration.h"
#include "learn/tasks/forecast/open_forecasts.h"

namespace tidemill {

// What a device hands in of one sample: how the forecasts that it settled have fared, and what it has opened.
struct ForecastReport {
  struct Evidence {
    Corrections corrections;
    float actual, weight;
  };
  struct Step {
    uint32_t target, step;
    float weight;
    bool seasonal, has_knots, given;
    Scoreboard::Errors errors;
    // These count only if `errors.intervals` does, which needs the forecast to have had a unit.
    double size;     // 0 if it is not to be compared with the baselines
    bool first_day;  // of a device that is yet to have a yesterday
    AbsoluteErrors absolute, capped;
    Evidence plain, with_seasons;
    Calibration::Outcome outcome;
  };

  std::vector<Step> steps;
  double loss = kMissing;
  float turns = 0;                      // the fleet's samples since the device's last
  std::vector<double> actuals, errors;  // by target, of the step just ahead
  std::vector<ByPart<float>> refitted;  // the weights of the blends that it has fitted anew
};

// What a fleet has learnt of its forecasts. Devices only read it: it changes by the reports that they hand in.
class FleetForecasts {
 public:
  explicit FleetForecasts(const LearnerOptions& options);

  // The number of the next sample among the fleet's. A query takes none.
  uint64_t NextTurn(bool query) const { return turns_ + (query ? 0 : 1); }
  const BlendEvidence& evidence(size_t target) const { return evidence_[target]; }
  const BlendEvidence& seasonal_evidence(size_t target, size_t band) const {
    return seasonal_evidence_[target * wide_bands_ + band];
  }
  const Intervals& intervals() const { return intervals_; }
  const Calibration& calibration(size_t target, size_t step, bool seasonal) const {
    return calibrations_[PlaceOf(target, step, seasonal)];
  }
  // How many of a target's further steps a device should keep open from one forecast, on average.
  double keeping_rate(bool hurried) const;
  uint64_t open_bytes() const { return open_steps_ * sizeof(OpenStep); }

  void Absorb(const ForecastReport& report, bool training);
  // After the device has given its forecast.
  void Review(const ForecastReport& report, const std::string& name, const DeviceForecasts& device);
  // Adds a device to the fleet's counts, or with -1 takes it out.
  void Count(const DeviceForecasts& device, int sign) {
    devices_ += device.samples > 0 ? sign : 0;
    if (device.further != nullptr) open_steps_ += sign * std::ssize(device.further->open);
  }
  void Forget(const std::string& name, const DeviceForecasts& device);

  void ReadStats(LearnerStats& stats) const;
  void Transfer(Archive& archive, const Renamings& names);

 private:
  size_t PlaceOf(size_t target, size_t step, bool seasonal) const {
    return 2 * (target * narrow_bands_ + NarrowBands::Of(step)) + (seasonal ? 1 : 0);
  }

  size_t horizon_, narrow_bands_, wide_bands_;
  bool blend_;
  float tail_;
  std::vector<BlendEvidence> evidence_;           // by target
  std::vector<BlendEvidence> seasonal_evidence_;  // [targets, wide bands]
  Intervals intervals_;
  std::vector<Calibration> calibrations_;  // [targets, narrow bands, without and with seasons]
  Scoreboard scoreboard_;
  SkillBoard skill_;
  ByPart<float> usual_weights_ = {};  // a moving average of those in use
  float weights_seen_ = 0;
  uint64_t alerts_ = 0;  // as versions 1 and 2 stored them; the watch counts the rest
  uint64_t turns_ = 0;
  uint64_t devices_ = 0, open_steps_ = 0;
};

// A plain blend's evidence counts a whole forecast as this many outcomes.
inline float OutcomesOfAForecast(size_t horizon) { return static_cast<float>(std::min<size_t>(horizon, 32)); }

}  // namespace tidemill
