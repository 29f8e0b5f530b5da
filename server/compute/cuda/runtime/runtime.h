#pragma once

#include <absl/status/status.h>
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

#include "base/status.h"

// Returns from the enclosing function if `call`, to CUDA, cuDNN or cuBLAS, fails.
#define TIDEMILL_CUDA_CALL(call) TIDEMILL_RETURN_IF_ERROR(ToStatus(call, #call))

namespace tidemill::cuda {

// Names the function in `call`, the source text of a call, and what went wrong.
absl::Status CallFailed(const char* call, const char* reason);
absl::Status ToStatus(cudaError_t error, const char* call);

// A call that waits for the whole card breaks any graph capture that another thread has under way, in every capture
// mode. So captures and such calls, which make or destroy a library's handle or free memory, each hold this lock.
[[nodiscard]] std::unique_lock<std::mutex> LockWholeCard();

// Owns a handle of one of NVIDIA's libraries.
template <typename Handle, auto& kDestroy, bool kWaitsForCard = false>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Owned& operator=(Owned&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Owned() {
    if (handle_ == nullptr) return;
    const std::unique_lock<std::mutex> lock = kWaitsForCard ? LockWholeCard() : std::unique_lock<std::mutex>();
    kDestroy(handle_);  // this fails only on a card whose error was already reported
  }

  Handle get() const { return handle_; }
  // For the function that creates it.
  Handle* out() { return &handle_; }

 private:
  Handle handle_ = nullptr;
};

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using PinnedMemory = Owned<void*, cudaFreeHost, /*kWaitsForCard=*/true>;

// Owns arrays on the device, which it does not clear.
class DeviceMemory {
 public:
  // Leaves `array` null if `count` is 0.
  template <typename T>
  absl::Status Allocate(T*& array, size_t count) {
    TIDEMILL_ASSIGN_OR_RETURN(void* const bytes, AllocateBytes(count * sizeof(T)));
    array = static_cast<T*>(bytes);
    return absl::OkStatus();
  }

 private:
  using Array = Owned<void*, cudaFree, /*kWaitsForCard=*/true>;

  absl::StatusOr<void*> AllocateBytes(size_t bytes);

  std::vector<Array> arrays_;
};

// Copies after the work already in `stream`, and waits. Plain cudaMemcpy would not be ordered with our streams.
absl::Status CopyNow(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream);

// A named stretch of this thread's time in Nsight Systems.
class TraceRange {
 public:
  explicit TraceRange(const char* name) { nvtxRangePushA(name); }
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange() { nvtxRangePop(); }
};

}  // namespace tidemill::cuda
