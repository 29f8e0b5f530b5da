// The console's files, and the JSON that it polls for. That JSON is the page's own and no API.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <string_view>

#include "transport/http/live_feed.h"
#include "transport/service_state.h"

namespace tidemill {

struct PageFile {
  std::string_view path;  // in the URL
  const char* type;
  std::string_view text;
};

// The files of page/ and the charting library, which the build puts into the executable. The first is "/".
std::span<const PageFile> PageFiles();

// The service and each model's figures and alerts.
std::string LiveStatusJson(const ServiceState& state);
// The names that the page offers.
std::string LiveDevicesJson(const LiveFeed& feed);
// One column of a device, which is followed from now on. NotFound if the model knows neither.
absl::StatusOr<std::string> LiveTraceJson(Model& model, LiveFeed& feed, const std::string& device,
                                          const std::string& column);

}  // namespace tidemill
