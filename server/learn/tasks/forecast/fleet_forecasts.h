#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "learn/options.h"
#include "learn/scoring/scoreboard.h"
#include "learn/scoring/step_bands.h"
#include "learn/shards/per_shard.h"
#include "learn/tasks/forecast/fitting/calibration.h"
#include "learn/tasks/forecast/open_forecasts.h"

namespace tidemill {

// What the devices of one shard hand in: how the forecasts that they settled have fared, and what they have opened.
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

  // Of one sample.
  struct Sample {
    const ForecastReport* lists;
    uint32_t first_step, end_step, first_refitted, end_refitted;
    double loss;
    float turns;  // the fleet's samples since the device's last
    float lag;    // and those that will pass, on average, before devices see what this teaches
    bool training;
  };

  // Adds a device to the counts, or with -1 takes it out.
  void Count(const DeviceForecasts& device, int sign) {
    devices += device.samples > 0 ? sign : 0;
    if (device.further != nullptr) open_steps += sign * std::ssize(device.further->open);
  }

  std::vector<Step> steps;
  std::vector<ByPart<float>> refitted;  // the weights of the blends that have been fitted anew
  int64_t devices = 0, open_steps = 0;  // more than before
};

// What a fleet has learnt of its forecasts. Devices read it as the last round left it, and change it only by the
// reports that they hand in.
class FleetForecasts {
 public:
  FleetForecasts(const LearnerOptions& options, size_t shards);

  // The samples that have been merged.
  uint64_t turns() const { return turns_; }
  const BlendEvidence& evidence(size_t target) const { return published_.evidence[target]; }
  const BlendEvidence& seasonal_evidence(size_t target, size_t band) const {
    return published_.seasonal_evidence[target * wide_bands_ + band];
  }
  const Intervals& intervals() const { return published_.intervals; }
  const Calibration& calibration(size_t target, size_t step, bool seasonal) const {
    return published_.calibrations[PlaceOf(target, step, seasonal)];
  }
  // How many of a target's further steps a device should keep open from one forecast, on average.
  double keeping_rate(bool hurried) const;
  uint64_t open_bytes() const { return live_.open_steps * sizeof(OpenStep); }

  // Shards call these two at once. The second is for when the device has given its forecast.
  ForecastReport& report(size_t shard) { return reports_[shard]; }
  void Post(Seat seat, const ForecastReport::Sample& sample, const std::string& name, const DeviceForecasts& device);
  // As Task's. The names that were posted must still be there.
  void Merge(size_t shards, bool ends_round);

  // Of one that has been restored.
  void Count(const DeviceForecasts& device) { Count(device, 1); }
  void Forget(const std::string& name, const DeviceForecasts& device);

  void ReadStats(LearnerStats& stats) const;
  void Transfer(Archive& archive, const Renamings& names);

 private:
  struct Shared {
    std::vector<BlendEvidence> evidence;           // by target
    std::vector<BlendEvidence> seasonal_evidence;  // [targets, wide bands]
    Intervals intervals;
    std::vector<Calibration> calibrations;  // [targets, narrow bands, without and with seasons]
    uint64_t devices = 0, open_steps = 0;

    void TransferPlain(Archive& archive, const Renamings& names);
    void TransferSeasonal(Archive& archive, const Renamings& names);
  };
  struct Ranked {
    const std::string* name;
    AbsoluteErrors errors;
  };

  void Absorb(const ForecastReport::Sample& sample);
  void Absorb(const ForecastReport::Step& step, const ForecastReport::Sample& sample);
  void Count(const DeviceForecasts& device, int sign);
  size_t PlaceOf(size_t target, size_t step, bool seasonal) const {
    return 2 * (target * narrow_bands_ + NarrowBands::Of(step)) + (seasonal ? 1 : 0);
  }

  size_t horizon_, narrow_bands_, wide_bands_;
  bool blend_;
  float tail_;
  size_t targets_;
  Shared live_, published_;
  Scoreboard scoreboard_;
  SkillBoard skill_;
  ByPart<float> usual_weights_ = {};  // a moving average of those in use
  float weights_seen_ = 0;
  uint64_t alerts_ = 0;  // as versions 1 and 2 stored them; the watch counts the rest
  uint64_t turns_ = 0;
  PerShard<ForecastReport> reports_;
  Inbox<ForecastReport::Sample> samples_;
  Inbox<Ranked> ranked_;
};

// A plain blend's evidence counts a whole forecast as this many outcomes.
inline float OutcomesOfAForecast(size_t horizon) { return static_cast<float>(std::min<size_t>(horizon, 32)); }

}  // namespace tidemill
