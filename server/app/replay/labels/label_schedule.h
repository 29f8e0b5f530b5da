#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/archive.h"
#include "base/sample.h"

namespace tidemill {

// How long a label stays unknown: a length of time, or a number of its device's samples.
struct LabelDelay {
  // "2h" or "10".
  static absl::StatusOr<LabelDelay> Parse(std::string_view text);

  Nanos time = 0;
  uint64_t samples = 0;
};

// Holds each label of a replay back until production would have known it. Every device has its own clock, since files
// are often ordered by device.
class LabelSchedule {
 public:
  using Apply = std::function<absl::Status(const Label&)>;

  LabelSchedule(LabelDelay delay, Apply apply) : delay_(delay), apply_(std::move(apply)) {}

  // Its delay runs from its time or, if it has none, from the sample with its id.
  void Add(Label label);

  // Applies the labels that were known before this sample was taken.
  absl::Status BeforeSample(const Sample& sample);
  // For an accepted sample, with the id that it was given and any label that was taken off it: applies the labels that
  // became known with it.
  absl::Status AfterSample(const Sample& sample, const std::string& id, const std::vector<double>& label);
  // For a device that has stopped: applies the labels that would be known if its clock had reached `time`, which may be
  // kNoTime, and it had sent `missed` more samples. Returns whether any are left that more time would bring.
  absl::StatusOr<bool> Presume(const std::string& name, Nanos time, uint64_t missed);
  // Applies all that are left.
  absl::Status Finish();

  // Reading requires that it is empty.
  void Transfer(Archive& archive);

 private:
  struct Device {
    std::string name;
    Nanos clock = kNoTime;
    Nanos leap = kNoTime;  // a time far ahead of the clock, which the next sample has yet to bear out
    uint64_t samples = 0;
    std::multimap<std::string, Label> by_id;          // waiting for their samples
    std::multimap<Nanos, Label> by_time;              // waiting for the clock
    std::deque<std::pair<uint64_t, Label>> by_count;  // waiting for `samples`

    bool Believes(Nanos time) const;
  };

  Device& Find(const std::string& name);
  // Starts the delay of a label whose sample has just come.
  void Start(Device& device, Nanos time, Label label);
  absl::Status ApplyDue(Device& device, Nanos time);

  const LabelDelay delay_;
  const Apply apply_;
  std::deque<Device> devices_;  // in the order they were met, so that Finish is repeatable
  absl::flat_hash_map<std::string, Device*> by_name_;
};

}  // namespace tidemill
