#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/device_pattern.h"
#include "incidents/stored.h"

namespace tidemill {

// Whether a pattern, which is as in a shell, takes in the device.
bool DeviceMatches(const std::string& pattern, const std::string& device);

// As ListIncidentsRequest has it.
struct IncidentQuery {
  static constexpr size_t kUsualPage = 100, kLargestPage = 1000;

  absl::Status Check() const;
  bool Matches(const StoredIncident& incident) const;
  // The page has incidents whose numbers are below this.
  uint64_t before() const;

  std::string id, devices, kind;
  std::optional<bool> open;
  bool unacknowledged_only = false;
  Nanos since = kNoTime, until = kNever;
  size_t page_size = 0;
  std::string page_token;
};

struct IncidentPage {
  std::vector<StoredIncident> incidents;
  std::string next_page_token;
};

}  // namespace tidemill
