#pragma once

#include <absl/status/statusor.h>

namespace tidemill::cuda {

// A handle for dlsym, which stays loaded. The emulation has its own version of this.
absl::StatusOr<void*> OpenLibrary(const char* file);

}  // namespace tidemill::cuda
