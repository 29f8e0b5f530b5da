// The commands about a running model's devices.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <vector>

#include "app/remote/remote_commands.h"

namespace tidemill {

struct FleetArgs : RemoteArgs {
  std::vector<std::string> names;
  std::string pattern, search;
  bool with_incidents = false;
  std::string seen_since, not_seen_since;  // times, or lengths of time before now
  bool csv = false;

  // For the two that come in pages.
  std::string order = "name";
  bool reverse = false;
  uint64_t count = 100;  // 0 for all
  std::string page_token;

  std::string step;  // of a sum
};
absl::Status RunDevices(const FleetArgs& args);
absl::Status RunForecasts(const FleetArgs& args);
absl::Status RunSum(const FleetArgs& args);

struct OneDeviceArgs : RemoteArgs {
  std::string device;
  bool csv = false;
};
absl::Status RunInspect(const OneDeviceArgs& args);
absl::Status RunDelete(const OneDeviceArgs& args);

}  // namespace tidemill
