#pragma once

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <string>
#include <vector>

#include "learn/devices/device_table.h"
#include "learn/options.h"
#include "learn/stats.h"

namespace tidemill {

// Decides whether a model takes a new device. It only counts devices, each of which stands for the most that one can
// grow to, so its answers follow from the stream alone.
class DeviceRoom {
 public:
  // `options` must outlive it.
  explicit DeviceRoom(const LearnerOptions& options)
      : options_(options),
        limits_(LimitsOf(options)),
        stored_{.max_devices = limits_.max_devices},
        counts_(options.memory.partitions) {}

  void Set(const DeviceLimits& limits) { limits_ = limits; }
  const DeviceLimits& limits() const { return limits_; }
  const DeviceLimits& stored() const { return stored_; }

  // Counts the device in, or else returns why there is no room for it beside so many `devices`.
  std::string Take(const std::string& name, size_t devices) {
    if (devices >= limits_.max_devices)
      return absl::StrCat("the model has ", devices, " devices already; raise max_devices");
    uint64_t& count = CountOf(name);
    if (count < limits_.affordable) {
      ++count;
      return "";
    }
    ++refused_;
    return absl::StrCat(counts_.size() > 1 ? "its partition has " : "the model has ", count,
                        " devices already, and no memory for more; raise max_memory");
  }
  void Release(const std::string& name) { --CountOf(name); }
  // After devices have come in some other way than Take.
  void Recount(DeviceTable& devices) {
    std::ranges::fill(counts_, 0);
    for (size_t place = 0; place < devices.size(); ++place) ++CountOf(devices[place].latest.device);
  }

  // Requires `stats.devices`.
  void ReadStats(LearnerStats& stats) const {
    const uint64_t most = std::min<uint64_t>(options_.max_devices, options_.memory.devices);
    stats.device_bytes = options_.memory.device_bytes;
    stats.room_for_devices = most - std::min(most, stats.devices);
    stats.refused_for_memory = refused_;
  }
  void ClearCounts() { refused_ = 0; }

  void Transfer(Archive& archive) { archive(archive.reading() ? stored_ : limits_, refused_); }

 private:
  uint64_t& CountOf(const std::string& name) {
    const MemoryShare& share = options_.memory;
    return counts_[share.partitions > 1 ? share.partition_of(name, share.partitions) : 0];
  }

  const LearnerOptions& options_;
  DeviceLimits limits_, stored_;
  std::vector<uint64_t> counts_;  // by partition
  uint64_t refused_ = 0;
};

}  // namespace tidemill
