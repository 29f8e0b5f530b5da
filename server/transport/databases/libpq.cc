#include "transport/databases/libpq.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>

#include <mutex>
#include <optional>

namespace tidemill {

// A failure is not kept, so that a reload finds a library that has been installed since.
absl::StatusOr<const Libpq*> Libpq::Load() {
  static std::mutex mutex;
  static std::optional<Libpq> loaded;
  const std::lock_guard lock(mutex);
  if (loaded) return &*loaded;
  void* const library = dlopen("libpq.so.5", RTLD_NOW | RTLD_LOCAL);
  bool whole = library != nullptr;
  const auto find = [&]<typename Function>(const char* name, Function& function) {
    whole = whole && (function = reinterpret_cast<Function>(dlsym(library, name))) != nullptr;
  };
  Libpq functions;
#define TIDEMILL_FIND(name) find(#name, functions.name);
  TIDEMILL_LIBPQ_FUNCTIONS(TIDEMILL_FIND)
#undef TIDEMILL_FIND
  if (whole) return &loaded.emplace(functions);
  return absl::InvalidArgumentError(
      absl::StrCat("it needs PostgreSQL's client library: install the package libpq5 (", dlerror(), ")"));
}

}  // namespace tidemill
