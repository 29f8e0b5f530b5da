#include "learn/devices/device_clock.h"

#include <algorithm>
#include <utility>

namespace tidemill {
namespace {

// A leap of this many spacings may be a wrong timestamp. Smaller ones are ordinary reordering.
constexpr Nanos kWildLeap = 16;
// A device whose newest time is within this many spacings of the service's own is still sending current readings.
constexpr Nanos kCurrentSpacings = 4;
constexpr Nanos kLeastCurrent = 60 * kSecond;  // or within this, since clocks drift and messages are delayed
constexpr Nanos kLongestOutage = 366 * kDay;   // after which a trusted device may still hand in a backlog
constexpr int kBacklogRun = 4;                 // late samples in order

Nanos CurrentMargin(Nanos spacing) {
  return std::max(kCurrentSpacings * std::min(spacing, kNever / kCurrentSpacings), kLeastCurrent);
}

}  // namespace

bool DeviceClock::Admit(Nanos time, Nanos arrival, const Rules& rules) {
  if (time >= newest_) {
    if (time > newest_) before_newest_ = newest_;
    if (late_run_ > 0 || left_ != kNotLeft || wary_ > 0) WatchForBacklog(time);
  } else if (!GoesBack(time, arrival, rules)) {
    return false;
  }
  newest_ = time;
  late_run_ = 0;
  return true;
}

bool DeviceClock::GoesBack(Nanos time, Nanos arrival, const Rules& rules) {
  if (rules.trusted) {
    // Only the service's own clock can show that it was wrong, or in a file a leap that no outage explains.
    const bool wild = NewestWasWild(time, rules);
    if (arrival == kNoTime) return wild && Between(before_newest_, newest_) > kLongestOutage;
    const auto ahead_by = [&](Nanos margin) {
      return newest_ > Later(arrival, margin) && time <= Later(arrival, margin) && time >= Later(arrival, -margin);
    };
    return ahead_by(Later(kDay, spacing_)) || (wild && ahead_by(CurrentMargin(spacing_)));
  }
  const bool current = NewestIsNow(arrival, rules);
  if (!current && NewestWasWild(time, rules)) {
    left_ = kAsWild;
  } else {
    const int run =
        late_run_ == 0 || time < last_late_ ? kStoppedFactor : late_run_ + (time > last_late_ ? kStoppedFactor : 1);
    late_run_ = std::min(run, kWaryRun * kStoppedFactor);
    last_late_ = time;
    left_ = kNotLeft;
    if (current || late_run_ < (wary_ > 0 ? kWaryRun : kSetBackRun) * kStoppedFactor) return false;
    before_newest_ = kNoTime;
    wary_ = 0;
    left_ = kAsSetBack;
  }
  last_late_ = newest_;
  return true;
}

bool DeviceClock::NewestIsNow(Nanos arrival, const Rules& rules) const {
  if (arrival == kNoTime) return false;
  const Nanos margin = CurrentMargin(spacing_);
  return newest_ <= Later(arrival, margin) && newest_ >= Later(arrival, -std::max(margin, rules.quiet));
}

bool DeviceClock::Far(Nanos from, Nanos to) const { return spacing_ > 0 && Between(from, to) / kWildLeap > spacing_; }

// `time` moves the device on. Old readings were a backlog if it carries on from the time before them.
void DeviceClock::WatchForBacklog(Nanos time) {
  if (wary_ > 0 && time > newest_) --wary_;
  if (late_run_ >= kBacklogRun * kStoppedFactor && Far(last_late_, time)) wary_ = kWaryRun;
  if (left_ == kNotLeft || time < last_late_) return;
  const uint8_t left = std::exchange(left_, kNotLeft);
  if (!Far(newest_, time) || Far(last_late_, time)) return;
  // A clock that shows one wrong time again and again has not carried on.
  if (left == kAsSetBack || time > last_late_) before_newest_ = last_late_;
  if (left == kAsSetBack) wary_ = kWaryRun;
}

// True if the newest sample leapt ahead, and `time` carries on from the one before it.
bool DeviceClock::NewestWasWild(Nanos time, const Rules& rules) const {
  if (before_newest_ == kNoTime || time < before_newest_) return false;
  const Nanos leap = Between(before_newest_, newest_);
  const Nanos step = Between(before_newest_, time);
  // Readings of one `resample` row all have its time, which tells nothing of the spacing.
  const Nanos usual = distance_count_ > 1 ? spacing_ : step > 0 ? step : kDay;
  return leap / kWildLeap > usual && leap > rules.quiet && step < leap / 2;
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
    // Those not yet known are 0, and come first. This order of exchanges sorts five numbers without a branch.
    auto sorted = distances_;
    constexpr std::array<std::array<size_t, 2>, 9> kPairs = {
        {{0, 3}, {1, 4}, {0, 2}, {1, 3}, {0, 1}, {2, 4}, {1, 2}, {3, 4}, {2, 3}}};
    for (const auto [low, high] : kPairs) {
      const Nanos a = sorted[low], b = sorted[high];
      sorted[low] = a < b ? a : b;
      sorted[high] = a < b ? b : a;
    }
    spacing_ = sorted[sorted.size() - 1 - distance_count_ / 2];
  }
  return spacings;
}

void DeviceClock::Transfer(Archive& archive) {
  archive(newest_, before_newest_, last_late_, previous_, confirmed_, spacing_, distances_);
  if (archive.version() >= 3) {
    archive(late_run_, left_, wary_);
    archive.Require((late_run_ == 0 && left_ == kNotLeft) || (last_late_ != kNoTime && newest_ != kNoTime));
  } else {
    auto run = static_cast<uint8_t>(late_run_);
    archive(run);
    late_run_ = last_late_ != kNoTime && newest_ != kNoTime ? run : 0;
  }
  archive.Within(distance_count_, 0, std::ssize(distances_));
}

}  // namespace tidemill
