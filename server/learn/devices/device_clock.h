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

  // Whether a sample that states `time` may move the device on. If not, it is late.
  bool Admit(Nanos time);

  // Notes the time, stated or of arrival, of an accepted sample. Returns its distance from the previous one in usual
  // spacings, or 1 if that is not known.
  double Advance(Nanos time);

  // The median of the last few distances; 0 until there is one.
  Nanos spacing() const { return spacing_; }
  // A time that two samples in a row have reached, so that one wild timestamp cannot move it. May be kNoTime.
  Nanos confirmed() const { return confirmed_; }

  void Transfer(Archive& archive) {
    archive(newest_, before_newest_, last_late_, previous_, confirmed_, spacing_, distances_, late_run_);
    archive.Within(distance_count_, 0, std::ssize(distances_));
  }

 private:
  bool NewestWasWild(Nanos time) const;

  Nanos newest_ = kNoTime, before_newest_ = kNoTime;  // stated
  Nanos last_late_ = kNoTime;
  Nanos previous_ = kNoTime, confirmed_ = kNoTime;
  Nanos spacing_ = 0;
  std::array<Nanos, 5> distances_ = {};  // the newest first
  uint8_t distance_count_ = 0;
  uint8_t late_run_ = 0;
};

}  // namespace tidemill
