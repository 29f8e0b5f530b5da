#pragma once

#include <absl/status/statusor.h>

#include "compute/backend.h"

namespace tidemill {

struct StepTimes {
  double median_us = 0;
  double p99_us = 0;
  double flops = 0;  // of one step's matrix products
};

// Times `steps` steps, after a warm-up, each on fresh random data: a forward pass over options.max_windows full windows
// whose outputs are returned, the backward pass and the update. With `rows`, each step also advances that many devices.
// For a sequence network each row is a full sequence too, and Loss::kSampledSoftmax has `drawn` candidates and as many
// negatives. `backend` must have been made from `options`, or from the same with higher limits.
absl::StatusOr<StepTimes> TimeSteps(Backend& backend, const BackendOptions& options, int steps, int rows = 0,
                                    int drawn = 64);

// The floating-point operations per second of one core that does nothing but multiply-adds, on the instruction set
// that the CPU back end uses. Takes about 50 ms.
double MeasurePeakFlops();

}  // namespace tidemill
