#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "base/archive.h"
#include "base/clock.h"
#include "learn/devices/rows/weighted_sum.h"

namespace tidemill {

// An input whose value holds until its next reading. It gives each row's mean over the time in which it had a value.
//
// `start` is always that of the first row that has not closed, and `turn` is as in WeightedSum.
class HeldValue {
 public:
  // A row's newest readings, among which one that is out of order finds its exact place.
  static constexpr size_t kMostChanges = 32;

  struct Change {
    Nanos time = kNoTime;
    double value = kMissing;  // which ends the value before it

    void Transfer(Archive& archive) { archive(time, value); }
  };

  // A change from before `start` holds from then on, unless a newer one is known. `guessed` says that its time is not
  // by the device's own clock.
  void Add(Change change, bool guessed, Nanos start, double turn);
  double Close(Nanos start, Nanos end, double turn, bool about_zero);

  // These three are for between rows.
  bool holds() const { return !lapsed_ && !std::isnan(first_.value); }
  // Its device is taken to be gone.
  void Lapse() { lapsed_ = true; }
  // Its device's time has gone back, so the times that it knows were wrong, and so was any lapse.
  void Rewind() {
    first_.time = kNoTime;
    lapsed_ = false;
  }

  void Transfer(Archive& archive);

 private:
  void RevokeGuessedEnd(Nanos time);
  void WeighUntil(Nanos time, Nanos start, double turn);
  void MoveOnTo(const Change& change, Nanos start, double turn);

  Change first_;                 // that holds from where `sum_` ends
  std::vector<Change> changes_;  // after it, by time
  WeightedSum sum_;
  double seconds_ = 0;        // that `sum_` covers
  uint32_t summed_ = 0;       // readings
  bool lapsed_ = false;       // of `first_`
  bool guessed_end_ = false;  // whether the last change that came was an end at a guessed time
};

}  // namespace tidemill
