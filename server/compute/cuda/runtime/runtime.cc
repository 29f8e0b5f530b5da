#include "compute/cuda/runtime/runtime.h"

#include <absl/strings/str_cat.h>

#include <cstring>

namespace tidemill::cuda {

absl::Status CallFailed(const char* call, const char* reason) {
  return absl::InternalError(absl::StrCat(absl::string_view(call, std::strcspn(call, "(")), " failed: ", reason));
}

absl::Status ToStatus(cudaError_t error, const char* call) {
  return error == cudaSuccess ? absl::OkStatus() : CallFailed(call, cudaGetErrorString(error));
}

std::unique_lock<std::mutex> LockWholeCard() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

absl::StatusOr<void*> DeviceMemory::AllocateBytes(size_t bytes) {
  if (bytes == 0) return nullptr;
  Array array;
  const cudaError_t error = cudaMalloc(array.out(), bytes);
  if (error == cudaErrorMemoryAllocation) {
    return absl::ResourceExhaustedError(absl::StrCat("the GPU has no room for ", (bytes >> 20) + 1,
                                                     " MiB more; free some, or use a smaller batch or network"));
  }
  TIDEMILL_RETURN_IF_ERROR(ToStatus(error, "cudaMalloc"));
  return arrays_.emplace_back(std::move(array)).get();
}

absl::Status CopyNow(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (bytes == 0) return absl::OkStatus();
  TIDEMILL_CUDA_CALL(cudaMemcpyAsync(to, from, bytes, kind, stream));
  TIDEMILL_CUDA_CALL(cudaStreamSynchronize(stream));
  return absl::OkStatus();
}

}  // namespace tidemill::cuda
