#include "compute/open_backend.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <optional>
#include <utility>

#include "base/status.h"
#include "compute/cpu/cpu_backend.h"
#include "compute/cuda_module.h"
#include "compute/guard/call_checker.h"
#include "compute/guard/failover_backend.h"
#include "compute/guard/self_check.h"
#include "compute/reference/reference_backend.h"

namespace tidemill {
namespace {

// The card that `choice` asks for, if it asks for one.
std::optional<int> DeviceOf(const std::string& choice) {
  int device = 0;
  if (choice == "auto" || choice == "cuda") return device;
  if (absl::StartsWith(choice, "cuda:") && absl::SimpleAtoi(choice.substr(5), &device) && device >= 0) return device;
  return std::nullopt;
}

absl::StatusOr<std::unique_ptr<Backend>> OpenGpu(int device, const BackendOptions& options, const MakeGpu& make_gpu) {
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<Backend> gpu, make_gpu(device));
  TIDEMILL_RETURN_IF_ERROR(CheckAgainstCpu(*gpu, options));
  if (const auto* card = dynamic_cast<const GpuBackend*>(gpu.get())) {
    TIDEMILL_RETURN_IF_ERROR(CheckAgainstCpu(*card->MakeGpuMixer()));
  }
  return WithFailover(std::move(gpu), options);
}

absl::StatusOr<OpenedBackend> Open(const std::string& choice, const BackendOptions& options,
                                   const BackendOptions& for_gpu, const MakeGpu& make_gpu) {
  TIDEMILL_RETURN_IF_ERROR(CheckBackendChoice(choice));
  TIDEMILL_RETURN_IF_ERROR(Check(options));
  OpenedBackend opened;
  if (const std::optional<int> device = DeviceOf(choice)) {
    absl::StatusOr<std::unique_ptr<Backend>> gpu = OpenGpu(*device, for_gpu, make_gpu);
    if (gpu.ok()) return OpenedBackend{.backend = *std::move(gpu)};
    if (choice != "auto") {
      return absl::FailedPreconditionError(absl::StrCat("the back end \"", choice, "\" cannot start: ",
                                                        gpu.status().message(), "; \"cpu\" and \"auto\" need no GPU"));
    }
    opened.note = absl::StrCat("not using a GPU: ", gpu.status().message());
  }
  TIDEMILL_ASSIGN_OR_RETURN(opened.backend,
                            choice == "reference" ? MakeReferenceBackend(options) : MakeCpuBackend(options));
  return opened;
}

}  // namespace

absl::Status CheckBackendChoice(const std::string& choice) {
  if (choice == "cpu" || choice == "reference" || DeviceOf(choice)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("there is no back end \"", choice, "\"; use auto, cpu, cuda, cuda:N or reference"));
}

absl::StatusOr<OpenedBackend> OpenBackend(const std::string& choice, const BackendOptions& options) {
  return OpenBackend(choice, options, options);
}

absl::StatusOr<OpenedBackend> OpenBackend(const std::string& choice, const BackendOptions& options,
                                          const BackendOptions& for_gpu) {
  return Open(choice, options, for_gpu, [&](int device) { return MakeCudaBackend(for_gpu, {.device = device}); });
}

absl::StatusOr<OpenedBackend> OpenBackend(const std::string& choice, const BackendOptions& options,
                                          const MakeGpu& make_gpu) {
  return Open(choice, options, options, make_gpu);
}

}  // namespace tidemill
