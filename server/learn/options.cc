#include "learn/options.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/limits.h"
#include "base/log.h"
#include "base/range.h"
#include "base/status.h"
#include "compute/open_backend.h"
#include "learn/devices/resampler.h"
#include "learn/features/input_encoder.h"

namespace tidemill {
namespace {

constexpr int kMostBatchWindows = 65536;
// Of the samples that wait for labels, of those kept for rehearsal, and of those in the queue.
constexpr size_t kHeldBytes = size_t{1} << 30;

absl::Status Require(bool condition, const std::string& otherwise) {
  return condition ? absl::OkStatus() : absl::InvalidArgumentError(otherwise);
}

bool Has(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

absl::Status CheckNames(const char* key, const std::vector<std::string>& names, size_t least, size_t most) {
  TIDEMILL_RETURN_IF_ERROR(
      Require(names.size() >= least && names.size() <= most,
              absl::StrCat(key, " has ", names.size(), " names; it needs from ", least, " to ", most)));
  absl::flat_hash_set<std::string> seen;
  for (const std::string& name : names) {
    TIDEMILL_RETURN_IF_ERROR(Require(!name.empty(), absl::StrCat(key, " has an empty name")));
    TIDEMILL_RETURN_IF_ERROR(Require(seen.insert(name).second, absl::StrCat(key, " has ", Quoted(name), " twice")));
  }
  return absl::OkStatus();
}

absl::Status CheckForecast(const LearnerOptions& options) {
  const Schema& schema = options.schema;
  TIDEMILL_RETURN_IF_ERROR(CheckNames("targets", schema.targets, 1, kMaxInputs));
  for (const std::string& target : schema.targets) {
    TIDEMILL_RETURN_IF_ERROR(
        Require(Has(schema.inputs, target), absl::StrCat("targets has ", Quoted(target), ", which is not in inputs")));
  }
  TIDEMILL_RETURN_IF_ERROR(CheckRange("horizon", schema.horizon, 1, kMaxHorizon));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("horizon times the number of targets", schema.outputs(), 1, 65536));
  return CheckRange("coverage", options.coverage, 0.5, 0.999);
}

absl::Status CheckLabels(const LearnerOptions& options) {
  const Schema& schema = options.schema;
  const bool classify = schema.task == TaskKind::kClassify;
  TIDEMILL_RETURN_IF_ERROR(CheckNames("label", schema.labels, 1, classify ? 1 : kMaxInputs));
  TIDEMILL_RETURN_IF_ERROR(CheckNames("classes", schema.classes, classify ? 2 : 0, classify ? kMaxInputs : 0));
  for (const std::string& label : schema.labels) {
    TIDEMILL_RETURN_IF_ERROR(Require(
        !Has(schema.inputs, label) && !Has(schema.categories, label) && label != schema.text && label != schema.tokens,
        absl::StrCat("label ", Quoted(label), " is also an input, so the model would be shown its answer")));
  }
  TIDEMILL_RETURN_IF_ERROR(
      Require(options.default_class.empty() || Has(schema.classes, options.default_class),
              absl::StrCat("default_class ", Quoted(options.default_class), " is not in classes")));
  TIDEMILL_RETURN_IF_ERROR(Require(options.default_class.empty() || options.label_within > 0 || options.label_wait > 0,
                                   "default_class needs label_wait or label_within, to say when it is given"));
  TIDEMILL_RETURN_IF_ERROR(Require(options.label_within >= 0, "label_within cannot be negative"));
  TIDEMILL_RETURN_IF_ERROR(Require(options.label_wait >= 0, "label_wait cannot be negative"));
  return CheckRange("max_waiting", options.max_waiting, 1, 1e8);
}

absl::Status CheckNextToken(const LearnerOptions& options) {
  const Schema& schema = options.schema;
  TIDEMILL_RETURN_IF_ERROR(
      Require(schema.inputs.empty() && schema.categories.size() == (schema.has_tokens() ? 0 : 1),
              "next_token reads one thing: `text`, `tokens`, or events as the only one of `categories`"));
  TIDEMILL_RETURN_IF_ERROR(Require(schema.has_tokens() || !schema.sequence,
                                   R"(an event is one step; sample = "sequence" needs `text` or `tokens`)"));
  TIDEMILL_RETURN_IF_ERROR(CheckNames("label", schema.labels, 0, 1));
  TIDEMILL_RETURN_IF_ERROR(Require(schema.labels.empty() || (schema.sequence && !schema.tokens.empty()),
                                   R"(next_token takes a label only with `tokens` and sample = "sequence")"));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("context", options.context, 1, 256));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("top_k", options.top_k, 0, kMaxTopK));
  return CheckRange("negatives", options.training.negatives, 1, kMaxCandidates);
}

absl::Status CheckSteps(const LearnerOptions& options) {
  const Schema& schema = options.schema;
  TIDEMILL_RETURN_IF_ERROR(Require(
      !options.network.bidirectional,
      R"(bidirectional needs sample = "sequence": on a stream of steps the reverse direction would read the future)"));
  TIDEMILL_RETURN_IF_ERROR(Require(!schema.has_tokens(), R"(`text` and `tokens` need sample = "sequence")"));
  return Require(options.network.dense.empty() && !options.padding, R"(dense and padding need sample = "sequence")");
}

absl::Status CheckSequences(const LearnerOptions& options) {
  const Schema& schema = options.schema;
  TIDEMILL_RETURN_IF_ERROR(Require(schema.text.empty() || schema.tokens.empty(), "set `text` or `tokens`, not both"));
  TIDEMILL_RETURN_IF_ERROR(Require(schema.tokens.empty() || schema.categories.empty(),
                                   "`tokens` name every row of the vocabulary, which leaves none for categories"));
  TIDEMILL_RETURN_IF_ERROR(Require(options.resample == 0, "resample does not apply to sequences or to next_token"));
  TIDEMILL_RETURN_IF_ERROR(
      Require(options.training.window == 1, "window does not apply to sequences or to next_token"));
  TIDEMILL_RETURN_IF_ERROR(
      Require(ScalingOf(options) != Scaling::kDevice, R"(scaling must be "fleet" or "none" for sequences)"));
  TIDEMILL_RETURN_IF_ERROR(
      Require(!options.padding || !schema.tokens.empty() || (schema.text.empty() && !schema.inputs.empty()),
              "padding applies to `tokens` and to windows of `inputs`"));
  // Nothing would bring the tables back from weights that grow without bound.
  TIDEMILL_RETURN_IF_ERROR(Require(options.training.learning_rate * options.training.optimizer.weight_decay < 1,
                                   "learning_rate times weight_decay must be below 1"));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("vocabulary", options.network.vocabulary, 2, 1 << 24));
  const size_t per_step = schema.has_tokens() ? 1 : std::max<size_t>(1, schema.inputs.size());
  return CheckRange("max_steps", schema.max_steps, 1,
                    std::min<size_t>(kMaxSequenceSteps, kMaxSequenceValues / per_step));
}

// A plan is submitted once its rows have half of the steps that it may have, so one more sample always fits.
absl::Status CheckRoomInAStep(const LearnerOptions& options, const Network& network) {
  const int64_t longest = options.schema.max_steps, windows = options.training.windows_per_step;
  const int64_t steps = options.schema.task == TaskKind::kNextToken ? options.context * std::max(windows, 2 * longest)
                                                                    : longest * std::max<int64_t>(windows, 2);
  return Require(steps <= network.most_steps(),
                 absl::StrCat("one update could have ", steps, " time steps, and this network has room for ",
                              network.most_steps(), "; lower max_steps or windows_per_step"));
}

absl::Status CheckResampling(const LearnerOptions& options) {
  for (const auto& [name, how] : options.aggregate) {
    TIDEMILL_RETURN_IF_ERROR(Require(options.resample > 0, "aggregate needs resample"));
    TIDEMILL_RETURN_IF_ERROR(Require(Has(options.schema.inputs, name),
                                     absl::StrCat("aggregate has ", Quoted(name), ", which is not in inputs")));
  }
  return Require(
      options.resample == 0 || RowGrid::Fits(options.resample),
      "resample must go evenly into an hour, or be whole hours that go evenly into a day, or up to 366 whole "
      "days, so that rows keep in step with the clock");
}

absl::Status CheckTraining(const LearnerOptions& options) {
  const TrainingOptions& training = options.training;
  TIDEMILL_RETURN_IF_ERROR(CheckRange("window", training.window, 1, 1024));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("windows_per_step", training.windows_per_step, 1, 1024));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("rehearsal", training.rehearsal, 1, 1024));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("rehearsal_buffer", training.rehearsal_buffer, 1, 1e6));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("learning_rate", training.learning_rate, 0, 1e3));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("weight_decay", training.optimizer.weight_decay, 0, 10));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("clip", training.optimizer.clip, 0, 1e6));
  const TaskKind task = options.schema.task;
  const bool classes = task == TaskKind::kClassify || task == TaskKind::kNextToken;
  return Require(!training.loss || (*training.loss == Loss::kCrossEntropy) == classes,
                 classes ? absl::StrCat(R"(loss must be "cross_entropy" for )", Name(task))
                         : R"(loss must be "huber" or "squared")");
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
  if (schema.task == TaskKind::kNextToken) {
    network.loss = Loss::kSampledSoftmax;
    backend.window = options.context;
    backend.max_rows += schema.max_steps;
  } else if (schema.classes.size() == 2) {
    network.loss = Loss::kLogistic;
    network.outputs = 1;
  }
}

}  // namespace

int UsualMaxSteps(const Schema& schema) {
  const int usual = Schema().max_steps;
  if (schema.has_tokens()) return usual;
  return static_cast<int>(std::clamp<size_t>(kMaxSequenceValues / std::max<size_t>(1, schema.inputs.size()), 1, usual));
}

int SamplesThatFit(const Schema& schema, int usual) {
  if (!schema.sequence && !schema.has_tokens()) return usual;
  const size_t step =
      sizeof(double) * (schema.inputs.size() + schema.categories.size() + (schema.has_tokens() ? 1 : 0));
  return static_cast<int>(std::clamp<size_t>(kHeldBytes / std::max<size_t>(1, step * schema.max_steps), 1, usual));
}

void SetDefaults(LearnerOptions& options) {
  const Schema& schema = options.schema;
  if (!schema.kind().sequence_network()) return;
  TrainingOptions& training = options.training;
  training.window = 1;
  training.windows_per_step = 32;
  training.rehearsal = 4;
  training.learning_rate = 2e-3;
  training.optimizer.weight_decay = 0.01F;
  options.network.embedding = 32;
  if (schema.has_tokens()) options.network.vocabulary = 100'000;
  if (schema.task == TaskKind::kNextToken) {
    training.windows_per_step = 64;
    training.rehearsal_buffer = 65536;
    return;
  }
  if (schema.has_tokens()) options.network.pooling = Pooling::kMax;
  training.rehearsal_buffer = SamplesThatFit(schema, 16384);
  options.max_waiting = SamplesThatFit(schema, options.max_waiting);
}

absl::Status Check(const LearnerOptions& options) {
  const Schema& schema = options.schema;
  const bool forecast = schema.task == TaskKind::kForecast, next_token = schema.task == TaskKind::kNextToken;
  TIDEMILL_RETURN_IF_ERROR(Require(!forecast || !options.network.bidirectional,
                                   "a forecast cannot be bidirectional: the reverse direction would read the future"));
  TIDEMILL_RETURN_IF_ERROR(Require(
      !forecast || !(schema.sequence || schema.has_tokens()),
      R"(a forecast takes one step a sample; for whole sequences use "regress", with what follows as the label)"));
  const bool needs_inputs =
      forecast || !(next_token || schema.has_tokens() || (!schema.sequence && !schema.categories.empty()));
  TIDEMILL_RETURN_IF_ERROR(
      CheckNames("inputs", schema.inputs, needs_inputs ? 1 : 0, schema.sequence ? kMaxSequenceInputs : kMaxInputs));
  TIDEMILL_RETURN_IF_ERROR(CheckNames("categories", schema.categories, 0, 64));
  TIDEMILL_RETURN_IF_ERROR(forecast     ? CheckForecast(options)
                           : next_token ? CheckNextToken(options)
                                        : CheckLabels(options));
  TIDEMILL_RETURN_IF_ERROR(schema.kind().sequence_network() ? CheckSequences(options) : CheckSteps(options));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("alert_threshold", options.alert_threshold, 0.01, 1));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("threads", options.threads, 0, 256));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("max_devices", options.max_devices, 1, 1e8));
  TIDEMILL_RETURN_IF_ERROR(CheckBackendChoice(options.backend));
  TIDEMILL_RETURN_IF_ERROR(CheckResampling(options));
  TIDEMILL_RETURN_IF_ERROR(CheckTraining(options));
  const Network network = BackendOptionsFor(options).network;
  TIDEMILL_RETURN_IF_ERROR(Check(network));
  return network.sequences() ? CheckRoomInAStep(options, network) : absl::OkStatus();
}

BackendOptions BackendOptionsFor(const LearnerOptions& options) {
  const Schema& schema = options.schema;
  const int tokens = static_cast<int>(schema.categories.size()) + (schema.has_tokens() ? 1 : 0);
  const Loss usual = schema.task == TaskKind::kClassify ? Loss::kCrossEntropy : Loss::kHuber;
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
                         .max_windows = options.training.windows_per_step,
                         .threads = options.threads,
                         .seed = options.training.seed};
  if (schema.kind().sequence_network()) ReadSequences(options, backend);
  return backend;
}

}  // namespace tidemill
