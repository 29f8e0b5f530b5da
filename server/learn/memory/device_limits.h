#pragma once

#include <cstdint>
#include <string_view>

namespace tidemill {

inline constexpr uint64_t kUnlimited = UINT64_MAX;

// What a model's devices have of the service's memory. It is planned once, at the start.
struct MemoryShare {
  uint64_t device_bytes = 0;  // set aside for each
  uint64_t devices = kUnlimited;
  uint64_t spare_bytes = kUnlimited;  // for what devices can do without: finer seasons, and more values known ahead
  // A cluster's partitions keep no order between them, so each has a part of `devices` to itself. Which devices are
  // refused then does not depend on the order in which the partitions are read.
  int partitions = 1, own_partitions = 1;
  int (*partition_of)(std::string_view device, int partitions) = nullptr;
};

// All that decides whether a device is taken. It is stored, since a recovery must decide as was decided before.
struct DeviceLimits {
  uint64_t max_devices = kUnlimited;
  uint64_t affordable = kUnlimited;  // devices of each partition
  uint64_t spare_bytes = kUnlimited;

  bool operator==(const DeviceLimits&) const = default;
  void Transfer(auto& archive) { archive(max_devices, affordable, spare_bytes); }
};

}  // namespace tidemill
