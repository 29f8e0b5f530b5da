#include "compute/cuda/libraries/open_library.h"

#include <dlfcn.h>

namespace tidemill::cuda {

absl::StatusOr<void*> OpenLibrary(const char* file) {
  void* const library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return absl::FailedPreconditionError(dlerror());
  return library;
}

}  // namespace tidemill::cuda
