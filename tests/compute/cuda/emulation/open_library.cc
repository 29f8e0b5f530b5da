// The stand-ins for NVIDIA's libraries are in the emulated module itself.

#include "compute/cuda/libraries/open_library.h"

#include <dlfcn.h>

#include "tests/compute/cuda/emulation/card.h"

namespace tidemill::cuda {

absl::StatusOr<void*> OpenLibrary(const char* file) {
  if (emulation::card.missing_library == file) return absl::FailedPreconditionError("no such file");
  emulation::card.libraries.insert(file);
  Dl_info module{};
  dladdr(reinterpret_cast<void*>(&OpenLibrary), &module);
  return dlopen(module.dli_fname, RTLD_NOW | RTLD_NOLOAD);
}

}  // namespace tidemill::cuda
