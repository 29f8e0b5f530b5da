#include "compute/cuda/libraries/nvidia_libraries.h"

#include <absl/functional/function_ref.h>
#include <absl/strings/str_cat.h>
#include <dlfcn.h>

#include <mutex>
#include <string>

#include "compute/cuda/libraries/open_library.h"
#include "compute/cuda/runtime/runtime.h"

namespace tidemill::cuda {
namespace {

// Sets pointers to a library's functions.
struct Binder {
  void* library;
  const char* missing = nullptr;

  template <typename Function>
  void Bind(const char* name, Function*& pointer) {
    // Other threads may be calling through one that is set.
    if (pointer == nullptr) pointer = reinterpret_cast<Function*>(dlsym(library, name));
    if (pointer == nullptr) missing = name;
  }
};

#define TIDEMILL_BIND(function) binder.Bind(#function, function);

absl::Status Load(const char* name, const std::string& file, absl::FunctionRef<void(Binder&)> bind) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const absl::StatusOr<void*> library = OpenLibrary(file.c_str());
  if (!library.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(name, " does not load (", library.status().message(),
                                                      "); install it, or put it on LD_LIBRARY_PATH"));
  }
  Binder binder{*library};
  bind(binder);
  if (binder.missing == nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(file, " has no ", binder.missing, "; install a newer ", name));
}

}  // namespace

absl::Status LoadCudnn() {
  return Load("cuDNN", absl::StrCat("libcudnn.so.", CUDNN_MAJOR),
              [](Binder& binder) { TIDEMILL_CUDNN_FUNCTIONS(TIDEMILL_BIND) });
}

absl::Status LoadCublasLt() {
  return Load("cuBLASLt", absl::StrCat("libcublasLt.so.", CUBLAS_VER_MAJOR),
              [](Binder& binder) { TIDEMILL_CUBLASLT_FUNCTIONS(TIDEMILL_BIND) });
}

absl::Status ToStatus(cudnnStatus_t status, const char* call) {
  return status == CUDNN_STATUS_SUCCESS ? absl::OkStatus() : CallFailed(call, cudnnGetErrorString(status));
}

absl::Status ToStatus(cublasStatus_t status, const char* call) {
  return status == CUBLAS_STATUS_SUCCESS ? absl::OkStatus() : CallFailed(call, cublasLtGetStatusString(status));
}

}  // namespace tidemill::cuda
