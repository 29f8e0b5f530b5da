#include "compute/cuda_module.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>

#include <system_error>

#include "base/status.h"

namespace tidemill {

absl::StatusOr<std::filesystem::path> FindCudaModule(const std::filesystem::path& executable) {
  constexpr char kName[] = "libtidemill_cuda.so";
  const std::filesystem::path beside = executable.parent_path();
  const std::filesystem::path installed = beside.parent_path() / "lib/tidemill";
  for (const std::filesystem::path& folder : {beside, installed}) {
    std::error_code unreadable;
    if (std::filesystem::exists(folder / kName, unreadable)) return folder / kName;
  }
  return absl::FailedPreconditionError(absl::StrCat(kName, " is in neither ", beside.string(), " nor ",
                                                    installed.string(),
                                                    "; build Tidemill where the CUDA toolkit and cuDNN are installed"));
}

absl::StatusOr<std::unique_ptr<Backend>> OpenCudaModule(const std::filesystem::path& module,
                                                        const BackendOptions& options, const CudaOptions& cuda) {
  void* const library = dlopen(module.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("the CUDA module does not load (", dlerror(), "); reinstall it"));
  }
  const auto open = reinterpret_cast<decltype(&TidemillOpenCuda)>(dlsym(library, "TidemillOpenCuda"));
  if (open == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(module.string(), " is not Tidemill's CUDA module; reinstall it"));
  }
  absl::StatusOr<std::unique_ptr<Backend>> backend;
  open(options, cuda, backend);
  return backend;
}

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const BackendOptions& options, const CudaOptions& cuda) {
  if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("this machine has no NVIDIA driver (", dlerror(), ")"));
  }
  std::error_code error;
  const std::filesystem::path executable = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return absl::FailedPreconditionError(absl::StrCat("cannot read /proc/self/exe: ", error.message()));
  TIDEMILL_ASSIGN_OR_RETURN(const std::filesystem::path module, FindCudaModule(executable));
  return OpenCudaModule(module, options, cuda);
}

}  // namespace tidemill
