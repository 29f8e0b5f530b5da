#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>

namespace tidemill {

struct ServeArgs {
  std::string config;
  std::optional<int> worker, workers;
  std::string tensorboard;
  bool reload_on_change = false;
};

// Runs the service until SIGTERM or SIGINT, then answers all that it has taken and returns. SIGHUP reloads it.
absl::Status RunServe(const ServeArgs& args);

}  // namespace tidemill
