#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "learn/devices/prefetch.h"
#include "learn/incidents/incident_watch.h"
#include "learn/incidents/ledger.h"
#include "learn/incidents/rhythm.h"

namespace tidemill {

// Opens a `silent` incident for a device that is overdue by its own rhythm, or one for the fleet if most are at once.
// Devices whose values are held have no rhythm: they are overdue after `hold_for`, or soon after they say they are
// gone.
//
// It has a clock of its own, which runs only while samples could be heard: in a service as CheckOverdue says, and in a
// file as its rows' times move on. It sees samples as they are fed, ahead of their answers.
class SilenceWatch {
 public:
  // What it keeps in a device.
  struct Sender {
    static constexpr uint32_t kNowhere = UINT32_MAX;

    WatchState* state = nullptr;
    Nanos last = kNoTime, arrival = kNoTime;  // of its newest sample
    Nanos opened = kNoTime;                   // its last incident
    Rhythm rhythm;
    float last_length = 0;  // of an incident, in seconds
    uint32_t place = kNowhere;
  };

  // `host` and `records` must outlive it.
  SilenceWatch(const LearnerOptions& options, WatchHost& host, IncidentKinds kinds, std::vector<Incident>& records)
      : host_(host),
        kinds_(kinds),
        records_(records),
        hold_for_(HoldsValues(options) ? options.hold_for : 0),
        row_(options.resample) {}

  absl::Status Hear(const Sample& sample, Sender& sender);
  void Prefetch(const Sender& sender) const {
    if (sender.place != Sender::kNowhere) PrefetchOne(&entries_[sender.place]);
  }
  absl::Status Check(Nanos elapsed, Nanos now);
  // How often Check is worth calling.
  Nanos period() const;
  // How many samples it has missed, if it is overdue, and otherwise 0.
  double Overdue(const Sender& sender) const;

  void Remove(Sender& sender);
  // `sender` is null for the fleet.
  void Excuse(const Incident& incident, bool was_open, Sender* sender);
  const std::vector<Incident>& outage() const { return outage_; }
  Nanos now() const { return now_; }

  void Transfer(Archive& archive);
  void Transfer(Archive& archive, Sender& sender);
  // After reading one that was heard by another learner's clock.
  void Adopt(Sender& sender);

 private:
  // Apart from the devices, so that a search is quick.
  struct Entry {
    Nanos heard = 0;
    float patience = 0;  // in seconds; 0 with no rhythm
    bool silent = false;
    bool gone = false;  // by its own word, if its values are held
    Sender* sender = nullptr;
  };
  struct Census {
    std::vector<Entry*> overdue;
    size_t late = 0;  // by half of their patience or more
    size_t on_time = 0;
    size_t alive = 0;  // heard of late, or since the outage opened
  };

  Entry& EntryOf(Sender& sender);
  float PatienceOf(const Sender& sender, bool gone = false) const;
  void HearGone(Sender& sender);
  std::string SummaryOf(const Entry& entry, double quiet) const;
  double Quiet(const Entry& entry, Nanos clock) const { return ToSeconds(clock - std::max(entry.heard, amnesty_)); }
  bool Covered(const Entry& entry) const { return !outage_.empty() && entry.heard <= outage_clock_; }
  bool Excuses(double outage) const { return clock_ < excused_until_ && outage <= excused_outage_; }
  Ledger LedgerOf(Sender& sender, Nanos time);
  Ledger FleetLedger(Nanos time) { return {no_name_, time, 0, kinds_, outage_, records_}; }

  // Moves the clock by a file's row, which came `gap` seconds after the device's last.
  absl::Status FollowFile(Nanos time, double gap, const Sender& sender);
  // Judges each device as it stood at `clock`.
  absl::Status Search(Nanos clock);
  Census Count(Nanos clock);
  void OpenOutage(size_t devices, double seconds, Nanos time);
  void ResolveOutage();

  WatchHost& host_;
  const IncidentKinds kinds_;
  std::vector<Incident>& records_;
  const Nanos hold_for_, row_;  // the first is 0 unless values are held
  const std::string no_name_;
  std::vector<Entry> entries_;

  Nanos clock_ = 0, now_ = kNoTime;
  Nanos amnesty_ = 0;          // no device is taken to have been quiet since before this
  float shortest_ = INFINITY;  // patience, of those that may yet fall silent
  Nanos searched_ = 0;         // the clock then
  uint64_t unsearched_ = 0;    // rows since
  Nanos file_time_ = kNoTime;  // that the fleet has reached
  uint64_t leaper_ = 0;        // the name's hash, if the last row was a device's first after a gap in which none came
  std::vector<Incident> outage_;                        // if it is open
  Nanos outage_clock_ = -1, outage_started_ = kNoTime;  // of the last
  float excused_outage_ = 0;                            // seconds that one must last, after a false mark
  float outage_length_ = 0;
  Nanos excused_until_ = 0;
};

}  // namespace tidemill
