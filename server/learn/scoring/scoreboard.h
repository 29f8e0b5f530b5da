#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "compute/network.h"
#include "learn/state/compatibility.h"
#include "learn/stats.h"

namespace tidemill {

// The loss of one output that is `error` off.
inline double LossOf(Loss loss, double error) {
  const double size = std::abs(error);
  return loss == Loss::kHuber && size > kHuberDelta ? kHuberDelta * (size - kHuberDelta / 2) : error * error / 2;
}

// Sums up how the predictions that were given out have fared, over the model's life and lately.
class Scoreboard {
 public:
  // Squared errors of one column.
  struct Errors {
    double count = 0;
    double ours = 0, baseline = 0;  // in the device's units
    // In scaled units and capped, so that all devices count alike.
    double scaled = 0, scaled_baseline = 0;
    ByPart<double> scaled_parts = {};
    double intervals = 0, covered = 0;

    void Add(const Errors& other, double weight = 1);
    void Transfer(Archive& archive) {
      archive(count, ours, baseline, scaled, scaled_baseline);
      archive.Each(std::span(scaled_parts).first(StoredParts(archive.version())));
      archive(intervals, covered);
    }
  };

  Scoreboard(size_t columns, size_t classes);

  void AddErrors(size_t column, const Errors& errors, double weight = 1) {
    pending_.columns[column].Add(errors, weight);
  }
  void AddClass(int actual, int predicted, int baseline);
  // Ends one sample.
  void AddLoss(double loss);

  // Tells Amend when a sample was scored.
  uint32_t age() const;
  // Counts a sample `weight` more times, as if that had been done at the age `then`. `score` adds its errors or its
  // class, and returns its loss. It leaves drift and the number of samples alone.
  void Amend(uint32_t then, double weight, absl::FunctionRef<double()> score);

  // Fills the scores, the parts' error ratios and drift.
  void Read(LearnerStats& stats) const;
  void Transfer(Archive& archive, const Renaming& columns);

 private:
  struct ClassCounts {
    double actual = 0, predicted = 0, right = 0, baseline_right = 0;

    void Transfer(Archive& archive) { archive(actual, predicted, right, baseline_right); }
  };
  struct Sums {
    double samples = 0, loss = 0;
    std::vector<Errors> columns;
    std::vector<ClassCounts> classes;

    void Add(const Sums& other, double weight = 1);
    // After a subtraction, zeroes what only rounding has left.
    void Tidy();
    Errors Total() const;
    void Read(Scores& scores) const;
  };

  void FollowDrift(double loss);

  Sums zero_, pending_, recent_, lifetime_;
  mutable Sums scratch_;
  double losses_ = 0;  // counted
  double quick_loss_ = 0, slow_loss_ = 0;
  bool drifting_ = false;
  uint64_t drifts_ = 0;
};

}  // namespace tidemill
