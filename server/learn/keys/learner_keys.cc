#include "learn/keys/learner_keys.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "base/key_error.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/range.h"
#include "base/status.h"
#include "compute/open_backend.h"
#include "learn/devices/resampler.h"
#include "learn/keys/alert_keys.h"

namespace tidemill::keys {
namespace {

// `hold_for` in rows. The most bounds the work that one reading can bring about.
constexpr int kLeastUsualHeldRows = 4, kMostUsualHeldRows = 10'000, kMostHeldRows = 100'000;

bool Lists(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

absl::Status RequireInput(const Schema& schema, const char* key, const std::string& name) {
  return Require(Lists(schema.inputs, name), absl::StrCat(key, " has ", Quoted(name), ", which is not in inputs"));
}

Spellings<TaskKind> TaskSpellings() {
  Spellings<TaskKind> spellings;
  spellings.reserve(kTasks.size());
  for (size_t i = 0; i < kTasks.size(); ++i) spellings.emplace_back(kTasks[i].name, static_cast<TaskKind>(i));
  return spellings;
}

absl::Status CheckTargets(const Schema& schema) {
  for (const std::string& target : schema.targets) TIDEMILL_RETURN_IF_ERROR(RequireInput(schema, "targets", target));
  return absl::OkStatus();
}

absl::Status CheckLabel(const Schema& schema) {
  if (schema.kind().label == LabelForm::kToken) {
    return Require(schema.labels.empty() || (schema.sequence && !schema.tokens.empty()),
                   R"(next_token takes a label only with `tokens` and sample = "sequence")");
  }
  for (const std::string& label : schema.labels) {
    TIDEMILL_RETURN_IF_ERROR(
        Require(!Lists(schema.inputs, label) && !Lists(schema.categories, label) && label != schema.text &&
                    label != schema.tokens,
                absl::StrCat("label ", Quoted(label), " is also an input, so the model would be shown its answer")));
  }
  return absl::OkStatus();
}

absl::Status CheckAggregate(const LearnerOptions& options) {
  for (const auto& [name, how] : options.aggregate) {
    const std::string key = "aggregate." + name;
    TIDEMILL_RETURN_IF_ERROR(Blame({key}, Require(options.resample > 0, "aggregate needs resample")));
    TIDEMILL_RETURN_IF_ERROR(Blame({key}, RequireInput(options.schema, "aggregate", name)));
  }
  return absl::OkStatus();
}

absl::Status CheckDefaultClass(const LearnerOptions& options) {
  if (options.default_class.empty()) return absl::OkStatus();
  TIDEMILL_RETURN_IF_ERROR(
      Require(Lists(options.schema.classes, options.default_class),
              absl::StrCat("default_class ", Quoted(options.default_class), " is not in classes")));
  return Require(options.label_within > 0 || options.label_wait > 0,
                 "default_class needs label_wait or label_within, to say when it is given");
}

void VisitRunning(LearnerOptions& options, Visitor visit) {
  visit({.name = "backend", .field = &options.backend, .check = [&] { return CheckBackendChoice(options.backend); }});
  visit({.name = "threads", .field = &options.threads, .range = Range(0, 256)});
  visit({.name = "precision",
         .field = OneOf<Precision>(
             options.precision, {{"fp32", Precision::kFp32}, {"tf32", Precision::kTf32}, {"bf16", Precision::kBf16}})});
  visit({.name = "max_devices", .field = &options.max_devices, .range = Range(1, 1e8)});
  visit({.name = "device_expiry", .field = Duration{&options.device_expiry}});
}

void VisitInputs(LearnerOptions& options, const ModelKind& kind, Visitor visit) {
  const Schema& schema = options.schema;
  visit({.name = "resample", .field = Duration{&options.resample}, .scope = ForStepNetworks(kind), .check = [&] {
           return Require(options.resample == 0 || RowGrid::Fits(options.resample),
                          "resample must go evenly into an hour, or be whole hours that go evenly into a day, or up "
                          "to 366 whole days, so that rows keep in step with the clock");
         }});
  visit({.name = "grace", .field = Duration{&options.grace}});
  visit({.name = "aggregate",
         .field = EachOneOf<Aggregate>(options.aggregate, {{"mean", Aggregate::kMean},
                                                           {"last", Aggregate::kLast},
                                                           {"sum", Aggregate::kSum},
                                                           {"delta", Aggregate::kDelta},
                                                           {"hold", Aggregate::kHold},
                                                           {"min", Aggregate::kMin},
                                                           {"max", Aggregate::kMax}}),
         .check = [&] { return CheckAggregate(options); }});
  const auto row = static_cast<double>(options.resample);
  visit({.name = "hold_for",
         .field = Duration{&options.hold_for},
         .scope = {HoldsValues(options), R"(needs an input whose aggregate is "hold")"},
         .usual = If(row > 0, std::clamp<double>(kDay, kLeastUsualHeldRows * row, kMostUsualHeldRows * row)),
         .check = [&] {
           return Require(options.hold_for > 0 && static_cast<double>(options.hold_for) <= kMostHeldRows * row,
                          absl::StrCat("hold_for must be above 0, and at most ", kMostHeldRows,
                                       " times resample, since each quiet row is a step"));
         }});
  visit({.name = "clock",
         .field = OneOf<ClockTrust>(options.clock, {{"auto", ClockTrust::kAuto}, {"trusted", ClockTrust::kTrusted}}),
         .scope = {!schema.sequence, "does not apply to sequences, which are never late"}});
  visit({.name = "calendar",
         .field = &options.calendar,
         .scope = ForStepNetworks(kind),
         .usual = kind.follows_time ? 1.0 : 0.0});
  visit({.name = "padding", .field = &options.padding, .scope = ForSequenceNetworks(kind), .check = [&] {
           return Require(!options.padding || !schema.tokens.empty() || (schema.text.empty() && !schema.inputs.empty()),
                          "padding applies to `tokens` and to windows of `inputs`");
         }});
  visit({.name = "context",
         .field = &options.context,
         .scope = ForTask(kind, kind.reads_context),
         .range = Range(1, 256)});
}

void VisitAnswers(LearnerOptions& options, const ModelKind& kind, Visitor visit) {
  Schema& schema = options.schema;
  const Scope forecasts = ForTask(kind, kind.forecasts());
  visit({.name = "horizon",
         .field = Steps{&schema.horizon, options.resample},
         .scope = forecasts,
         .range = Range(1, kMaxHorizon),
         .check = [&] { return CheckRange("horizon times the number of targets", schema.outputs(), 1, 65536); }});
  visit({.name = "coverage", .field = &options.coverage, .scope = forecasts, .range = Range(0.5, 0.999)});
  visit({.name = "blend",
         .field = &options.blend,
         .scope = kind.answer == AnswerForm::kClass
                      ? Scope{kind.tokens, forecasts.otherwise + " without `text` or `tokens`"}
                      : forecasts});
  visit({.name = "top_k",
         .field = &options.top_k,
         .scope = ForTask(kind, kind.answer == AnswerForm::kNextTokens),
         .range = Range(0, kMaxTopK)});
  visit({.name = "alert_threshold",
         .field = &options.alert_threshold,
         .scope = ForAnomalyScores(kind),
         .range = Range(0.01, 1)});
}

absl::Status CheckKnownAhead(const Schema& schema) {
  for (const std::string& name : schema.known_ahead) {
    TIDEMILL_RETURN_IF_ERROR(
        Require(!Lists(schema.inputs, name) && !Lists(schema.categories, name),
                absl::StrCat("known_ahead has ", Quoted(name),
                             ", which is also an input; a value known ahead is sent apart from the samples")));
  }
  return absl::OkStatus();
}

absl::Status CheckBounds(const LearnerOptions& options) {
  for (const auto& [name, bounds] : options.bounds) {
    const auto rule = [&, key = "bounds." + name](bool holds, const char* otherwise) {
      return Blame({key}, Require(holds, absl::StrCat("bounds has ", Quoted(name), otherwise)));
    };
    TIDEMILL_RETURN_IF_ERROR(rule(Lists(options.schema.targets, name), ", which is not a target"));
    TIDEMILL_RETURN_IF_ERROR(rule(!options.cyclic.contains(name), ", which is cyclic and so has no ends"));
    TIDEMILL_RETURN_IF_ERROR(rule(bounds.min || bounds.max, " with neither min nor max"));
    TIDEMILL_RETURN_IF_ERROR(
        rule(bounds.min.value_or(-INFINITY) < bounds.max.value_or(INFINITY), ", whose min must be below its max"));
  }
  return absl::OkStatus();
}

absl::Status CheckCyclic(const LearnerOptions& options) {
  for (const auto& [name, turn] : options.cyclic) {
    const std::string key = "cyclic." + name;
    TIDEMILL_RETURN_IF_ERROR(Blame({key}, RequireInput(options.schema, "cyclic", name)));
    TIDEMILL_RETURN_IF_ERROR(
        Blame({key}, Require(turn > 0 && std::isfinite(turn), "cyclic needs the length of a full turn, such as 360")));
    const Aggregate how = AggregateOf(options, name);
    TIDEMILL_RETURN_IF_ERROR(
        Blame({"aggregate." + name, key},
              Require(how == Aggregate::kMean || how == Aggregate::kHold || how == Aggregate::kLast,
                      absl::StrCat(Quoted(name), R"( is cyclic, so its aggregate must be "mean", "hold" or "last")"))));
  }
  return absl::OkStatus();
}

void VisitForecasts(LearnerOptions& options, const ModelKind& kind, Visitor visit) {
  Schema& schema = options.schema;
  const Scope forecasts = ForTask(kind, kind.forecasts());
  visit({.name = "seasons", .field = &options.seasons, .scope = forecasts});
  const Scope with_seasons =
      !kind.forecasts() ? forecasts : Scope{options.seasons && options.blend, "needs `seasons` and `blend`"};
  visit({.name = "known_ahead",
         .field = &schema.known_ahead,
         .scope = with_seasons,
         .range = Range(0, kMaxKnownAhead),
         .check = [&] { return CheckKnownAhead(schema); }});
  visit(
      {.name = "quantiles", .field = &schema.quantiles, .scope = forecasts, .range = Range(0.001, 0.999), .check = [&] {
         TIDEMILL_RETURN_IF_ERROR(CheckRange("the number of quantiles", schema.quantiles.size(), 0, kMaxQuantiles));
         TIDEMILL_RETURN_IF_ERROR(CheckRange("quantiles times horizon times the number of targets",
                                             schema.quantiles.size() * schema.outputs(), 0, 1 << 18));
         return Require(std::ranges::adjacent_find(schema.quantiles, std::greater_equal()) == schema.quantiles.end(),
                        "quantiles must rise, as in [0.1, 0.5, 0.9]");
       }});
  Cadence& every = options.forecast_every;
  visit(
      {.name = "forecast_every", .field = SamplesOrTime{&every.samples, &every.time}, .scope = forecasts, .check = [&] {
         return Require(every.samples > 0 || every.time > 0,
                        R"(forecast_every must be a number of samples, from 1, or a length of time such as "1h")");
       }});
  visit(
      {.name = "cyclic", .field = &options.cyclic, .scope = forecasts, .check = [&] { return CheckCyclic(options); }});
  visit({.name = "bounds",
         .field = RangeTable{[&](const std::string& name, auto min, auto max) { options.bounds[name] = {min, max}; }},
         .scope = forecasts,
         .check = [&] { return CheckBounds(options); }});
}

void VisitLateLabels(LearnerOptions& options, const ModelKind& kind, Visitor visit) {
  const Scope late_labels = ForTask(kind, kind.late_labels);
  visit({.name = "label_within", .field = Duration{&options.label_within}, .scope = late_labels, .check = [&] {
           return Require(options.label_within >= 0, "label_within cannot be negative");
         }});
  visit({.name = "label_wait", .field = Duration{&options.label_wait}, .scope = late_labels, .check = [&] {
           return Require(options.label_wait >= 0, "label_wait cannot be negative");
         }});
  visit({.name = "correct_within", .field = Duration{&options.correct_within}, .scope = late_labels, .check = [&] {
           return Require(options.correct_within >= 0, "correct_within cannot be negative");
         }});
  visit({.name = "default_class",
         .field = &options.default_class,
         .scope = ForTask(kind, kind.label == LabelForm::kClass),
         .check = [&] { return CheckDefaultClass(options); }});
  visit({.name = "max_waiting",
         .field = &options.max_waiting,
         .scope = late_labels,
         .usual = If(kind.standalone && kind.late_labels, SamplesThatFit(options.schema, options.max_waiting)),
         .range = Range(1, 1e8)});
}

void VisitNetwork(LearnerOptions& options, const ModelKind& kind, Visitor visit) {
  NetworkOptions& network = options.network;
  const bool sequences = kind.sequence_network(), embeds = kind.tokens || !options.schema.categories.empty();
  visit({.name = "network.hidden", .field = &network.hidden, .range = Range(1, kMaxHidden)});
  visit({.name = "network.layers", .field = &network.layers, .range = Range(1, kMaxLayers)});
  visit({.name = "network.vocabulary",
         .field = &network.vocabulary,
         .usual = If(sequences && kind.tokens, 100'000),
         .range = sequences || embeds ? std::optional(Range(sequences ? 2 : 1, kMaxVocabulary)) : std::nullopt});
  visit({.name = "network.embedding",
         .field = &network.embedding,
         .usual = If(sequences, 32),
         .range = embeds ? std::optional(Range(1, kMaxEmbedding)) : std::nullopt});
  visit({.name = "network.bidirectional", .field = &network.bidirectional, .check = [&] {
           return Require(!network.bidirectional || sequences,
                          kind.forecasts()
                              ? "a forecast cannot be bidirectional: the reverse direction would read the future"
                              : R"(bidirectional needs sample = "sequence": on a stream of steps the reverse )"
                                "direction would read the future");
         }});
  visit({.name = "network.pooling",
         .field = OneOf<Pooling>(network.pooling, {{"last", Pooling::kLast}, {"max", Pooling::kMax}}),
         .scope = ForSequenceNetworks(kind),
         .usual = If(kind.standalone && kind.tokens && !kind.reads_context, "max")});
  visit({.name = "network.dense",
         .field = &network.dense,
         .scope = ForSequenceNetworks(kind),
         .range = Range(1, kMaxDenseWidth),
         .check = [&] { return CheckRange("the number of dense layers", network.dense.size(), 0, kMaxLayers); }});
}

void VisitTraining(LearnerOptions& options, const ModelKind& kind, Visitor visit) {
  TrainingOptions& training = options.training;
  const bool sequences = kind.sequence_network();
  visit({.name = "training.window",
         .field = &training.window,
         .scope = ForStepNetworks(kind,
                                  "does not apply to sequences, which are learnt whole up to `max_steps`, or to "
                                  "next_token, which has `context`"),
         .usual = If(sequences, 1),
         .range = Range(1, 1024)});
  visit({.name = "training.windows_per_step",
         .field = &training.windows_per_step,
         .usual = If(sequences, kind.reads_context ? 64 : 32),
         .range = Range(1, 1024)});
  visit({.name = "training.max_windows_per_step",
         .field = &training.max_windows_per_step,
         .scope = ForStepNetworks(kind, "does not apply to sequences or to next_token, whose steps do not grow"),
         .range = Range(0, 1024)});
  visit(
      {.name = "training.rehearsal", .field = &training.rehearsal, .usual = If(sequences, 4), .range = Range(1, 1024)});
  visit({.name = "training.rehearsal_buffer",
         .field = &training.rehearsal_buffer,
         .usual = If(sequences, kind.reads_context ? 65536 : SamplesThatFit(options.schema, 16384)),
         .range = Range(1, 1e6)});
  visit({.name = "training.negatives",
         .field = &training.negatives,
         .scope = ForTask(kind, kind.label == LabelForm::kToken),
         .range = Range(1, kMaxCandidates)});
  visit({.name = "training.shed", .field = &training.shed});
  visit({.name = "training.seed", .field = &training.seed});
  visit({.name = "training.learning_rate",
         .field = &training.learning_rate,
         .usual = If(sequences, 2e-3),
         .range = Range(0, 1e3)});
  visit({.name = "training.optimizer",
         .field = OneOf<Optimizer::Kind>(training.optimizer.kind,
                                         {{"adamw", Optimizer::Kind::kAdamW}, {"sgd", Optimizer::Kind::kSgd}})});
  visit({.name = "training.weight_decay",
         .field = &training.optimizer.weight_decay,
         .usual = If(sequences, 0.01),
         .range = Range(0, 10)});
  visit({.name = "training.clip", .field = &training.optimizer.clip, .range = Range(0, 1e6)});
  visit({.name = "training.loss",
         .field = OneOf<Loss>(
             training.loss,
             {{"huber", Loss::kHuber}, {"squared", Loss::kSquared}, {"cross_entropy", Loss::kCrossEntropy}}),
         .check = [&] {
           return Require(!training.loss || (*training.loss == Loss::kCrossEntropy) == kind.categorical(),
                          kind.categorical() ? absl::StrCat(R"(loss must be "cross_entropy" for )", kind.name)
                                             : R"(loss must be "huber" or "squared")");
         }});
  visit({.name = "training.scaling",
         .field = OneOf<Scaling>(training.scaling,
                                 {{"device", Scaling::kDevice}, {"fleet", Scaling::kFleet}, {"none", Scaling::kNone}}),
         .scope = options.schema.inputs.empty() ? ForStepNetworks(kind, "needs `inputs`") : Scope(),
         .check = [&] {
           return Require(!sequences || ScalingOf(options) != Scaling::kDevice,
                          R"(scaling must be "fleet" or "none" for sequences)");
         }});
}

}  // namespace

void VisitSchemaKeys(Schema& schema, Visitor visit) {
  visit({.name = "task", .field = OneOf(schema.task, TaskSpellings()), .required = true});
  visit({.name = "text", .field = NonEmpty{&schema.text}});
  visit({.name = "tokens", .field = NonEmpty{&schema.tokens}});
  visit({.name = "sample",
         .field = OneOf<bool>(schema.sequence, {{"step", false}, {"sequence", true}}),
         .usual = If(schema.has_tokens(), "sequence")});

  const ModelKind kind = schema.kind();
  visit({.name = "categories", .field = &schema.categories, .range = Range(0, 64)});
  const bool needs_inputs =
      kind.forecasts() || !(kind.reads_context || kind.tokens || (!kind.standalone && !schema.categories.empty()));
  visit({.name = "inputs",
         .field = kind.standalone ? Field(NamesOrCount{&schema.inputs, kMaxSequenceInputs}) : Field(&schema.inputs),
         .range = Range(needs_inputs ? 1 : 0, kind.standalone ? kMaxSequenceInputs : kMaxInputs)});
  visit({.name = "targets",
         .field = &schema.targets,
         .scope = ForTask(kind, kind.forecasts()),
         .usual = If(kind.forecasts(), schema.inputs),
         .range = Range(1, kMaxInputs),
         .check = [&] { return CheckTargets(schema); }});
  visit({.name = "label",
         .field = &schema.labels,
         .scope = ForTask(kind, kind.label != LabelForm::kNone),
         .range = Range(kind.label == LabelForm::kToken ? 0 : 1, kind.label == LabelForm::kNumbers ? kMaxInputs : 1),
         .check = [&] { return CheckLabel(schema); }});
  visit({.name = "classes",
         .field = &schema.classes,
         .scope = ForTask(kind, kind.label == LabelForm::kClass),
         .range = Range(2, kMaxInputs)});
  const int steps_that_fit =
      static_cast<int>(kMaxSequenceValues / (kind.tokens ? 1 : std::max<size_t>(1, schema.inputs.size())));
  visit({.name = "max_steps",
         .field = &schema.max_steps,
         .scope = ForSequenceNetworks(kind),
         .usual = If(kind.standalone, std::clamp(steps_that_fit, 1, Schema().max_steps)),
         .range = Range(1, std::min(kMaxSequenceSteps, steps_that_fit))});
}

void VisitLearnerKeys(LearnerOptions& options, Visitor visit) {
  const ModelKind kind = options.schema.kind();
  VisitRunning(options, visit);
  VisitInputs(options, kind, visit);
  VisitAnswers(options, kind, visit);
  VisitForecasts(options, kind, visit);
  VisitLateLabels(options, kind, visit);
  VisitAlertKeys(options, visit);
  VisitNetwork(options, kind, visit);
  VisitTraining(options, kind, visit);
}

}  // namespace tidemill::keys
