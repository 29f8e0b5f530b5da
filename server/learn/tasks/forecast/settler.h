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

  // Returns the mean loss of the first steps, or kMissing, and sets the `errors` of those, by target. Adds to `report`
  // what the fleet is to learn.
  double Settle(const ForecastBasis& basis, DeviceForecasts& device, std::span<double> errors,
                ForecastReport& report) const;

 private:
  // Unless Further::open has them too.
  void ScoreFirstSteps(const ForecastBasis& basis, float weight, DeviceForecasts& device, ForecastReport& report) const;
  // `size` is `open.size`, if need be more exactly.
  void Score(const OpenStep& open, double size, bool has_knots, const ForecastBasis::Target& now,
             DeviceForecasts& device, ForecastReport& report) const;
  void Learn(const OpenStep& open, float actual, DeviceForecasts& device, ForecastReport::Step& settled) const;

  size_t horizon_;
  const ValueKernels& kernels_ = BestValueKernels();
  double huber_delta_;
  float miss_rate_, per_half_width_;  // the second gives a Laplace distribution's mean size
  float per_step_;
  std::vector<TargetRange> ranges_;
  std::vector<float> roots_;  // of 1 to the horizon
};

}  // namespace tidemill
