#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <memory>

#include "compute/backend.h"
#include "compute/cuda/cuda_backend.h"

namespace tidemill {

// The CUDA back end as it comes from its module: not yet checked against the CPU, and with nothing to fall back on.
// Without a driver this fails at once, before the module is loaded.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const BackendOptions& options, const CudaOptions& cuda);

// Its two halves. The module is in the executable's folder, or from there in ../lib/tidemill. It stays loaded.
absl::StatusOr<std::filesystem::path> FindCudaModule(const std::filesystem::path& executable);
absl::StatusOr<std::unique_ptr<Backend>> OpenCudaModule(const std::filesystem::path& module,
                                                        const BackendOptions& options, const CudaOptions& cuda);

}  // namespace tidemill
