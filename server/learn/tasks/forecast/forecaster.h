#pragma once

#include <cstdint>
#include <vector>

#include "learn/tasks/forecast/fleet_forecasts.h"
#include "learn/tasks/forecast/packed_forecast.h"
#include "learn/tasks/forecast/parts/forecast_part.h"
#include "learn/tasks/forecast/target_range.h"

namespace tidemill {

// Blends the parts of a device's forecast, and gives it an interval and quantiles. It has no state, and changes only
// the device, so any number of threads may use it.
class Forecaster {
 public:
  // `unpacker` must outlive it.
  Forecaster(const LearnerOptions& options, const ForecastUnpacker& unpacker);

  // Fits the device's blends if that is due, and keeps what the Settler will need. If the forecast is `wanted`, sets it
  // in `result`, but for its times. One of several steps is left in `packed` too, which has its shape.
  void Give(const ForecastBasis& basis, const FleetForecasts& fleet, bool wanted, DeviceForecasts& device,
            PackedForecast& packed, Result& result, ForecastReport& report) const;
  // Only sets the forecast, in `packed`.
  void Publish(const ForecastBasis& basis, const FleetForecasts& fleet, const DeviceForecasts& device,
               PackedForecast& packed) const;

 private:
  // What all steps of one target's forecast share.
  struct Source {
    const ForecastBasis& basis;
    const FleetForecasts& fleet;
    const DeviceForecasts& device;
    size_t target;
    TargetRange range;
  };

  Source SourceOf(const ForecastBasis& basis, const FleetForecasts& fleet, const DeviceForecasts& device,
                  size_t target) const {
    return {basis, fleet, device, target, ranges_[target].With(basis.targets[target].sign)};
  }
  void Refit(const ForecastBasis& basis, const FleetForecasts& fleet, DeviceForecasts& device,
             ForecastReport& report) const;
  // A forecast of one step with no seasons, quantiles or cycles, for all targets at once.
  void GivePlainStep(const ForecastBasis& basis, const FleetForecasts& fleet, DeviceForecasts& device,
                     Result& result) const;
  // Sets the parts, the value and the interval of `open`, and with seasons or if they are `needed` its knots.
  void Compose(const Source& source, size_t step, bool needed, OpenStep& open) const;
  void ComposeSeasonal(const Source& source, size_t step, OpenStep& open) const;
  void Write(const Source& source, size_t step, const OpenStep& open, PackedForecast& packed) const;
  // Adds a composed step to those that wait for their outcome.
  void Keep(const Source& source, size_t step, float weight, OpenStep& open, DeviceForecasts::Further& further) const;
  void KeepFurtherSteps(const ForecastBasis& basis, const FleetForecasts& fleet, DeviceForecasts& device) const;

  const ForecastUnpacker& unpacker_;
  const ValueKernels& kernels_ = BestValueKernels();
  size_t horizon_, bands_;
  bool blend_;
  float per_half_width_;  // gives a Laplace distribution's mean size
  KnotPlace lower_, upper_;
  std::vector<KnotPlace> quantiles_;
  std::vector<TargetRange> ranges_;
  std::vector<double> mins_, resting_mins_, maxes_;  // of those
  bool cyclic_ = false;                              // any of them
  std::vector<float> roots_;                         // of 1 to the horizon
};

}  // namespace tidemill
