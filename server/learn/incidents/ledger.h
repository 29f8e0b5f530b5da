#pragma once

#include <algorithm>
#include <bitset>
#include <string>
#include <string_view>
#include <vector>

#include "base/incident.h"

namespace tidemill {

inline constexpr double kHourSeconds = 3600, kDaySeconds = 24 * kHourSeconds, kMonthSeconds = 30 * kDaySeconds;

// Where a device stands in time, at one of its steps.
struct Moment {
  Nanos time = kNoTime;
  // The seconds that its samples have covered, which leaves out its silences. Every rule counts by this, so that none
  // is upset by a gap, a clock that is set, or samples with no times.
  double age = 0;
  double spacing = 0;  // the usual seconds between its samples
  // Hours of the local clock since 1970, or -1 if it has no times or is less than an hour old.
  int64_t hour = -1;
  bool ends_hour = false;  // whether its next sample is due in another

  // The time at which its age was `earlier`, if it has had no gap since.
  Nanos TimeAt(double earlier) const {
    return time == kNoTime ? kNoTime
                           : Later(time, -static_cast<Nanos>(std::min(age - earlier, 1e9) * 1e3 + 0.5) * kMillisecond);
  }
  // Such as "3 h", or "12 samples" if it has no times.
  std::string Since(double earlier) const;
};

constexpr bool IsWeekend(int64_t hour) { return (hour / 24 + 3) % 7 >= 5; }

using IncidentKinds = std::bitset<kIncidentKindNames.size()>;

// The incidents of one device, or of the fleet, at one time. Rules open and resolve them through this.
class Ledger {
 public:
  // `step` tells apart incidents that open at the same time. All that is given must outlive it.
  Ledger(const std::string& device, Nanos now, uint64_t step, IncidentKinds kinds, std::vector<Incident>& open,
         std::vector<Incident>& records)
      : device_(device), now_(now), step_(step), kinds_(kinds), open_(open), records_(records) {}

  // The same, for no other kinds than these.
  Ledger Only(IncidentKinds kinds) const { return {device_, now_, step_, kinds_ & kinds, open_, records_}; }

  bool IsOpen(IncidentKind kind, std::string_view input) const;
  // Sets the id, the device and the time. It does nothing if that subject is open, or that kind is not wanted.
  void Open(Incident incident);
  // It does nothing unless that subject is open.
  void Resolve(IncidentKind kind, std::string_view input, double value, std::string summary);

 private:
  std::vector<Incident>::iterator Find(IncidentKind kind, std::string_view input) const;

  const std::string& device_;
  Nanos now_;
  uint64_t step_;
  IncidentKinds kinds_;
  std::vector<Incident>& open_;
  std::vector<Incident>& records_;
};

// 0.5 for evidence that has just reached its `threshold`, and towards 1 beyond.
inline double ScoreAgainst(double evidence, double threshold) { return evidence / (evidence + threshold); }

}  // namespace tidemill
