#include "learn/options.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>

#include "base/key_error.h"
#include "base/status.h"
#include "compute/cpu/available_cores.h"
#include "learn/features/input_encoder.h"
#include "learn/keys/learner_keys.h"

namespace tidemill {
namespace {

constexpr int kMostBatchWindows = 65536;
constexpr size_t kUsualEntries = 256, kMostGrowth = 16, kFleetGrowth = 8, kMostGrownFloats = size_t{1} << 24;
// Of the samples that wait for labels, of those kept for rehearsal, and of those in the queue.
constexpr size_t kHeldBytes = size_t{1} << 30;

absl::Status Rule(std::initializer_list<absl::string_view> blamed, bool holds, std::string_view otherwise) {
  return Blame(blamed, keys::Require(holds, otherwise));
}

// Whether the task can take such samples. The limits of the keys mean little until it can.
absl::Status CheckKind(const Schema& schema) {
  const ModelKind kind = schema.kind();
  TIDEMILL_RETURN_IF_ERROR(
      Rule({"text", "tokens", "sample"}, !kind.forecasts() || !kind.variable_length(),
           R"(a forecast takes one step a sample; for whole sequences use "regress", with what follows as the label)"));
  if (kind.reads_context) {
    constexpr char kOneThing[] =
        "next_token reads one thing: `text`, `tokens`, or events as the only one of `categories`";
    TIDEMILL_RETURN_IF_ERROR(
        Rule({"inputs"}, schema.inputs.empty(), absl::StrCat(kOneThing, "; it takes no `inputs`")));
    TIDEMILL_RETURN_IF_ERROR(
        Rule({"categories", "task"}, schema.categories.size() == (kind.tokens ? 0 : 1), kOneThing));
    TIDEMILL_RETURN_IF_ERROR(
        Rule({"sample"}, !kind.windows(), R"(an event is one step; sample = "sequence" needs `text` or `tokens`)"));
  }
  TIDEMILL_RETURN_IF_ERROR(
      Rule({"sample"}, kind.sequence_network() || !kind.tokens, R"(`text` and `tokens` need sample = "sequence")"));
  TIDEMILL_RETURN_IF_ERROR(
      Rule({"tokens"}, schema.text.empty() || schema.tokens.empty(), "set `text` or `tokens`, not both"));
  return Rule({"categories"}, schema.tokens.empty() || schema.categories.empty(),
              "`tokens` name every row of the vocabulary, which leaves none for categories");
}

// A file cannot set a key that does not apply, but code can, and these would then change what the model does.
absl::Status CheckUnusedMembers(const LearnerOptions& options) {
  const ModelKind kind = options.schema.kind();
  TIDEMILL_RETURN_IF_ERROR(Rule({"classes"}, kind.label != LabelForm::kNumbers || options.schema.classes.empty(),
                                R"(classes needs task = "classify")"));
  TIDEMILL_RETURN_IF_ERROR(Rule({"default_class"}, kind.label != LabelForm::kNumbers || options.default_class.empty(),
                                R"(default_class needs task = "classify")"));
  if (!kind.sequence_network()) {
    return Rule({"network.dense", "padding"}, options.network.dense.empty() && !options.padding,
                R"(dense and padding need sample = "sequence")");
  }
  TIDEMILL_RETURN_IF_ERROR(
      Rule({"resample"}, options.resample == 0, "resample does not apply to sequences or to next_token"));
  return Rule({"training.window"}, options.training.window == 1, "window does not apply to sequences or to next_token");
}

// A plan is submitted once its rows have half of the steps that it may have, so one more sample always fits.
absl::Status CheckRoomInAStep(const LearnerOptions& options, const Network& network) {
  const int64_t longest = options.schema.max_steps, windows = options.training.windows_per_step;
  const int64_t steps = options.schema.kind().reads_context ? options.context * std::max(windows, 2 * longest)
                                                            : longest * std::max<int64_t>(windows, 2);
  return Rule({"max_steps", "training.windows_per_step", "context", "network.hidden", "network.layers"},
              steps <= network.most_steps(),
              absl::StrCat("one update could have ", steps, " time steps, and this network has room for ",
                           network.most_steps(), "; lower max_steps or windows_per_step"));
}

void ReadSequences(const LearnerOptions& options, BackendOptions& backend) {
  const Schema& schema = options.schema;
  Network& network = backend.network;
  network.features = static_cast<int>(schema.inputs.size());
  network.pooling = options.network.pooling;
  network.bidirectional = options.network.bidirectional;
  network.dense = options.network.dense;
  backend.window = schema.max_steps;
  backend.max_windows = kMostBatchWindows;
  if (schema.kind().reads_context) {
    network.loss = Loss::kSampledSoftmax;
    backend.window = options.context;
    backend.max_rows += schema.max_steps;
  } else if (schema.classes.size() == 2) {
    network.loss = Loss::kLogistic;
    network.outputs = 1;
  }
}

// How many times its usual size a plan may be, for the memory that it takes.
size_t GrowthThatFits(const LearnerOptions& options, size_t wanted, size_t floats = kMostGrownFloats) {
  if (options.schema.kind().sequence_network()) return 1;
  const size_t steps = std::max<size_t>(kUsualEntries, options.training.windows_per_step * options.training.window);
  const size_t horizon = options.schema.horizon, reports = 48 + horizon + 100 * std::min<size_t>(horizon, 4);
  const size_t step = 15 * options.schema.inputs.size() + options.schema.targets.size() * reports +
                      4 * options.schema.outputs() + size_t{8} * options.network.hidden * options.network.layers;
  return std::bit_floor(std::max<size_t>(std::min(wanted, floats / (steps * step)), 1));
}

// Each thread gets about half of a usual plan.
size_t Growth(const LearnerOptions& options) {
  const size_t threads = options.threads > 0 ? options.threads : cpu::AvailableCores();
  return GrowthThatFits(options, options.on_gpu ? kMostGrowth : std::min(threads / 2, kMostGrowth));
}

}  // namespace

size_t MostEntries(const LearnerOptions& options) {
  // A small model takes twice the samples between two updates of a service under load, so that most plans end in one.
  return kUsualEntries * std::max(Growth(options), GrowthThatFits(options, 2, kMostGrownFloats / 12));
}

WindowLimits WindowLimits::Of(const LearnerOptions& options) {
  const TrainingOptions& training = options.training;
  const size_t usual = training.windows_per_step, set = std::max<size_t>(training.max_windows_per_step, usual);
  const bool rehearses_fully = !training.shed || !options.beside_transports;
  const auto grown = [&](size_t growth) { return training.max_windows_per_step > 0 ? set : usual * growth; };
  return {.hurried = grown(Growth(options)),
          .of_a_fleet = rehearses_fully && options.schema.kind().forecasts()
                            ? grown(GrowthThatFits(options, kFleetGrowth))
                            : usual};
}

int SamplesThatFit(const Schema& schema, int usual) {
  if (!schema.kind().variable_length()) return usual;
  const size_t step =
      sizeof(double) * (schema.inputs.size() + schema.categories.size() + (schema.has_tokens() ? 1 : 0));
  return static_cast<int>(std::clamp<size_t>(kHeldBytes / std::max<size_t>(1, step * schema.max_steps), 1, usual));
}

void SetDefaults(LearnerOptions& options) { keys::VisitLearnerKeys(options, keys::SetDefault); }

absl::Status Check(const LearnerOptions& options) {
  TIDEMILL_RETURN_IF_ERROR(CheckKind(options.schema));
  LearnerOptions visited = options;
  TIDEMILL_RETURN_IF_ERROR(keys::CheckLimits([&](keys::Visitor visit) {
    keys::VisitSchemaKeys(visited.schema, visit);
    keys::VisitLearnerKeys(visited, visit);
  }));
  TIDEMILL_RETURN_IF_ERROR(CheckUnusedMembers(options));

  // Each size is within its own limits by now, which leaves the size of the tables.
  const Network network = BackendOptionsFor(options).network;
  TIDEMILL_RETURN_IF_ERROR(
      Blame({"network.vocabulary", "network.embedding", "network.dense", "network.hidden"}, Check(network)));
  if (!network.sequences()) return absl::OkStatus();
  // Nothing would bring the tables back from weights that grow without bound.
  TIDEMILL_RETURN_IF_ERROR(Rule({"training.learning_rate", "training.weight_decay"},
                                options.training.learning_rate * options.training.optimizer.weight_decay < 1,
                                "learning_rate times weight_decay must be below 1"));
  return CheckRoomInAStep(options, network);
}

BackendOptions BackendOptionsFor(const LearnerOptions& options) {
  const Schema& schema = options.schema;
  const int tokens = static_cast<int>(schema.categories.size()) + (schema.has_tokens() ? 1 : 0);
  const Loss usual = schema.kind().label == LabelForm::kClass ? Loss::kCrossEntropy : Loss::kHuber;
  BackendOptions backend{.network = {.features = InputEncoder::Features(options),
                                     .tokens = tokens,
                                     .vocabulary = tokens > 0 ? options.network.vocabulary : 0,
                                     .embedding = tokens > 0 ? options.network.embedding : 0,
                                     .hidden = options.network.hidden,
                                     .layers = options.network.layers,
                                     .outputs = static_cast<int>(schema.outputs()),
                                     .loss = options.training.loss.value_or(usual)},
                         .optimizer = options.training.optimizer,
                         .window = options.training.window,
                         .max_rows = static_cast<int>(MostEntries(options)),
                         .max_windows = static_cast<int>(WindowLimits::Of(options).most()),
                         .threads = options.threads,
                         .seed = options.training.seed,
                         .precision = options.precision,
                         .beside_transports = options.beside_transports};
  if (schema.kind().sequence_network()) ReadSequences(options, backend);
  return backend;
}

}  // namespace tidemill
