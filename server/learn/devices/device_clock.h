#pragma once

#include <array>
#include <cstdint>

#include "base/archive.h"
#include "base/clock.h"

namespace tidemill {

// Follows one device's times: which samples are late, and how far apart they usually are.
class DeviceClock {
 public:
  // This many late samples in a row, each later than the last, mean that the clock was set back.
  static constexpr int kSetBackRun = 8;
  // This many times as many that state one time mean that it has stopped.
  static constexpr int kStoppedFactor = 8;

  // For this many samples after a backlog has been seen, it takes as many late ones.
  static constexpr int kWaryRun = 255;

  struct Rules {
    bool trusted = false;  // it is never set back
    Nanos quiet = 0;       // a device that is well may send nothing for this long, whatever its spacing
  };

  // Whether a sample that states `time` may move the device on. If not, it is late. `arrival` may be kNoTime.
  bool Admit(Nanos time, Nanos arrival, const Rules& rules);
  // Of those admitted. May be kNoTime.
  Nanos newest() const { return newest_; }

  // Notes the time, stated or of arrival, of an accepted sample. Returns its distance from the previous one in usual
  // spacings, or 1 if that is not known.
  double Advance(Nanos time);

  // The median of the last few distances; 0 until there is one.
  Nanos spacing() const { return spacing_; }
  // A time that two samples in a row have reached, so that one wild timestamp cannot move it. May be kNoTime.
  Nanos confirmed() const { return confirmed_; }

  void Transfer(Archive& archive);

 private:
  // Why a time that was the newest has been given up.
  enum Left : uint8_t { kNotLeft, kAsWild, kAsSetBack };

  bool GoesBack(Nanos time, Nanos arrival, const Rules& rules);
  bool NewestWasWild(Nanos time, const Rules& rules) const;
  bool NewestIsNow(Nanos arrival, const Rules& rules) const;
  void WatchForBacklog(Nanos time);
  bool Far(Nanos from, Nanos to) const;

  Nanos newest_ = kNoTime, before_newest_ = kNoTime;  // stated
  Nanos last_late_ = kNoTime;                         // or with `left_`, the time that was given up
  Nanos previous_ = kNoTime, confirmed_ = kNoTime;
  Nanos spacing_ = 0;
  std::array<Nanos, 5> distances_ = {};  // the newest first
  uint8_t distance_count_ = 0;
  uint8_t left_ = kNotLeft;
  uint8_t wary_ = 0;  // samples to go
  uint16_t late_run_ = 0;
};

}  // namespace tidemill
