// Times the step on each engine and on the CPU. Prints cells for the bundle's table: row, column and value, with tabs.
// With any argument it only says which card it finds.

#include <absl/strings/str_cat.h>

#include <cstdio>
#include <string>
#include <vector>

#include "base/status.h"
#include "compute/bench/step_benchmark.h"
#include "compute/cuda_module.h"
#include "compute/open_backend.h"

namespace tidemill {
namespace {

struct Work {
  std::string name;
  BackendOptions options;
  int steps = 200;
};

std::vector<Work> AllWork() {
  std::vector<Work> work;
  for (const int batch : {1, 8, 32, 128, 512, 1024}) {
    work.push_back({absl::StrCat("batch ", batch),
                    {.network = {.features = 8, .outputs = 8}, .max_rows = 0, .max_windows = batch}});
  }
  const Network usual{.features = 28, .outputs = 8};
  work.push_back({"256 devices", {.network = usual, .max_windows = 0}});
  work.push_back({"256 devices, batch 8", {.network = usual}});
  work.push_back({"hidden 128, batch 32",
                  {.network = {.features = 8, .hidden = 128, .outputs = 8}, .max_rows = 0, .max_windows = 32}});
  work.push_back({"hidden 256 x 2, batch 64",
                  {.network = {.features = 32, .hidden = 256, .layers = 2, .outputs = 32},
                   .window = 64,
                   .max_rows = 0,
                   .max_windows = 64}});

  for (const auto& [batch, length] : {std::pair{8, 32}, {128, 200}}) {
    for (const int words : {1000, 100'000}) {
      const Network text{.tokens = 1,
                         .vocabulary = words,
                         .embedding = 256,
                         .hidden = 128,
                         .outputs = 1,
                         .loss = Loss::kLogistic,
                         .pooling = Pooling::kMax,
                         .bidirectional = true,
                         .dense = {128}};
      work.push_back({absl::StrCat(words, " words, ", batch, " x ", length),
                      {.network = text, .window = length, .max_rows = 0, .max_windows = batch},
                      batch > 8 ? 20 : 200});
    }
  }
  const Network next{.tokens = 1,
                     .vocabulary = 758'019,
                     .embedding = 8,
                     .hidden = 64,
                     .loss = Loss::kSampledSoftmax,
                     .pooling = Pooling::kLast};
  work.push_back({"next token, batch 256", {.network = next, .window = 2, .max_rows = 0, .max_windows = 256}});
  return work;
}

// Through OpenBackend, so that the times include all that the service pays for.
absl::StatusOr<std::string> Time(const Work& work, const std::string& column) {
  const BackendOptions& options = work.options;
  const CudaOptions cuda{.engine = column == "fused" ? CudaOptions::Engine::kFused : CudaOptions::Engine::kCudnn};
  const absl::StatusOr<OpenedBackend> opened =
      OpenBackend(column == "cpu" ? "cpu" : "cuda", options, [&](int) { return MakeCudaBackend(options, cuda); });
  if (Message(opened.status()).find("the fused kernels have no room") != std::string::npos) return "-";
  TIDEMILL_RETURN_IF_ERROR(opened.status());
  Backend& backend = *opened->backend;
  const std::string name = backend.name();
  TIDEMILL_ASSIGN_OR_RETURN(const StepTimes times, TimeSteps(backend, options, work.steps, options.max_rows));
  if (backend.name() != name) return absl::InternalError(backend.description());
  return absl::StrCat(static_cast<int64_t>(times.median_us * 10) / 10.0);
}

int FindCard() {
  const absl::StatusOr<std::unique_ptr<Backend>> gpu = MakeCudaBackend({.network = {.features = 1, .outputs = 1}}, {});
  std::puts(gpu.ok() ? (*gpu)->description().c_str() : Message(gpu.status()).c_str());
  return gpu.ok() ? 0 : 1;
}

int TimeAll() {
  bool failed = false;
  for (const Work& work : AllWork()) {
    for (const char* column : {"fused", "cudnn", "cpu"}) {
      const absl::StatusOr<std::string> cell = Time(work, column);
      std::printf("%s\t%s\t%s\n", work.name.c_str(), column, cell.value_or("FAILED").c_str());
      std::fflush(stdout);
      if (cell.ok()) continue;
      std::fprintf(stderr, "%s, %s: %s\n", work.name.c_str(), column, Message(cell.status()).c_str());
      failed = true;
    }
  }
  return failed ? 1 : 0;
}

}  // namespace
}  // namespace tidemill

int main(int argc, char** /*argv*/) { return argc > 1 ? tidemill::FindCard() : tidemill::TimeAll(); }
