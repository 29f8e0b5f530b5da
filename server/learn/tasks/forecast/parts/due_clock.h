#pragma once

#include <cstdint>

#include "base/archive.h"
#include "base/clock.h"

namespace tidemill {

// Tells when what was forecast for a device has its outcome. Seasons that follow the clock forecast for a time, so
// the sample that settles a step is then the first near that time. Otherwise steps are counted.
class DueClock {
 public:
  // Moves to a sample at `time`, or if that is kNoTime on by `steps`. False if the old dues have lost their meaning.
  bool Advance(Nanos time, uint32_t steps, Nanos spacing) {
    const bool timed = time != kNoTime, carries_on = timed == timed_ && (!timed || time >= now_);
    now_ = timed ? time : carries_on ? Later(now_, steps) : 0;
    spacing_ = timed ? spacing : 1;
    timed_ = timed;
    return carries_on;
  }

  // Of the step that is so far `ahead`, from 1. `time` is that step's, if it has one.
  int64_t Due(int64_t ahead, Nanos time) const { return timed_ ? time : Later(now_, ahead); }
  bool Reached(int64_t due) const { return due <= Later(now_, spacing_ / 2); }
  // Of one that is reached: whether the last sample came too late to settle it.
  bool Missed(int64_t due) const { return due < Later(now_, -(spacing_ / 2)); }

  void Transfer(Archive& archive) { archive(now_, timed_); }

 private:
  int64_t now_ = 0, spacing_ = 1;
  bool timed_ = false;
};

}  // namespace tidemill
