#include "app/bench/bench_command.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "app/config/config.h"
#include "base/status.h"
#include "compute/bench/step_benchmark.h"
#include "compute/open_backend.h"
#include "formats/text/json_text.h"

namespace tidemill {
namespace {

// A configuration gives only the limit on a sequence's length, which few come near.
constexpr int kTimedSequenceSteps = 32;

struct Timing {
  std::string backend;
  std::string description;
  StepTimes times;

  double gflops() const { return times.flops / times.median_us / 1e3; }
};

absl::StatusOr<Timing> Time(Backend& backend, const BackendOptions& options, int steps, int rows, int drawn) {
  TIDEMILL_ASSIGN_OR_RETURN(const StepTimes times, TimeSteps(backend, options, steps, rows, drawn));
  return Timing{backend.name(), backend.description(), times};
}

std::string Json(const Timing& timing, double peak_gflops) {
  std::string description;
  AppendJsonString(timing.description, description);
  return fmt::format(
      R"({{"backend": "{}", "description": {}, "median_us": {:.2f}, "p99_us": {:.2f}, "gflops": {:.4g}, )"
      R"("peak_gflops": {:.4g}}})",
      timing.backend, description, timing.times.median_us, timing.times.p99_us, timing.gflops(), peak_gflops);
}

std::string Line(const Timing& timing, double peak_gflops) {
  std::string line = fmt::format("{} ({}): median {:.1f} µs, p99 {:.1f} µs, {:.1f} GFLOP/s", timing.backend,
                                 timing.description, timing.times.median_us, timing.times.p99_us, timing.gflops());
  if (timing.backend == "cpu") line += fmt::format(", {:.0f}% of one core's peak", 100 * timing.gflops() / peak_gflops);
  return line;
}

Precision PrecisionOf(const BenchArgs& args, Precision otherwise) {
  if (args.precision.empty()) return otherwise;
  return args.precision == "bf16" ? Precision::kBf16 : args.precision == "tf32" ? Precision::kTf32 : Precision::kFp32;
}

absl::Status BenchShape(const BenchArgs& args) {
  if (args.rows < 0) return absl::InvalidArgumentError("--rows cannot be negative");
  if (args.batch == 0 && args.rows == 0) return absl::InvalidArgumentError("--batch and --rows cannot both be 0");
  const BackendOptions options{.network = {.features = args.inputs,
                                           .hidden = args.hidden,
                                           .layers = args.layers,
                                           .outputs = args.outputs.value_or(args.inputs)},
                               .window = args.window,
                               .max_rows = std::max(args.rows, 1),
                               .max_windows = args.batch,
                               .threads = args.threads.value_or(0),
                               .precision = PrecisionOf(args, Precision::kFp32)};
  TIDEMILL_ASSIGN_OR_RETURN(const OpenedBackend opened, OpenBackend(args.backend, options));
  if (!opened.note.empty()) fmt::print(stderr, "{}\n", opened.note);
  TIDEMILL_ASSIGN_OR_RETURN(const Timing timing, Time(*opened.backend, options, args.steps, args.rows, 0));
  fmt::print("{}\n", (args.json ? Json : Line)(timing, MeasurePeakFlops() / 1e9));
  return absl::OkStatus();
}

absl::Status BenchModel(const BenchArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Config config, LoadConfig(args.config));
  TIDEMILL_ASSIGN_OR_RETURN(const ModelConfig model, ChooseModel(config, args.model));
  BackendOptions options = BackendOptionsFor(model.learner);
  options.threads = args.threads.value_or(options.threads);
  options.precision = PrecisionOf(args, options.precision);
  const bool sequences = options.network.sequences();
  if (sequences) {
    options.window = std::min(options.window, kTimedSequenceSteps);
    options.max_windows = model.learner.training.windows_per_step;
  }
  // Speed matters under load. Rehearsal is shed then, so a step answers as many samples as it trains on.
  const int rows = std::min(options.max_rows, options.max_windows * (sequences ? 1 : options.window));
  if (!args.json) {
    fmt::print("One step under load: {} samples answered, {} {} of {} learnt.\n", rows, options.max_windows,
               sequences ? "sequences" : "windows", options.window);
  }

  const std::string gpu = model.learner.backend.starts_with("cuda") ? model.learner.backend : "cuda";
  std::vector<Timing> timings;
  for (const std::string& choice : {std::string("cpu"), gpu}) {
    const absl::StatusOr<OpenedBackend> opened = OpenBackend(choice, options);
    if (!opened.ok() && choice == gpu) {
      fmt::print(stderr, "{} was not timed: {}\n", gpu, Message(opened.status()));
      continue;
    }
    TIDEMILL_RETURN_IF_ERROR(opened.status());
    TIDEMILL_ASSIGN_OR_RETURN(timings.emplace_back(),
                              Time(*opened->backend, options, args.steps, rows, model.learner.training.negatives));
  }
  std::ranges::sort(timings, {}, [](const Timing& timing) { return timing.times.median_us; });

  const Timing& fastest = timings.front();
  const double peak_gflops = MeasurePeakFlops() / 1e9;
  if (args.json) {
    std::string list;
    for (const Timing& timing : timings) list += (list.empty() ? "" : ", ") + Json(timing, peak_gflops);
    fmt::print("{{\"fastest\": \"{}\", \"backends\": [{}]}}\n", fastest.backend, list);
    return absl::OkStatus();
  }
  for (const Timing& timing : timings) fmt::print("{}\n", Line(timing, peak_gflops));
  const std::string verdict = timings.size() == 1 ? "is the only back end here"
                                                  : fmt::format("is {:.2f} times as fast",
                                                                timings[1].times.median_us / fastest.times.median_us);
  fmt::print("{0} {1}: use backend = \"{0}\".\n", fastest.backend, verdict);
  return absl::OkStatus();
}

}  // namespace

absl::Status RunBench(const BenchArgs& args) { return args.config.empty() ? BenchShape(args) : BenchModel(args); }

}  // namespace tidemill
