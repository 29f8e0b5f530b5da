#pragma once

#include <absl/status/statusor.h>

#include <set>
#include <string>
#include <vector>

#include "app/config/config.h"
#include "base/memory_limit.h"
#include "transport/traffic_limits.h"

namespace tidemill {

// How a service shares out `max_memory`. Everything that can grow is given a bound at the start or by a reload, so
// nothing needs to watch the process's size, and what is refused does not depend on timing.
struct MemoryPlan {
  // Also sets the bounds in the options of `config`'s models. InvalidArgument if `max_memory` is set and too small.
  static absl::StatusOr<MemoryPlan> Make(Config& config, const MemoryLimits& system);

  // The models that go on running through a reload.
  struct Kept {
    std::set<std::string> models;
    uint64_t topic_bytes = 0;  // what they have been given for idle commands and for sessions
  };
  // The plan for another set of models in the same memory. The transports keep their bounds, and so do the `kept`
  // models, which must have them in `config`, apart from their room for devices. InvalidArgument if it does not fit.
  absl::StatusOr<MemoryPlan> Revise(Config& config, const Kept& kept) const;

  // Logs the plan, and has the allocator give large blocks back to the system.
  void Adopt() const;

  TrafficLimits traffic;
  uint64_t traffic_bytes = 0;  // all that is set aside for `traffic`
  ModelTraffic of_each_model;
  std::vector<std::string> notes, warnings;
};

}  // namespace tidemill
