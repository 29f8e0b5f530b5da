// Times the step on each engine, and the mixer, beside the CPU. Prints cells for the bundle's table: row, column and
// value, with tabs. With any argument it only says which card it finds.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <type_traits>
#include <vector>

#include "base/status.h"
#include "compute/bench/step_benchmark.h"
#include "compute/cpu/cpu_mixer.h"
#include "compute/cuda_module.h"
#include "compute/gpu_backend.h"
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
  work.push_back({"4096 devices, batch 128", {.network = usual, .max_rows = 4096, .max_windows = 128}});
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
  const Work text = work.back();
  for (const auto& [name, precision] : {std::pair{"TF32", Precision::kTf32}, {"bf16", Precision::kBf16}}) {
    work.push_back({absl::StrCat("the same in ", name), text.options, text.steps});
    work.back().options.precision = precision;
  }
  work.push_back({"the same, hidden 256", text.options, text.steps});
  work.back().options.network.hidden = 256;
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

// On one thread, with the copies. `count` is a multiple of 32.
template <typename AnyMixer>
absl::StatusOr<std::string> TimeCalls(AnyMixer& mixer, bool trains, size_t count) {
  std::vector<MixerWeights> weights(2);
  const std::vector<MixerOrigin> origins(count / 32);
  const std::vector<MixerStep> steps(count, MixerStep{.unit = 1});
  const std::vector<MixerExample> examples(count, MixerExample{.step = steps[0], .actual = 1, .weight = 1});
  std::vector<MixerForecast> forecasts(count);
  std::vector<Nanos> times(51);
  for (Nanos& time : times) {
    const Nanos began = SteadyTime();
    if constexpr (std::is_same_v<AnyMixer, GpuMixer>) {
      TIDEMILL_RETURN_IF_ERROR(trains ? mixer.Gradient(weights[0], examples, weights[1]).status()
                                      : mixer.Predict(weights[0], origins, steps, forecasts));
    } else if (trains) {
      mixer.Gradient(weights[0], examples, weights[1]);
    } else {
      mixer.Predict(weights[0], origins, steps, forecasts);
    }
    time = SteadyTime() - began;
  }
  std::ranges::sort(times);
  const Nanos tenths = times[times.size() / 2] / 100;
  return absl::StrCat(tenths / 10.0);
}

absl::StatusOr<std::string> TimeMixer(const std::string& column, bool trains, size_t count) {
  if (column == "cpu") return TimeCalls(*MakeCpuMixer(), trains, count);
  TIDEMILL_ASSIGN_OR_RETURN(const auto gpu, MakeCudaBackend({.network = {.features = 1, .outputs = 1}}, {}));
  return TimeCalls(*dynamic_cast<const GpuBackend&>(*gpu).MakeGpuMixer(), trains, count);
}

int FindCard() {
  const absl::StatusOr<std::unique_ptr<Backend>> gpu = MakeCudaBackend({.network = {.features = 1, .outputs = 1}}, {});
  std::puts(gpu.ok() ? (*gpu)->description().c_str() : Message(gpu.status()).c_str());
  return gpu.ok() ? 0 : 1;
}

int TimeAll() {
  bool failed = false;
  const auto print = [&](const std::string& row, const char* column, const absl::StatusOr<std::string>& cell) {
    std::printf("%s\t%s\t%s\n", row.c_str(), column, cell.value_or("FAILED").c_str());
    std::fflush(stdout);
    if (cell.ok()) return;
    std::fprintf(stderr, "%s, %s: %s\n", row.c_str(), column, Message(cell.status()).c_str());
    failed = true;
  };
  for (const Work& work : AllWork()) {
    for (const char* column : {"fused", "cudnn", "cpu"}) print(work.name, column, Time(work, column));
  }
  for (const bool trains : {false, true}) {
    for (const size_t count : {128, 512, 4096}) {
      const std::string row = absl::StrCat("mixer, ", count, trains ? " examples" : " steps");
      for (const char* column : {"fused", "cpu"}) print(row, column, TimeMixer(column, trains, count));
    }
  }
  return failed ? 1 : 0;
}

}  // namespace
}  // namespace tidemill

int main(int argc, char** /*argv*/) { return argc > 1 ? tidemill::FindCard() : tidemill::TimeAll(); }
