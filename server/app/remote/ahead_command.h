#pragma once

#include <absl/status/status.h>

#include "app/remote/remote.h"

namespace tidemill {

// Sets the request's `what_if` from a file. Of rows that name a device, it takes those of the request's own.
absl::Status ReadWhatIfFile(const std::string& path, const Remote& remote, v1::PredictRequest& request);

}  // namespace tidemill
