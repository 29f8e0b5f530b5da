#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/result.h"
#include "learn/options.h"
#include "learn/scoring/anomaly.h"
#include "learn/scoring/scoreboard.h"
#include "learn/tasks/forecast/blend.h"
#include "learn/tasks/forecast/intervals.h"

namespace tidemill {

// What a forecast is made from, besides the network's outputs.
struct ForecastBasis {
  struct Target {
    double actual;  // this sample's value, or kMissing
    double from;    // the value that the forecast changes are added to
    double step;    // their unit
  };

  std::vector<Target> targets;
  std::vector<float> ridge;  // [targets, horizon]
  bool query = false;        // nothing that devices share may change
  bool training = false;
};

// Blends forecasts, gives them intervals, and keeps them until the values that they foretold have come. Each is then
// scored, and teaches the blend, the intervals and the anomaly score.
class Forecaster {
 public:
  // One device's part.
  class State {
   public:
    State(size_t targets, size_t horizon, size_t forecasts);

   private:
    friend class Forecaster;
    struct Target {
      double last = kMissing;  // what the baseline would repeat
      BlendEvidence evidence;
      BlendWeights weights;
      Intervals::State interval;

      void Transfer(Archive& archive) {
        archive(evidence);
        archive(last, weights.lstm, weights.ridge, interval.error, interval.factor);
      }
    };
    struct Origin {
      double from = kMissing, step = 0, last = kMissing;

      void Transfer(Archive& archive) { archive(from, step, last); }
    };
    struct Given {
      float lstm, ridge, blended, half_width;

      void Transfer(Archive& archive) { archive(lstm, ridge, blended, half_width); }
    };

    uint64_t samples_ = 0;
    uint64_t turn_ = 0;  // of its last sample, among the fleet's
    std::vector<Target> targets_;
    // Open forecasts: first the newest, then a ring of those kept for their further steps.
    std::vector<Origin> origins_;  // [forecasts, targets]
    std::vector<Given> given_;     // [forecasts, targets, horizon]
    AnomalyDetector anomalies_;
  };

  explicit Forecaster(const LearnerOptions& options);

  State NewDevice() const;
  void Answer(const ForecastBasis& basis, std::span<const float> lstm, State& state, Result& result);
  void ReadStats(LearnerStats& stats) const;

  void Transfer(Archive& archive, const Renaming& targets);
  void Transfer(Archive& archive, const Renaming& targets, State& state) const;

 private:
  // Scores step `step` (from 0) of open forecast `forecast`. Returns the mean loss, or kMissing.
  double Settle(const ForecastBasis& basis, size_t forecast, size_t step, State& state);
  void Give(const ForecastBasis& basis, std::span<const float> lstm, State& state, Result& result);

  size_t targets_, horizon_;
  size_t stride_;  // every forecast's first step is scored, and all steps of every stride_-th
  size_t kept_;    // the length of the ring
  bool blend_;
  Loss loss_;
  double alert_threshold_;

  std::vector<float> roots_;  // of 1 to the horizon
  std::vector<BlendEvidence> fleet_evidence_;
  Intervals intervals_;
  Scoreboard scoreboard_;
  BlendWeights usual_weights_;  // a moving average of those in use
  float weights_seen_ = 0;
  uint64_t alerts_ = 0, turns_ = 0;
  std::vector<double> actuals_, errors_;  // of the sample in hand
};

}  // namespace tidemill
