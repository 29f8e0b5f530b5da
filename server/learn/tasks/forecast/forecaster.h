#pragma once

#include <cstdint>
#include <vector>

#include "base/result.h"
#include "learn/scoring/anomaly.h"
#include "learn/tasks/forecast/fleet_forecasts.h"

namespace tidemill {

// What a forecast is made from.
struct ForecastBasis {
  struct Target {
    double actual;  // this sample's value, or kMissing
    double from;    // the value that the forecast changes are added to
    double step;    // their unit
  };

  std::vector<Target> targets;
  ByPart<std::vector<float>> parts;  // each as ForecastPart gives it
  bool query = false;                // nothing that devices share may change
  bool training = false;
};

// One device's forecasts that are not yet settled, and what it has learnt from those that are.
struct DeviceForecasts {
  struct Target {
    double last = kMissing;  // what the baseline would repeat
    BlendEvidence evidence;
    BlendWeights weights = {};
    Intervals::State interval;

    void Transfer(Archive& archive) {
      archive(evidence, last);
      TransferParts(archive, weights);
      archive(interval.error, interval.factor);
    }
  };
  struct Origin {
    double from = kMissing, step = 0, last = kMissing;

    void Transfer(Archive& archive) { archive(from, step, last); }
  };
  struct Given {
    ByPart<float> parts;
    float blended, half_width;

    void Transfer(Archive& archive) {
      TransferParts(archive, parts);
      archive(blended, half_width);
    }
  };

  uint64_t samples = 0;
  uint64_t turn = 0;  // of its last sample, among the fleet's
  std::vector<Target> targets;
  // Open forecasts: first the newest, then a ring of those kept for their further steps.
  std::vector<Origin> origins;  // [forecasts, targets]
  std::vector<Given> given;     // [forecasts, targets, horizon]
  AnomalyDetector anomalies;
};

// Blends a device's forecasts, gives them intervals, and scores them once the values that they foretold have come. It
// has no state, and changes only the device, so any number of threads may use it.
class Forecaster {
 public:
  explicit Forecaster(const LearnerOptions& options);

  DeviceForecasts NewDevice() const;
  // Sets the loss, the anomaly score and the alert of `result`, and `report` to what the fleet is to learn.
  void Settle(const ForecastBasis& basis, uint64_t turn, DeviceForecasts& device, Result& result,
              ForecastReport& report) const;
  // Then sets its forecast, and `refitted` to the weights of the blends that it fitted anew.
  void Give(const ForecastBasis& basis, const FleetForecasts& fleet, DeviceForecasts& device, Result& result,
            std::vector<BlendWeights>& refitted) const;

  void Transfer(Archive& archive, const Renaming& targets, DeviceForecasts& device) const;

 private:
  // Scores step `step` (from 0) of open forecast `forecast`. Returns the mean loss, or kMissing.
  double SettleStep(const ForecastBasis& basis, size_t forecast, size_t step, float turns, DeviceForecasts& device,
                    ForecastReport& report) const;

  size_t targets_, horizon_;
  KeptForecasts kept_;
  bool blend_;
  Loss loss_;
  double alert_threshold_;
  float miss_rate_;
  std::vector<float> roots_;  // of 1 to the horizon
};

}  // namespace tidemill
