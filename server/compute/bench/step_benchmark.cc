#include "compute/bench/step_benchmark.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

#include "base/random.h"
#include "base/status.h"
#include "compute/cpu/kernels/kernels.h"
#include "compute/sequence_flops.h"

namespace tidemill {
namespace {

// Going back costs twice as much as going forward, but nothing needs to flow into features or into a window's start.
double StepFlops(const BackendOptions& options, int rows) {
  const Network& network = options.network;
  const double unneeded =
      8.0 * network.hidden * (1.0 * options.window * network.features + network.hidden * network.layers);
  return rows * network.step_flops() + options.max_windows * (3 * network.step_flops() * options.window - unneeded);
}

double SequenceFlops(const BackendOptions& options, int rows, int drawn) {
  const Network& network = options.network;
  const int scored = network.loss == Loss::kSampledSoftmax ? 1 + drawn : 0;
  // For one input of one step. A sequence's first step has no state to multiply, and nothing flows into features.
  const double input = 8.0 * network.hidden * network.directions();
  const double forward =
      options.window * RecurrentFlops(network) - input * network.hidden * network.layers + HeadFlops(network, scored);
  return rows * forward + options.max_windows * (3 * forward - input * options.window * network.features);
}

StepPlan EmptyPlan(const BackendOptions& options, int rows, int drawn) {
  const Network& network = options.network;
  const size_t steps = static_cast<size_t>(options.max_windows) * options.window;
  // A service predicts from averaged weights; a bare training step has no use for them.
  StepPlan plan{
      .slots = rows, .learning_rate = 1e-3F, .averaging = rows > 0 ? 0.05F : 1, .return_window_outputs = true};
  const int row_length = network.sequences() ? options.window : 1;
  const size_t targets = network.sequences() ? options.max_windows : steps;
  for (int row = 0; row < rows; ++row) plan.rows.push_back({.from = row, .to = row, .length = row_length});
  plan.row_features.resize(plan.rows.size() * row_length * network.features);
  plan.row_tokens.resize(plan.rows.size() * row_length * network.tokens);
  for (int window = 0; window < options.max_windows; ++window) {
    plan.windows.push_back({.start = rows > 0 ? window % rows : kZeroState,
                            .length = options.window,
                            .weight = 1.0F / static_cast<float>(targets * std::max(network.outputs, 1))});
  }
  plan.window_features.resize(steps * network.features);
  plan.window_tokens.resize(steps * network.tokens);
  plan.window_targets.resize(targets * network.outputs);
  if (network.loss == Loss::kSampledSoftmax) {
    plan.row_next.resize(plan.rows.size());
    plan.window_next.resize(plan.windows.size());
    plan.candidates.resize(drawn);
    plan.negatives.resize(drawn);
  }
  return plan;
}

void Refill(const Network& network, Random& random, StepPlan& plan) {
  for (std::vector<float>* numbers : {&plan.row_features, &plan.window_features, &plan.window_targets}) {
    for (float& number : *numbers) number = static_cast<float>(2 * random.Uniform() - 1);
  }
  for (std::vector<int32_t>* tokens :
       {&plan.row_tokens, &plan.window_tokens, &plan.row_next, &plan.window_next, &plan.candidates, &plan.negatives}) {
    for (int32_t& token : *tokens) token = static_cast<int32_t>(random.Below(network.vocabulary));
  }
  if (network.loss == Loss::kLogistic) {
    for (float& target : plan.window_targets) target = target > 0 ? 1 : 0;
  }
  if (network.loss != Loss::kCrossEntropy) return;
  std::ranges::fill(plan.window_targets, 0.0F);
  for (size_t step = 0; step < plan.window_targets.size(); step += network.outputs) {
    plan.window_targets[step + random.Below(network.outputs)] = 1;
  }
}

}  // namespace

absl::StatusOr<StepTimes> TimeSteps(Backend& backend, const BackendOptions& options, int steps, int rows, int drawn) {
  if (steps < 1) return absl::InvalidArgumentError("the number of steps to time must be at least 1");
  StepPlan plan = EmptyPlan(options, rows, drawn);
  Random random(options.seed);
  std::vector<double> times;
  times.reserve(steps);
  for (int step = -std::clamp(steps / 10, std::min(steps, 3), 100); step < steps; ++step) {
    Refill(options.network, random, plan);
    const auto start = std::chrono::steady_clock::now();
    TIDEMILL_RETURN_IF_ERROR(backend.Submit(plan));
    TIDEMILL_ASSIGN_OR_RETURN(const StepOutput output, backend.Collect());
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    if (!plan.windows.empty() && !output.updated) {
      return absl::InternalError("a step's loss or gradient was not finite, so its time would leave out the update");
    }
    if (step >= 0) times.push_back(time.count());
  }
  std::ranges::sort(times);
  return StepTimes{
      .median_us = times[times.size() / 2],
      .p99_us = times[static_cast<size_t>(std::ceil(0.99 * steps)) - 1],
      .flops = options.network.sequences() ? SequenceFlops(options, rows, drawn) : StepFlops(options, rows)};
}

double MeasurePeakFlops() {
  const cpu::Kernels kernels = cpu::SupportedKernels().front();
  double peak = 0;
  // The best of many short bursts, since any one may be interrupted.
  for (int burst = 0; burst < 100; ++burst) {
    const auto start = std::chrono::steady_clock::now();
    const double flops = kernels.multiply_adds(200'000);
    peak = std::max(peak, flops / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return peak;
}

}  // namespace tidemill
