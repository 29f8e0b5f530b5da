#pragma once

#include <absl/status/status.h>

#include "compute/gpu_backend.h"

namespace tidemill {

// Runs one plan of prediction rows and training windows on `backend`, fresh from `options`, and on the CPU. The error
// names the first thing on which they differ. On success `backend` is as it was.
absl::Status CheckAgainstCpu(Backend& backend, const BackendOptions& options);
// Likewise for some forecasts and one gradient.
absl::Status CheckAgainstCpu(GpuMixer& mixer);

}  // namespace tidemill
