#pragma once

#include <absl/status/status.h>

#include "app/remote/remote_commands.h"

namespace tidemill {

struct CheckArgs : RemoteArgs {
  bool offline = false;  // leaves the running service unasked
};

// Says what a start or a reload with `args.config` would do, and changes nothing. InvalidArgument if either would
// refuse it, and FailedPrecondition if it is sound but the running service would need a restart.
absl::Status RunCheck(const CheckArgs& args);

}  // namespace tidemill
