#pragma once

#include <cstdint>
#include <vector>

#include "base/result.h"
#include "learn/tasks/forecast/fleet_forecasts.h"
#include "learn/tasks/forecast/parts/forecast_part.h"
#include "learn/tasks/forecast/target_range.h"

namespace tidemill {

// Scores a device's forecasts once the values that they foretold have come. It has no state, and changes only the
// device, so any number of threads may use it.
class Settler {
 public:
  explicit Settler(const LearnerOptions& options);

  // Sets the loss of `result`, and `report` to what the fleet is to learn.
  void Settle(const ForecastBasis& basis, uint64_t turn, DeviceForecasts& device, Result& result,
              ForecastReport& report) const;

 private:
  // Returns the mean loss, or kMissing. They are `scored` unless Further::open has them too.
  double SettleFirstSteps(const ForecastBasis& basis, bool scored, DeviceForecasts& device,
                          ForecastReport& report) const;
  // `size` is `open.size`, if need be more exactly.
  void Score(const OpenStep& open, double size, bool has_knots, const ForecastBasis::Target& now,
             DeviceForecasts& device, ForecastReport& report) const;
  void Learn(const OpenStep& open, float actual, DeviceForecasts& device, ForecastReport::Step& settled) const;

  size_t horizon_;
  Loss loss_;
  float miss_rate_, per_half_width_;  // the second gives a Laplace distribution's mean size
  float per_step_;
  std::vector<TargetRange> ranges_;
  std::vector<float> roots_;  // of 1 to the horizon
};

}  // namespace tidemill
