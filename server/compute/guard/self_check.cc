#include "compute/guard/self_check.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/random.h"
#include "base/status.h"
#include "compute/cpu/cpu_backend.h"
#include "compute/cpu/cpu_mixer.h"

namespace tidemill {
namespace {

constexpr int kSlots = 3;
constexpr float kSecondMoment = 1e-4F;

void FillRandomly(std::span<float> values, double bound, Random& random) {
  for (float& value : values) value = static_cast<float>((2 * random.Uniform() - 1) * bound);
}

TrainingState TrialState(const Network& network, TrainingState state, Random& random) {
  // Under a head of zeros every output, and every gradient of the LSTM, is zero on any back end, right or wrong.
  const size_t head = Layout(network).head_weight.offset;
  FillRandomly(std::span(state.weights.dense).subspan(head), 1 / std::sqrt(network.hidden), random);
  FillRandomly(std::span(state.averaged).subspan(head), 1 / std::sqrt(network.hidden), random);
  // Adam's first step takes only a gradient's sign, which rounding decides near zero. A later one is smooth.
  state.updates = 100;
  std::ranges::fill(state.second_moment.dense, kSecondMoment);
  std::ranges::fill(state.second_moment.embedding, kSecondMoment);
  return state;
}

// A run of two rows with another device's between them; a full window from a state just written, and a short one.
void AddRunsAndWindows(int window, StepPlan& plan) {
  plan.slots = kSlots;
  plan.rows = {{.from = 0, .to = 0}, {.from = kZeroState, .to = 2}, {.from = 0, .to = 1, .previous = 0}};
  plan.windows = {{.start = 0, .length = window, .weight = 1.0F / window},
                  {.start = kZeroState, .length = (window + 1) / 2, .weight = 0.5F / window}};
}

// Short ones, however long they may be, and an empty one.
void AddSequences(int window, StepPlan& plan) {
  for (const int length : {5, 0, 2}) {
    plan.rows.push_back({.length = std::min(length, window)});
    plan.windows.push_back({.length = std::min(length, window), .weight = 1.0F / (1 + length)});
  }
}

StepPlan TrialPlan(const BackendOptions& options, Random& random) {
  const Network& network = options.network;
  StepPlan plan{.learning_rate = 0.1F, .averaging = 0.5F, .return_window_outputs = true};
  (network.sequences() ? AddSequences : AddRunsAndWindows)(options.window, plan);
  plan.rows.resize(std::min<size_t>(plan.rows.size(), options.max_rows));
  plan.windows.resize(std::min<size_t>(plan.windows.size(), options.max_windows));
  size_t row_steps = 0, window_steps = 0;
  for (const PredictionRow& row : plan.rows) row_steps += row.length;
  for (const TrainingWindow& window : plan.windows)
    window_steps += network.sequences() ? window.length : options.window;

  const auto draw_tokens = [&](size_t count, std::vector<int32_t>& tokens) {
    tokens.resize(count);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random.Below(network.vocabulary));
    if (network.sequences() && count > 2) tokens.back() = tokens.front();  // so that a row's gradient is a sum
  };
  const auto draw_inputs = [&](size_t steps, std::vector<float>& features, std::vector<int32_t>& tokens) {
    features.resize(steps * network.features);
    FillRandomly(features, 1, random);
    draw_tokens(steps * network.tokens, tokens);
  };
  draw_inputs(row_steps, plan.row_features, plan.row_tokens);
  draw_inputs(window_steps, plan.window_features, plan.window_tokens);

  const size_t targets = network.sequences() ? plan.windows.size() : window_steps;
  plan.window_targets.resize(targets * network.outputs);
  if (network.loss == Loss::kSampledSoftmax) {
    draw_tokens(plan.rows.size(), plan.row_next);
    draw_tokens(plan.windows.size(), plan.window_next);
    draw_tokens(4, plan.candidates);
    draw_tokens(5, plan.negatives);
  } else if (network.loss == Loss::kLogistic) {
    for (size_t i = 0; i < plan.window_targets.size(); ++i) plan.window_targets[i] = i % 3 == 0 ? 1 : 0;
  } else if (network.loss == Loss::kCrossEntropy) {
    for (size_t i = 0; i < targets; ++i) plan.window_targets[i * network.outputs + random.Below(network.outputs)] = 1;
  } else {
    FillRandomly(plan.window_targets, 2 * kHuberDelta, random);
  }
  return plan;
}

// Some rows of a sequence network's table, as Backend::ReadRows gives them.
struct Rows {
  Table table;
  size_t width;
  std::vector<int32_t> numbers;
  std::vector<float> values;

  // 0 for the weights, 1 and 2 for Adam's moments.
  std::vector<float> Part(int part) const {
    std::vector<float> all;
    for (size_t i = 0; i < values.size(); ++i) {
      if (i / width % 3 == part) all.push_back(values[i]);
    }
    return all;
  }
};

// Those that `plan` uses, with values in the manner of TrialState.
std::vector<Rows> TrialRows(const Network& network, const StepPlan& plan, Random& random) {
  if (!network.sequences()) return {};
  const auto rows_of = [&](Table table, std::initializer_list<std::span<const int32_t>> uses) {
    Rows rows{.table = table, .width = static_cast<size_t>(network.table_width(table))};
    for (const std::span<const int32_t> tokens : uses)
      rows.numbers.insert(rows.numbers.end(), tokens.begin(), tokens.end());
    std::ranges::sort(rows.numbers);
    rows.numbers.erase(std::ranges::unique(rows.numbers).begin(), rows.numbers.end());
    rows.values.resize(rows.numbers.size() * 3 * rows.width);
    for (size_t first = 0; first < rows.values.size(); first += 3 * rows.width) {
      FillRandomly(std::span(rows.values).subspan(first, rows.width), 0.5, random);
      std::fill_n(&rows.values[first + 2 * rows.width], rows.width, kSecondMoment);
    }
    return rows;
  };
  return {rows_of(Table::kEmbedding, {plan.row_tokens, plan.window_tokens}),
          rows_of(Table::kOutput, {plan.row_next, plan.candidates, plan.window_next, plan.negatives})};
}

// All of a back end that a trial reads or changes.
struct Contents {
  TrainingState state;
  std::vector<float> slots;
  std::vector<Rows> tables;

  absl::Status WriteTo(Backend& backend) const {
    TIDEMILL_RETURN_IF_ERROR(backend.WriteSlots(0, slots));
    for (const Rows& rows : tables) TIDEMILL_RETURN_IF_ERROR(backend.WriteRows(rows.table, rows.numbers, rows.values));
    return backend.Load(state);
  }

  // Of the same slots and rows.
  absl::Status ReadFrom(Backend& backend) {
    TIDEMILL_RETURN_IF_ERROR(backend.ReadSlots(0, slots));
    for (Rows& rows : tables) TIDEMILL_RETURN_IF_ERROR(backend.ReadRows(rows.table, rows.numbers, rows.values));
    return backend.Snapshot(state);
  }
};

struct Trial : Contents {
  StepOutput output;
};

absl::StatusOr<Trial> Run(Backend& backend, const Contents& start, const StepPlan& plan) {
  Trial trial{start};
  TIDEMILL_RETURN_IF_ERROR(start.WriteTo(backend));
  TIDEMILL_RETURN_IF_ERROR(backend.Submit(plan));
  TIDEMILL_ASSIGN_OR_RETURN(trial.output, backend.Collect());
  TIDEMILL_RETURN_IF_ERROR(trial.ReadFrom(backend));
  return trial;
}

// Far above rounding, and far below what a wrong index or a missing term gives. The second is for factors that cuDNN
// has cut to TF32.
constexpr float kTolerance = 1e-3F, kCoarseTolerance = 2e-2F;

// To `tolerance` of the CPU's largest value, or with `before` of its largest change.
absl::Status CompareWithin(float tolerance, const char* what, std::span<const float> gpu, std::span<const float> cpu,
                           std::span<const float> before = {}) {
  const auto differs = [what](auto... how) {
    return absl::DataLossError(absl::StrCat("the GPU disagrees with the CPU on ", what, " (", how..., ")"));
  };
  if (gpu.size() != cpu.size()) return differs(gpu.size(), " numbers against ", cpu.size());
  float scale = 0;
  for (size_t i = 0; i < cpu.size(); ++i) scale = std::max(scale, std::abs(cpu[i] - (before.empty() ? 0 : before[i])));
  for (size_t i = 0; i < cpu.size(); ++i) {
    if (!(std::abs(gpu[i] - cpu[i]) <= tolerance * scale + 1e-6F)) return differs(gpu[i], " against ", cpu[i]);
  }
  return absl::OkStatus();
}

absl::Status Compare(const Trial& gpu, const Trial& cpu, const Contents& start, float tolerance) {
  const auto compare = [tolerance](const char* what, std::span<const float> ours, std::span<const float> expected,
                                   std::span<const float> before = {}) {
    return CompareWithin(tolerance, what, ours, expected, before);
  };
  const TrainingState& before = start.state;
  TIDEMILL_RETURN_IF_ERROR(compare("a prediction", gpu.output.row_outputs, cpu.output.row_outputs));
  TIDEMILL_RETURN_IF_ERROR(compare("a device's state", gpu.slots, cpu.slots));
  TIDEMILL_RETURN_IF_ERROR(compare("a window's outputs", gpu.output.window_outputs, cpu.output.window_outputs));
  TIDEMILL_RETURN_IF_ERROR(compare("the loss", {&gpu.output.loss, 1}, {&cpu.output.loss, 1}));
  TIDEMILL_RETURN_IF_ERROR(
      compare("the gradient's norm", {&gpu.output.gradient_norm, 1}, {&cpu.output.gradient_norm, 1}));
  if (gpu.output.updated != cpu.output.updated || gpu.state.updates != cpu.state.updates) {
    return absl::DataLossError("the GPU disagrees with the CPU on whether it updated the weights");
  }
  for (const auto part : {&Parameters::dense, &Parameters::embedding}) {
    TIDEMILL_RETURN_IF_ERROR(
        compare("Adam's first moment", gpu.state.first_moment.*part, cpu.state.first_moment.*part));
    TIDEMILL_RETURN_IF_ERROR(
        compare("the updated weights", gpu.state.weights.*part, cpu.state.weights.*part, before.weights.*part));
  }
  for (size_t i = 0; i < start.tables.size(); ++i) {
    TIDEMILL_RETURN_IF_ERROR(compare("a row's first moment", gpu.tables[i].Part(1), cpu.tables[i].Part(1)));
    TIDEMILL_RETURN_IF_ERROR(
        compare("an updated row", gpu.tables[i].Part(0), cpu.tables[i].Part(0), start.tables[i].Part(0)));
  }
  return compare("the averaged weights", gpu.state.averaged, cpu.state.averaged, before.averaged);
}

absl::Status CheckOnce(Backend& backend, const BackendOptions& options, Random& random) {
  const Network& network = options.network;
  Contents start{.state = TrialState(network, InitialState(network, options.seed), random)};
  const StepPlan plan = TrialPlan(options, random);
  start.slots.resize(kSlots * network.state_size());
  FillRandomly(start.slots, 0.5, random);
  start.tables = TrialRows(network, plan, random);
  Contents initial = start;
  TIDEMILL_RETURN_IF_ERROR(initial.ReadFrom(backend));

  BackendOptions small = options;
  small.precision = Precision::kFp32;
  small.max_rows = static_cast<int>(plan.rows.size());
  small.max_windows = static_cast<int>(plan.windows.size());
  TIDEMILL_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> cpu, MakeCpuBackend(small));
  TIDEMILL_ASSIGN_OR_RETURN(const Trial expected, Run(*cpu, start, plan));
  TIDEMILL_ASSIGN_OR_RETURN(const Trial actual, Run(backend, start, plan));
  absl::Status agreement =
      Compare(actual, expected, start, options.precision == Precision::kFp32 ? kTolerance : kCoarseTolerance);
  TIDEMILL_RETURN_IF_ERROR(initial.WriteTo(backend));
  return agreement;
}

// More examples than one block of the card takes, and not a whole number of blocks.
std::vector<MixerExample> TrialExamples(Random& random) {
  std::vector<MixerExample> examples(40);
  for (MixerExample& example : examples) {
    FillRandomly(example.origin.inputs, 1, random);
    for (auto& offsets : example.origin.offsets) FillRandomly(offsets, 1, random);
    FillRandomly(example.step.inputs, 1, random);
    FillRandomly(example.step.experts, 1, random);
    FillRandomly({&example.actual, 1}, 2 * kMeanDelta, random);
    example.step.unit = static_cast<float>(0.5 + random.Uniform());
    example.weight = static_cast<float>(0.5 + random.Uniform());
  }
  return examples;
}

std::vector<float> NumbersOf(std::span<const MixerForecast> forecasts) {
  std::vector<float> numbers(forecasts.size_bytes() / sizeof(float));
  std::memcpy(numbers.data(), forecasts.data(), forecasts.size_bytes());
  return numbers;
}

absl::Status CheckMixerOnce(GpuMixer& gpu, Random& random) {
  constexpr size_t kStepsOfOrigin = 5;
  std::vector<MixerWeights> arrays(3);
  MixerWeights &weights = arrays[0], &actual = arrays[1], &expected = arrays[2];
  FillRandomly(weights.values, 0.15, random);
  const std::vector<MixerExample> examples = TrialExamples(random);
  std::vector<MixerOrigin> origins;
  std::vector<MixerStep> steps;
  for (const MixerExample& example : examples) {
    if (steps.size() % kStepsOfOrigin == 0) origins.push_back(example.origin);
    steps.push_back(example.step);
  }

  const std::unique_ptr<Mixer> cpu = MakeCpuMixer();
  std::vector<MixerForecast> of_gpu(steps.size()), of_cpu(steps.size());
  TIDEMILL_RETURN_IF_ERROR(gpu.Predict(weights, origins, steps, of_gpu));
  cpu->Predict(weights, origins, steps, of_cpu);
  TIDEMILL_RETURN_IF_ERROR(CompareWithin(kTolerance, "the mixer's forecast", NumbersOf(of_gpu), NumbersOf(of_cpu)));
  TIDEMILL_ASSIGN_OR_RETURN(const double loss, gpu.Gradient(weights, examples, actual));
  const float losses[] = {static_cast<float>(loss), static_cast<float>(cpu->Gradient(weights, examples, expected))};
  TIDEMILL_RETURN_IF_ERROR(CompareWithin(kTolerance, "the mixer's loss", {&losses[0], 1}, {&losses[1], 1}));
  return CompareWithin(kTolerance, "the mixer's gradient", actual.values, expected.values);
}

// Now and then rounding decides which step is the largest, or whether a ReLU is on. A fault shows on other data too.
template <typename Draw>
absl::Status AllowingForTies(Draw draw) {
  absl::Status status = draw();
  if (!absl::IsDataLoss(status)) return status;
  constexpr int kFurtherDraws = 4;  // since a race would not show on every one
  for (int further = 0; further < kFurtherDraws; ++further) TIDEMILL_RETURN_IF_ERROR(draw());
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckAgainstCpu(Backend& backend, const BackendOptions& options) {
  Random random(1);
  const auto draw = [&] { return CheckOnce(backend, options, random); };
  return options.network.sequences() ? AllowingForTies(draw) : draw();
}

absl::Status CheckAgainstCpu(GpuMixer& mixer) {
  Random random(1);
  return AllowingForTies([&] { return CheckMixerOnce(mixer, random); });
}

}  // namespace tidemill
