#pragma once

#include <absl/status/status.h>

#include <string>

#include "app/config/config.h"
#include "app/replay/replay_command.h"

namespace tidemill {

// Whether `path` can be read only once, and may keep its reader waiting.
bool IsPipe(const std::string& path);

// Refuses, before anything is learnt or overwritten, flags that do not suit the model and files that will not do.
absl::Status CheckReplay(const ReplayArgs& args, const ModelConfig& model);

}  // namespace tidemill
