// The first half of a reload, which changes nothing: what differs, whether it can be done, and all that it needs.
#pragma once

#include <absl/status/status.h>

#include <map>
#include <set>
#include <string>

#include "app/serve/running_service.h"

namespace tidemill {

struct ReloadPlan {
  // From the text alone, with the service's state and checkpoints. It fills `report` but for its status. `name` is for
  // messages.
  absl::Status Make(const RunningService& service, std::string text, const std::string& name, ReloadReport& report);
  // After Make: reads the files of secrets and certificates, and adds those that have changed to `report`.
  absl::Status ReadSecrets(const RunningService& service, ReloadReport& report);

  Setup next;
  // Models by name. One that is opened again is both leaving and coming.
  std::set<std::string> leaving, coming;
  std::set<std::string> rewired;  // which go on, with another output
  std::set<std::string> changed_sinks;
  std::map<std::string, RunningService::Receivers> receivers;  // by model
};

// The model of that name, or null.
const ModelConfig* ModelNamed(const Config& config, const std::string& name);

}  // namespace tidemill
