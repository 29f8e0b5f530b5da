#include "learn/devices/device_clock.h"

#include <algorithm>

namespace tidemill {
namespace {

// A leap of this many spacings may be a wrong timestamp. Smaller ones are ordinary reordering.
constexpr Nanos kWildLeap = 16;

}  // namespace

bool DeviceClock::Admit(Nanos time) {
  if (time >= newest_) {
    if (time > newest_) before_newest_ = newest_;
  } else if (!NewestWasWild(time)) {
    late_run_ =
        late_run_ == 0 || time < last_late_ ? kStoppedFactor : late_run_ + (time > last_late_ ? kStoppedFactor : 1);
    last_late_ = time;
    if (late_run_ < kSetBackRun * kStoppedFactor) return false;
    before_newest_ = kNoTime;
  }
  newest_ = time;
  late_run_ = 0;
  return true;
}

// True if the newest sample leapt ahead, and `time` carries on from the one before it.
bool DeviceClock::NewestWasWild(Nanos time) const {
  if (before_newest_ == kNoTime || time < before_newest_) return false;
  const Nanos leap = Between(before_newest_, newest_);
  const Nanos step = Between(before_newest_, time);
  // Readings of one `resample` row all have its time, which tells nothing of the spacing.
  const Nanos usual = distance_count_ > 1 ? spacing_ : step > 0 ? step : kDay;
  return leap / kWildLeap > usual && step < leap / 2;
}

double DeviceClock::Advance(Nanos time) {
  if (time == kNoTime) return 1;
  const Nanos previous = previous_;
  previous_ = time;
  confirmed_ = std::min(previous, time);
  if (previous == kNoTime || time < previous) return 1;

  const Nanos distance = Between(previous, time);
  const double spacings = spacing_ > 0 ? static_cast<double>(distance) / static_cast<double>(spacing_) : 1;
  if (distance == 0) return spacings;
  std::shift_right(distances_.begin(), distances_.end(), 1);
  distances_[0] = distance;
  if (distance_count_ < distances_.size()) ++distance_count_;
  if (distance != spacing_) {
    auto sorted = distances_;
    std::ranges::sort(sorted);  // those not yet known are 0, and come first
    spacing_ = sorted[sorted.size() - 1 - distance_count_ / 2];
  }
  return spacings;
}

}  // namespace tidemill
