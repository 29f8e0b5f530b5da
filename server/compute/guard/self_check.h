#pragma once

#include <absl/status/status.h>

#include "compute/backend.h"

namespace tidemill {

// Runs one plan of prediction rows and training windows on `backend`, fresh from `options`, and on the CPU. The error
// names the first thing on which they differ. On success `backend` is as it was.
absl::Status CheckAgainstCpu(Backend& backend, const BackendOptions& options);

}  // namespace tidemill
