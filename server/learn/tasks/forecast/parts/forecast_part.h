#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/forecast_parts.h"
#include "base/random.h"
#include "compute/mixer.h"
#include "learn/tasks/forecast/parts/due_clock.h"
#include "learn/tasks/task.h"

namespace tidemill {

// What seasons say of one output besides their forecast, in the same units.
struct SeasonalOutlook {
  Knots knots;                 // NaN if they have nothing to say, and then their part means nothing
  float yesterday, last_week;  // the baselines; NaN on a device's first day
};

// What a forecast is made from. An output is one step ahead of one target. It is given as the change from `from`, in
// units of `step` times the root of the steps ahead.
struct ForecastBasis {
  struct Target {
    double actual;  // this sample's value, or kMissing
    double from;    // the best guess at where it now stands
    double step;    // its usual change from one sample to the next
    Sign sign;
  };

  // A view of the batch's own numbers, if every input is a target.
  struct Targets {
    Target operator[](size_t target) const {
      return {actuals[target], readings.level[target], readings.step[target], SignOf(readings.sign[target])};
    }

    const double* actuals = nullptr;
    Readings readings;
  };

  Targets targets;
  Seat seat;
  size_t slot = 0;    // in its chunk
  uint64_t turn = 0;  // its number among the fleet's steps
  Rounds::Place place;
  Nanos time = kNoTime, spacing = 0;
  uint32_t ticks = 1;  // usual spacings since the device's last sample
  uint64_t key = 0;    // of the device
  bool query = false;  // nothing that devices share may change
  bool training = false, hurried = false;

  // What the first step of a forecast stands for when it is scored, or 0 if it is not. Under load, a quarter are.
  float FirstStepWeight(uint64_t sample) const { return !hurried ? 1.0F : Mix(key + sample) % 4 == 0 ? 4.0F : 0.0F; }

  // These two serve a DueClock.
  bool Advance(DueClock& clock) const {
    return clock.Advance(seasonal && timed ? time : kNoTime, seasonal ? ticks : 1, spacing);
  }
  int64_t Due(const DueClock& clock, size_t step) const {
    return clock.Due(static_cast<int64_t>(step) + 1, times.empty() ? kNoTime : times[step]);
  }

  int steps = 0;              // that are wanted: the horizon, or where `forecast_every` passes the sample over, 1
  std::vector<Nanos> times;   // [horizon], or none
  std::vector<double> known;  // [1 + horizon, known_ahead], from the sample's own time on

  // And these by the parts, each as [targets, horizon].
  ByPart<std::vector<float>> parts;
  bool seasonal = false;  // if not, the seasons' part and `outlooks` mean nothing
  bool timed = false;     // whether the seasons forecast for `times`, and not for a number of steps
  bool has_days = false;  // whether the seasons are the clock's, so that yesterday and last week are baselines
  std::vector<SeasonalOutlook> outlooks;
};

// What a part keeps for one device.
struct PartState {
  virtual ~PartState() = default;
};

// One of kForecastParts. It writes its own list of ForecastBasis::parts in Prepare or in Answer, which shards call as
// they do TaskShard's. The part itself holds what the fleet shares, and `state` is what NewDevice gave.
class ForecastPart {
 public:
  virtual ~ForecastPart() = default;

  virtual std::unique_ptr<PartState> NewDevice() const { return nullptr; }
  virtual void Prefetch(const PartState* /*state*/, int /*stage*/) const {}
  virtual size_t chunk_size(size_t /*shard*/) { return 1; }
  virtual void Prepare(std::span<const float> /*network*/, PartState* /*state*/, ForecastBasis& /*basis*/) {}
  virtual void Answer(PartState* /*state*/, ForecastBasis& /*basis*/) {}
  virtual void Merge(size_t /*shards*/, bool /*ends_round*/) {}
  // Forecasts again from the device's last sample, if ForecastBasis::known bears on it. Nothing is learnt.
  virtual void Revise(const PartState* /*state*/, ForecastBasis& /*basis*/) {}
  // As Task's. `time` is that of the device's last step.
  virtual DeviceHistory Past(const PartState* /*state*/, Nanos /*time*/) const { return {}; }
  virtual void Forget(PartState* /*state*/) {}
  virtual void ReadStats(LearnerStats& /*stats*/) const {}
  // As Task's.
  virtual void SetSpareBytes(uint64_t /*bytes*/) {}
  virtual uint64_t grown_bytes() const { return 0; }

  virtual void Transfer(Archive& /*archive*/, const Renamings& /*names*/) {}
  virtual void Transfer(Archive& /*archive*/, const Renamings& /*names*/, PartState* /*state*/) {}
};

}  // namespace tidemill
