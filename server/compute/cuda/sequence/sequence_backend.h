#pragma once

#include <absl/status/statusor.h>
#include <cuda_runtime.h>

#include <memory>

#include "compute/backend.h"

namespace tidemill::cuda {

// For a sequence network, on `device`, which must be this thread's current one. `options` must have passed Check.
// The first plan of each bucket allocates, since its graph is captured then. `all_products` is as for Multiplier.
absl::StatusOr<std::unique_ptr<Backend>> MakeSequenceBackend(const BackendOptions& options, int device,
                                                             const cudaDeviceProp& card, bool fused, bool all_products);

}  // namespace tidemill::cuda
