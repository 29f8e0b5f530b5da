#pragma once

#include <bitset>
#include <string>
#include <string_view>
#include <vector>

#include "base/incident.h"

namespace tidemill {

inline constexpr double kHourSeconds = 3600, kDaySeconds = 24 * kHourSeconds, kMonthSeconds = 30 * kDaySeconds;

// A step of a device, as it is remembered.
struct Mark {
  Nanos time = kNoTime;
  // The seconds that its samples have covered, which leaves out its silences. What is learnt counts by this, so that it
  // is not upset by a gap, a clock that is set, or samples with no times.
  double age = 0;

  void Transfer(Archive& archive) {
    archive(time, age);
    archive.Require(age >= -1e18 && age <= 1e18);
  }
};

// Where a device stands in time, at its latest step.
struct Moment : Mark {
  double spacing = 0;  // the usual seconds between its samples
  // Hours of the local clock since 1970, or -1 if it has no times or is less than an hour old.
  int64_t hour = -1;
  bool ends_hour = false;  // whether its next sample is due in another

  // As if it had had no gap.
  Mark Ago(double seconds) const;
  // By the clock, or failing that by its age.
  double SecondsSince(const Mark& earlier) const;
  // Such as "3 h", or "12 samples" if it has no times.
  std::string Span(double seconds) const;
  std::string Since(const Mark& earlier) const { return Span(SecondsSince(earlier)); }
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

// How long the trouble had lasted when `incident` opened, which is all that is known of an old one. 0 with no times.
inline double SecondsToOpen(const Incident& incident) {
  return incident.started == kNoTime || incident.time < incident.started
             ? 0
             : ToSeconds(Between(incident.started, incident.time));
}

// 0.5 for evidence that has just reached its `threshold`, and towards 1 beyond.
inline double ScoreAgainst(double evidence, double threshold) { return evidence / (evidence + threshold); }

}  // namespace tidemill
