#pragma once

#include <cstdint>

#include "base/archive.h"
#include "base/clock.h"
#include "base/sample.h"

namespace tidemill {

// Turns the readings of a counter into what was used in each row.
//
// A reading that falls, or rises by far more than the busiest row has used, is doubted and counts for nothing yet. If
// the readings come back, it was a dip or a spike. If they go on from there, the meter was reset, rolled over or was
// replaced, and the new level is followed. The old one is remembered, in case they come back after all.
//
// `row` is always the length of a row.
class Meter {
 public:
  // Readings must come in the order of their times.
  void Add(double value, Nanos time, Nanos row);
  // Missing for the first row, and for one with no reading that is believed. After such a gap, a row gets its share.
  double Close(Nanos start, Nanos row);
  // As if the row at `start` had ended with `value`.
  void Resume(double value, Nanos start);

  void Transfer(Archive& archive);

 private:
  struct Reading {
    double value = kMissing;
    Nanos time = kNoTime;

    void Transfer(Archive& archive) { archive(value, time); }
  };

  double used() const { return banked_ + (level_.value - base_); }
  // What would be used between them at the pace of the busiest row, and at least what that row used.
  double Reach(const Reading& from, const Reading& to, Nanos row) const;
  bool Follows(const Reading& from, const Reading& to, Nanos row, double share_of_total) const;
  bool ComesBack(const Reading& reading, Nanos row) const;
  void Believe(const Reading& reading);
  void AddToDoubted(const Reading& reading, Nanos row);
  void Doubt(const Reading& reading, Nanos row);
  // What was used on the way from the level to the first doubted reading, if it is lower or higher.
  double UsedInFall(Nanos row) const;
  bool RiseIsUse(Nanos row) const;
  bool PaceExplainsRise(Nanos row) const;
  // Counts on from `value`, with `credit` for the way there.
  void Rebase(double value, double credit);

  Reading level_;                 // the newest that is believed
  double below_ = kMissing;       // the level before its last rise
  double base_ = 0, banked_ = 0;  // see used()
  double busiest_ = 0;            // it fades
  Reading first_doubted_, last_doubted_;
  Reading former_;                // the level that was last given up
  double origin_ = 0;             // the present level's value that stands for it
  Nanos previous_row_ = kNoTime;  // the last with a reading that was believed
  uint8_t doubts_ = 0;            // readings in a row that agree with each other
  bool racing_ = false;           // whether they will agree only if more keep their pace
  bool believed_ = false;         // in this row
};

}  // namespace tidemill
