#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

namespace tidemill {

// As the message of this name in configuration.proto has it.
struct ReloadReport {
  struct Change {
    std::string table;
    std::vector<std::string> keys;
    std::string effect;
    bool needs_restart = false;
  };

  bool needs_restart() const { return std::ranges::any_of(changes, &Change::needs_restart); }

  absl::Status status;  // InvalidArgument if the configuration is at fault
  std::vector<Change> changes;
  std::vector<std::string> warnings;
};

// What changes a service's configuration, as the transports see it. Thread-safe.
class Reloading {
 public:
  // Called once, perhaps before the request returns. It must not block.
  using Done = std::function<void(const ReloadReport&)>;

  virtual ~Reloading() = default;

  // As the calls of ConfigurationService.
  virtual void Reload(Done done) = 0;
  virtual void Check(std::string text, std::string name, Done done) = 0;
};

}  // namespace tidemill
