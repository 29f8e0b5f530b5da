#include "app/config/config_model.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <climits>

#include "app/config/config_source.h"
#include "base/limits.h"

namespace tidemill {
namespace {

struct Tables {
  ConfigTable model, source, output, batch, network, training;
};

void ReadResampling(ConfigTable& table, LearnerOptions& options) {
  const bool resampled = table.ReadDuration("resample", options.resample) && options.resample > 0;
  if (table.ReadDuration("grace", options.grace) && !table.Has("resample")) table.Refuse("grace", "needs `resample`");
  ConfigTable aggregate = table.Table("aggregate");
  for (const std::string& input : aggregate.keys()) {
    aggregate.ReadChoice<Aggregate>(input, options.aggregate[input],
                                    {{"mean", Aggregate::kMean},
                                     {"last", Aggregate::kLast},
                                     {"sum", Aggregate::kSum},
                                     {"delta", Aggregate::kDelta}});
  }
  if (!resampled || !table.HasText("horizon")) {
    table.Read("horizon", options.schema.horizon);
  } else if (Nanos ahead = 0; table.ReadDuration("horizon", ahead)) {
    options.schema.horizon = static_cast<int>(std::min<Nanos>(ahead / options.resample, INT_MAX));
    if (ahead % options.resample != 0) table.Refuse("horizon", "must be a whole number of `resample` periods");
  }
}

void ReadInputs(ConfigTable& table, Schema& schema) {
  if (!schema.sequence || !table.HasNumber("inputs")) {
    table.Read("inputs", schema.inputs);
  } else if (int count = 0; table.Read("inputs", count) && count <= kMaxSequenceInputs) {
    for (int i = 0; i < count; ++i) schema.inputs.push_back(absl::StrCat(i));
  } else if (count > 0) {
    table.Refuse("inputs", absl::StrCat("must be at most ", kMaxSequenceInputs));
  }
}

// What a sample is, on which the defaults of the other keys depend.
void ReadSchema(ConfigTable& table, Schema& schema) {
  for (const auto& [key, name] : {std::pair{"text", &schema.text}, {"tokens", &schema.tokens}}) {
    if (table.Read(key, *name) && name->empty()) table.Refuse(key, "has an empty name");
  }
  schema.sequence = schema.has_tokens();
  table.ReadChoice<bool>("sample", schema.sequence, {{"step", false}, {"sequence", true}});
  ReadInputs(table, schema);
  table.Read("categories", schema.categories);
  if (!table.Read("targets", schema.targets) && schema.task == TaskKind::kForecast) schema.targets = schema.inputs;
  table.Read("label", schema.labels);
  table.Read("classes", schema.classes);
  if (!table.Read("max_steps", schema.max_steps) && schema.sequence) schema.max_steps = UsualMaxSteps(schema);
}

void ReadLearner(ConfigTable& table, LearnerOptions& options) {
  ReadSchema(table, options.schema);
  SetDefaults(options);
  ReadResampling(table, options);
  if (double padding = 0; table.Read("padding", padding)) options.padding = padding;
  table.Read("context", options.context);
  table.Read("top_k", options.top_k);
  table.Read("backend", options.backend);
  table.Read("threads", options.threads);
  table.Read("max_devices", options.max_devices);
  table.ReadDuration("device_expiry", options.device_expiry);
  bool calendar = options.schema.task == TaskKind::kForecast;
  table.Read("calendar", calendar);
  options.calendar = calendar;
  table.Read("blend", options.blend);
  table.Read("coverage", options.coverage);
  table.Read("alert_threshold", options.alert_threshold);
  table.ReadDuration("label_within", options.label_within);
  table.ReadDuration("label_wait", options.label_wait);
  table.Read("default_class", options.default_class);
  table.Read("max_waiting", options.max_waiting);
}

void ReadNetwork(ConfigTable& table, NetworkOptions& network) {
  table.Read("hidden", network.hidden);
  table.Read("layers", network.layers);
  table.Read("vocabulary", network.vocabulary);
  table.Read("embedding", network.embedding);
  table.Read("bidirectional", network.bidirectional);
  table.ReadChoice<Pooling>("pooling", network.pooling, {{"last", Pooling::kLast}, {"max", Pooling::kMax}});
  table.Read("dense", network.dense);
}

void ReadTraining(ConfigTable& table, TrainingOptions& training) {
  table.Read("window", training.window);
  table.Read("windows_per_step", training.windows_per_step);
  table.Read("rehearsal", training.rehearsal);
  table.Read("rehearsal_buffer", training.rehearsal_buffer);
  table.Read("negatives", training.negatives);
  table.Read("shed", training.shed);
  table.Read("seed", training.seed);
  table.Read("learning_rate", training.learning_rate);
  table.ReadChoice<Optimizer::Kind>("optimizer", training.optimizer.kind,
                                    {{"adamw", Optimizer::Kind::kAdamW}, {"sgd", Optimizer::Kind::kSgd}});
  table.Read("weight_decay", training.optimizer.weight_decay);
  table.Read("clip", training.optimizer.clip);
  table.ReadChoice<Loss>(
      "loss", training.loss,
      {{"huber", Loss::kHuber}, {"squared", Loss::kSquared}, {"cross_entropy", Loss::kCrossEntropy}});
  table.ReadChoice<Scaling>("scaling", training.scaling,
                            {{"device", Scaling::kDevice}, {"fleet", Scaling::kFleet}, {"none", Scaling::kNone}});
}

void ReadBatch(ConfigTable& table, const Schema& schema, BatchOptions& batch) {
  const int usual_queue = batch.max_queued;
  batch.max_size = SamplesThatFit(schema, batch.max_size);
  table.Read("max_size", batch.max_size);
  batch.max_queued = std::max(SamplesThatFit(schema, usual_queue), std::min(batch.max_size, usual_queue));
  table.ReadDuration("max_delay", batch.max_delay);
  table.Read("max_queued", batch.max_queued);
  table.ReadChoice<Overload>("overload", batch.overload, {{"wait", Overload::kWait}, {"drop", Overload::kDrop}});
  table.ReadBytes("max_backlog", batch.max_backlog);
}

// A key that would do nothing is a mistake, though its author would never see it fail.
void RefuseKeys(ConfigTable& table, std::initializer_list<const char*> keys, std::string_view why) {
  for (const char* key : keys) {
    if (table.Has(key)) table.Refuse(key, why);
  }
}

void RefuseKeysOfOtherTasks(Tables& tables, const Schema& schema) {
  const std::string why = absl::StrCat("does not apply to task = \"", Name(schema.task), "\"");
  const bool forecast = schema.task == TaskKind::kForecast, next_token = schema.task == TaskKind::kNextToken;
  if (forecast) RefuseKeys(tables.model, {"label"}, why);
  if (forecast || next_token) {
    RefuseKeys(tables.model, {"label_within", "label_wait", "max_waiting"}, why);
    RefuseKeys(tables.source, {"label_topic"}, why);
    RefuseKeys(tables.output, {"label_answer_topic"}, why);
  }
  if (!forecast) RefuseKeys(tables.model, {"targets", "horizon", "coverage"}, why);
  if (schema.task != TaskKind::kClassify) {
    RefuseKeys(tables.model, {"classes", "default_class"}, why);
    if (!forecast) RefuseKeys(tables.model, {"blend"}, why);
  } else if (!schema.has_tokens()) {
    RefuseKeys(tables.model, {"blend"}, why + " without `text` or `tokens`");
  }
  if (!next_token) {
    RefuseKeys(tables.model, {"context", "top_k"}, why);
    RefuseKeys(tables.training, {"negatives"}, why);
  }
}

// Check refuses `bidirectional`, and a forecast of sequences, with their reasons.
void RefuseKeysOfOtherSamples(Tables& tables, const Schema& schema) {
  if (!schema.kind().sequence_network()) {
    const char* const why = R"(needs sample = "sequence" or task = "next_token")";
    RefuseKeys(tables.model, {"max_steps", "padding"}, why);
    RefuseKeys(tables.network, {"pooling", "dense"}, why);
    return;
  }
  if (schema.task == TaskKind::kForecast) return;
  RefuseKeys(tables.model, {"resample", "calendar"}, "does not apply to sequences or to next_token");
  RefuseKeys(tables.training, {"window"},
             "does not apply to sequences, which are learnt whole up to `max_steps`, or to next_token, which has "
             "`context`");
  if (schema.inputs.empty()) RefuseKeys(tables.training, {"scaling"}, "needs `inputs`");
  if (schema.task != TaskKind::kNextToken) {
    const char* const why = "does not apply to labelled sequences, which have no anomaly score";
    RefuseKeys(tables.model, {"alert_threshold"}, why);
    RefuseKeys(tables.output, {"alert_topic"}, why);
  }
}

}  // namespace

ModelTables ReadModel(ConfigTable table, ModelConfig& model) {
  Tables tables{table,
                table.Table("source"),
                table.Table("output"),
                table.Table("batch"),
                table.Table("network"),
                table.Table("training")};
  Schema& schema = model.learner.schema;
  const bool has_task = table.ReadChoice<TaskKind>("task", schema.task,
                                                   {{"forecast", TaskKind::kForecast},
                                                    {"regress", TaskKind::kRegress},
                                                    {"classify", TaskKind::kClassify},
                                                    {"next_token", TaskKind::kNextToken}});
  if (!table.Has("task")) table.Refuse("task", R"(is required: "forecast", "regress", "classify" or "next_token")");
  ReadLearner(table, model.learner);
  if (has_task) {
    RefuseKeysOfOtherTasks(tables, schema);
    RefuseKeysOfOtherSamples(tables, schema);
  }
  ReadNetwork(tables.network, model.learner.network);
  ReadTraining(tables.training, model.learner.training);
  ReadBatch(tables.batch, schema, model.batch);
  ReadFormats(tables.model, tables.source, tables.output, model);
  model.learner.time_zone = model.source.time_zone;
  return {table, tables.batch, tables.output};
}

}  // namespace tidemill
