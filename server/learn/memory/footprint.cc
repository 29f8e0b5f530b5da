#include "learn/memory/footprint.h"

#include <algorithm>

#include "base/limits.h"
#include "compute/cpu/thread_team.h"
#include "compute/parameters.h"
#include "learn/devices/device_state.h"
#include "learn/devices/sample_gate.h"
#include "learn/incidents/incident_watch.h"
#include "learn/memory/assured.h"
#include "learn/scoring/step_bands.h"
#include "learn/seasons/lesson.h"
#include "learn/seasons/recipe.h"
#include "learn/tasks/forecast/fleet_forecasts.h"
#include "learn/tasks/forecast/parts/ridge.h"
#include "learn/tasks/label/waiting_samples.h"
#include "learn/training/step_runner.h"

namespace tidemill {
namespace {

constexpr uint64_t kMiB = 1 << 20, kFloat = sizeof(float), kDouble = sizeof(double);
constexpr uint64_t kName = kMaxNameBytes + 16;
// Weights, their average, two moments, a gradient and packed copies; the guard's two states; and a checkpoint's three.
constexpr uint64_t kCopiesOfAWeight = 32;
constexpr uint64_t kRowsOfAThread = 128;  // about what it predicts with, in steps of training

// The sizes that the parts below are reckoned from.
struct Shape {
  explicit Shape(const LearnerOptions& of)
      : options(of),
        backend(BackendOptionsFor(of)),
        network(backend.network),
        kind(of.schema.kind()),
        inputs(kind.standalone ? 0 : of.schema.inputs.size()),
        targets(of.schema.targets.size()),
        horizon(of.schema.horizon),
        outputs(of.schema.outputs()),
        state(kFloat * network.state_size()),
        threads(cpu::ThreadTeam(of.threads).size()) {}

  const LearnerOptions& options;
  const BackendOptions backend;
  const Network& network;
  const ModelKind kind;
  const uint64_t inputs, targets, horizon, outputs, state, threads;
};

uint64_t WindowBytes(const Shape& shape) {
  const uint64_t steps = shape.backend.window, own = sizeof(Window) + 96;
  if (shape.network.sequences())
    return own + kFloat * ((steps + 1) * (shape.network.features + shape.network.tokens) + 2 * shape.outputs);
  const uint64_t step = sizeof(int16_t) * InputEncoder(shape.options).kept_size() + kFloat * shape.network.tokens;
  const uint64_t truth =
      shape.kind.forecasts() ? (steps + shape.horizon) * shape.targets : steps * 2 * shape.options.schema.labels.size();
  return own + shape.state + steps * step + kFloat * truth;
}

// Its weights and tables, and the buffers of a step.
uint64_t NetworkBytes(const Shape& shape) {
  const Network& network = shape.network;
  const uint64_t vocabulary = network.vocabulary, windows = WindowLimits::Of(shape.options).most();
  const uint64_t length = shape.backend.window, rows = MostEntries(shape.options);
  const uint64_t step =
      kFloat * (3 * network.input_size(0) + 12 * network.hidden * network.layers * network.directions());
  const uint64_t dense = kCopiesOfAWeight * kFloat * Layout(network).size;
  if (!network.sequences()) {
    return dense + kCopiesOfAWeight * kFloat * vocabulary * network.embedding +
           (windows * length + kRowsOfAThread * std::min(shape.threads, rows / 8)) *
               (step + 4 * kFloat * shape.outputs) +
           rows * (96 * shape.inputs + 2 * kFloat * shape.outputs + 3 * sizeof(Batch::Entry));
  }
  // A row has two moments and a word. The blend's table, or the prior's tokens, are copied by a checkpoint.
  const uint64_t row =
      3 * kFloat * (network.table_width(Table::kEmbedding) + network.table_width(Table::kOutput)) + 128;
  const uint64_t plan = kFloat * (windows + 2) * length * (network.features + network.tokens);
  const uint64_t batch_steps = std::max<uint64_t>(8192, 16 * length);  // the back end runs at least 16 together
  return dense + vocabulary * row + (network.tokens > 0 ? 12 * kMiB : 0) + plan + batch_steps * step;
}

void AddDevice(const Shape& shape, LearnerFootprint& footprint) {
  // Its name is held twice, and its latest id once.
  footprint.device += sizeof(DeviceState) + 512 + 3 * kName + shape.state + kFloat * shape.options.context +
                      shape.inputs * (InputStates::BytesOfAnInput() + kDouble) +
                      IncidentWatch::MostDeviceBytes(shape.options) + kName * shape.options.top_k / 4;
  if (shape.options.resample > 0) {
    footprint.device +=
        sizeof(OpenRow) + shape.inputs * sizeof(RowCell) + (2 + shape.options.schema.categories.size()) * kName;
    for (const auto& [input, how] : shape.options.aggregate) footprint.device += RowCell::MostExtraBytes(how);
  }
  if (!shape.network.sequences()) footprint.device += footprint.rehearsed_window;
}

void AddSeasons(const Shape& shape, LearnerFootprint& footprint) {
  const uint64_t known = shape.options.schema.known_ahead.size();
  footprint.uses_spare = true;
  footprint.device += seasons::Memory::Bytes(shape.targets, known, {.slots = AssuredSlots(shape.options)}) + 384 +
                      shape.targets * (WideBands::Count(shape.horizon) * sizeof(DeviceForecasts::Band) +
                                       (shape.horizon == 1 ? sizeof(seasons::Recipe) : 0)) +
                      known * (64 + kKnownValueBytes * AssuredKnownForDevice(shape.options));
  // Old lessons, twice; open ones; searches for periods; and the mixer with what each thread gives it.
  footprint.fixed += 3 * kAssuredLessons * sizeof(seasons::Lesson) + 2 * kMiB +
                     shape.threads * shape.outputs * (sizeof(MixerStep) + sizeof(MixerForecast) + 96) +
                     2 * known * kKnownValueBytes * kAssuredKnownForFleet;
}

void AddForecasts(const Shape& shape, LearnerFootprint& footprint) {
  const LearnerOptions& options = shape.options;
  const uint64_t rows = 3 + options.schema.quantiles.size(), lags = Ridge::kLags;
  const bool revises = !options.schema.known_ahead.empty() || options.forecast_every != Cadence();
  // However large the fleet, an eighth of a step of each forecast stays open, for half of the horizon on average.
  const uint64_t open_steps = shape.targets * (16 + shape.horizon) / 16 * 5 / 4 + 4;
  footprint.device += sizeof(DeviceForecasts::Further) + 384 + open_steps * sizeof(OpenStep) +
                      shape.targets * (Columns<FirstStepFields>::kBytesOfAValue + sizeof(BlendEvidence) + 24 +
                                       sizeof(int16_t) * (lags + shape.horizon)) +
                      shape.outputs * ((shape.horizon > 1 ? kFloat : kDouble) * rows + (revises ? 2 * kFloat : 0));
  // The ridges, twice, and what the samples of one plan have to teach them and the fleet.
  footprint.fixed += 2 * shape.targets * (lags + shape.horizon) * (lags * (kDouble + kFloat) + 32 * kFloat) +
                     MostEntries(options) * shape.targets *
                         (2 * sizeof(int16_t) * (lags + shape.horizon) +
                          std::min<uint64_t>(shape.horizon, 4) * sizeof(ForecastReport::Step));
  // The rows of `resample`, and histories, have results of the learner's own.
  footprint.fixed += 2 * StepRunner::kMostUncounted * kDouble * (rows * shape.outputs + shape.horizon + shape.inputs);
  // The windows and the steps that a whole fleet keeps open for its distant steps.
  if (shape.horizon > 1) footprint.fixed += 1280 * footprint.rehearsed_window + 49152 * sizeof(OpenStep);
  if (options.seasons && options.blend) AddSeasons(shape, footprint);
}

void AddLabels(const Shape& shape, LearnerFootprint& footprint) {
  const uint64_t prediction = 3 * kDouble * shape.outputs, steps = shape.options.training.window;
  // Its entry and its prediction, which a checkpoint copies; its place in a table; and its part of a window.
  footprint.waiting_sample = 2 * (sizeof(WaitingSamples::Entry) + prediction) + 40 + footprint.rehearsed_window / steps;
  // The last few events, and the window of its oldest samples that wait.
  footprint.device += 8 * (64 + prediction) + (shape.network.sequences() ? 0 : footprint.rehearsed_window);
  footprint.fixed += 18 * kMiB;  // the ids that no longer wait, and their copy
}

}  // namespace

LearnerFootprint LearnerFootprint::Of(const LearnerOptions& given) {
  LearnerOptions options = given;
  options.beside_transports = true;
  options.on_gpu = options.backend.starts_with("cuda");
  const Shape shape(options);
  // A checkpoint's copy of the memory of duplicates is three quarters of its size.
  LearnerFootprint footprint{.fixed = NetworkBytes(shape) + SampleGate::MostBytes(options) * 7 / 4,
                             .rehearsed_window = WindowBytes(shape)};
  AddDevice(shape, footprint);
  if (shape.kind.forecasts()) AddForecasts(shape, footprint);
  if (shape.kind.late_labels) AddLabels(shape, footprint);
  footprint.device += footprint.device / 16;  // for the gaps that an allocator leaves
  return footprint;
}

}  // namespace tidemill
