#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>

#include "compute/backend.h"

namespace tidemill {

struct OpenedBackend {
  std::unique_ptr<Backend> backend;
  std::string note;  // for the log: why "auto" passed over the GPU, if it did
};

// Whether OpenBackend knows `choice`: "auto", "cpu", "cuda", "cuda:N" or "reference".
absl::Status CheckBackendChoice(const std::string& choice);

// A GPU must first agree with the CPU on a prediction and a training step, of the network and of the mixer. If it does
// not, or there is none, "cuda" fails with the cause and "auto" gives the CPU. One that fails later hands over to the
// CPU (see WithFailover).
absl::StatusOr<OpenedBackend> OpenBackend(const std::string& choice, const BackendOptions& options);
// The same, with larger plans if it is a GPU.
absl::StatusOr<OpenedBackend> OpenBackend(const std::string& choice, const BackendOptions& options,
                                          const BackendOptions& for_gpu);

// The same, with the GPU's back end made by `make_gpu` instead of the CUDA module.
using MakeGpu = std::function<absl::StatusOr<std::unique_ptr<Backend>>(int device)>;
absl::StatusOr<OpenedBackend> OpenBackend(const std::string& choice, const BackendOptions& options,
                                          const MakeGpu& make_gpu);

}  // namespace tidemill
