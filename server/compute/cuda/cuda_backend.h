#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "compute/backend.h"

namespace tidemill {

struct CudaOptions {
  // kFused refuses a network that its kernels have no room for; kAuto gives that one to cuDNN.
  // For a sequence network, our wide kernels stand in the place of cuDNN, and kCudnn also sends the smallest products
  // to cuBLASLt.
  enum class Engine { kAuto, kFused, kCudnn };
  int device = 0;
  Engine engine = Engine::kAuto;
};

}  // namespace tidemill

// The one symbol of libtidemill_cuda.so. Errors of the card and its libraries are Internal, or ResourceExhausted for
// memory; after one, the back end is good only for destroying.
extern "C" [[gnu::visibility("default")]] void TidemillOpenCuda(
    const tidemill::BackendOptions& options, const tidemill::CudaOptions& cuda,
    absl::StatusOr<std::unique_ptr<tidemill::Backend>>& backend);
