#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "app/config/config.h"
#include "base/memory_limit.h"
#include "transport/traffic_limits.h"

namespace tidemill {

// How a service shares out `max_memory`. Everything that can grow is given a bound once, at the start, so nothing needs
// to watch the process's size, and what is refused does not depend on timing.
struct MemoryPlan {
  // Also sets the bounds in the options of `config`'s models. InvalidArgument if `max_memory` is set and too small.
  static absl::StatusOr<MemoryPlan> Make(Config& config, const MemoryLimits& system);

  // Logs the plan, and has the allocator give large blocks back to the system.
  void Adopt() const;

  TrafficLimits traffic;
  ModelTraffic of_each_model;
  std::vector<std::string> notes, warnings;
};

}  // namespace tidemill
