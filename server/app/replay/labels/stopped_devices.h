#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/status.h>

#include <deque>
#include <functional>
#include <string>

#include "app/replay/labels/label_schedule.h"

namespace tidemill {

// Lets time pass for the devices of a replay that have stopped reporting, as the wall clock does in a service: their
// labels become known, and their samples' waits end.
//
// It goes by how far the other devices' clocks have moved since, and not by what they read. So devices may follow one
// another in the files, or disagree about the time.
class StoppedDevices {
 public:
  using EndWaits = std::function<absl::Status(const std::string& device)>;

  // `patience` is how long a sample waits for a label, or 0. `schedule` must outlive this.
  StoppedDevices(Nanos patience, LabelSchedule& schedule, EndWaits end_waits)
      : patience_(patience), schedule_(schedule), end_waits_(std::move(end_waits)) {}

  // For each accepted sample.
  void Note(const std::string& name, Nanos time);
  // Looks at the next device in turn. Called as often as Note, it gets round to each about once a step.
  absl::Status LookAtNext();
  // Ends all waits, and forgets the devices.
  absl::Status Finish();

  // Reading requires that it is empty.
  void Transfer(Archive& archive);

 private:
  struct Device {
    std::string name;
    Nanos time = kNoTime, step = 0;  // of its last sample, and to that from the one before
    Nanos seen = 0;                  // `elapsed_` at that sample
    Nanos gap = 0;                   // the most that `elapsed_` has lately moved between its samples
    Nanos presumed = kNoTime;        // the time that its clock has been taken to reach since
    uint64_t missed = 0;             // samples that it has been taken to miss
    bool watched = false, waits = false;

    void Transfer(Archive& archive) { archive(name, time, step, seen, gap, presumed, missed, watched, waits); }
  };

  // Returns whether there is more to wait for.
  absl::StatusOr<bool> LookAt(Device& device);

  const Nanos patience_;
  LabelSchedule& schedule_;
  const EndWaits end_waits_;
  std::deque<Device> devices_;
  absl::flat_hash_map<std::string, uint32_t> places_;
  std::deque<uint32_t> watched_;
  Nanos elapsed_ = 0;
  Nanos time_ = kNoTime, step_ = 0;  // of the last sample
  bool takes_turns_ = false;         // a device has come back from before its presumed time, as in a file for each day
};

}  // namespace tidemill
