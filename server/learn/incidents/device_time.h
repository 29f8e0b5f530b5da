#pragma once

#include <absl/time/time.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "learn/incidents/ledger.h"

namespace tidemill {

// Turns the times of a device's steps into Moments.
class DeviceTime {
 public:
  void Advance(Nanos time, const absl::TimeZone& zone) {
    const Nanos last = std::exchange(now_.time, time);
    now_.hour = -1;
    if (steps_++ == 0) return;
    const double gap =
        time == kNoTime || last == kNoTime ? now_.spacing : std::max(ToSeconds(Between(last, time)), 0.0);
    // The first gap may be anything. After it, one counts for a few spacings at most.
    const double covered = steps_ == 2 ? gap : std::min(gap, 4 * now_.spacing);
    now_.spacing = std::clamp(std::lerp(now_.spacing, covered, 1.0 / std::min<uint64_t>(steps_ - 1, 16)), 1e-6, 1e9);
    now_.age += covered;
    if (time < 0 || now_.age < kHourSeconds) return;

    const double local = ToSeconds(time) + OffsetAt(time, zone);
    // Hours are cut where they fall between its samples, so that jitter moves none across.
    const double half = std::min(now_.spacing, kHourSeconds) / 2;
    if (std::isnan(phase_)) phase_ = static_cast<float>(std::remainder(local - half / 2, 2 * half) - half / 2);
    const double hours = (local - phase_ + kWeekSeconds) / kHourSeconds;
    now_.hour = static_cast<int64_t>(hours);
    now_.ends_hour =
        hours + now_.spacing / kHourSeconds >= static_cast<double>(now_.hour + 1) + 0.25 * half / kHourSeconds;
  }

  const Moment& now() const { return now_; }
  uint64_t steps() const { return steps_; }
  // Of one of Moment's hours, to the second.
  Nanos MiddleOf(int64_t hour, const absl::TimeZone& zone) const {
    const double local = (static_cast<double>(hour) + 0.5) * kHourSeconds + phase_ - kWeekSeconds;
    return absl::ToUnixNanos(absl::FromCivil(absl::CivilSecond(1970, 1, 1) + std::llround(local), zone));
  }

  void Transfer(Archive& archive) {
    archive(static_cast<Mark&>(now_), now_.spacing, now_.hour, steps_, phase_);
    archive.Require(now_.spacing >= 1e-6 && now_.spacing <= 1e9 && !(std::abs(phase_) > kHourSeconds));
  }

 private:
  static constexpr double kWeekSeconds = 7 * kDaySeconds;  // which keeps the hours of 1970 positive
  static constexpr double kUntimedSpacing = 300;           // what samples with no times are taken to have

  // Zones change their offsets only on a quarter of an hour.
  int32_t OffsetAt(Nanos time, const absl::TimeZone& zone) {
    const auto quarter = static_cast<int32_t>(time / (900 * kSecond));
    if (std::exchange(quarter_, quarter) != quarter) offset_ = zone.At(absl::FromUnixNanos(time)).offset;
    return offset_;
  }

  Moment now_{{}, kUntimedSpacing};
  uint64_t steps_ = 0;
  float phase_ = NAN;  // in seconds
  int32_t quarter_ = -1, offset_ = 0;
};

}  // namespace tidemill
