#include "app/config/config_source.h"

#include <algorithm>

#include "base/log.h"
#include "base/status.h"
#include "formats/mapping/json_records.h"
#include "formats/mapping/topic.h"
#include "formats/results/result_fields.h"
#include "formats/text/encoding.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

using keys::Require;

constexpr size_t kMostMetricDevices = 32;

template <typename Topic>
absl::Status CheckTopic(const std::string& text) {
  return text.empty() ? absl::OkStatus() : Topic::Parse(text).status();
}

absl::Status CheckFieldName(const std::string& name) {
  return name.empty() ? absl::InvalidArgumentError("has an empty name") : CheckPointer(name);
}

// An empty string is as good as none.
keys::Key FieldKey(const char* name, std::string& field) {
  return {.name = name, .field = &field, .check = [&field] {
            return field.empty() ? absl::OkStatus() : CheckFieldName(field);
          }};
}

keys::Key FieldsKey(const char* name, std::vector<std::string>& fields) {
  return {.name = name, .field = &fields, .check = [&fields] {
            absl::Status status;
            for (const std::string& field : fields) status.Update(CheckFieldName(field));
            return status;
          }};
}

keys::Key QosKey(int& qos) {
  return {.name = "qos", .field = &qos, .check = [&qos] { return Require(qos <= 1, "must be 0 or 1"); }};
}

keys::Key OutputTopicKey(const char* name, std::string& topic, keys::Scope scope = {}) {
  return {.name = name, .field = &topic, .scope = std::move(scope), .check = [&topic] {
            return CheckTopic<TopicTemplate>(topic);
          }};
}

bool NamesField(const std::string& topic) { return topic.find("{field}") != std::string::npos; }

absl::Status CheckAvailabilityTopic(const SourceOptions& source) {
  if (source.availability_topic.empty()) return absl::OkStatus();
  TIDEMILL_ASSIGN_OR_RETURN(const TopicPattern pattern, TopicPattern::Parse(source.availability_topic));
  const auto names_device = [](const std::string& topic) { return topic.find("{device") != std::string::npos; };
  TIDEMILL_RETURN_IF_ERROR(
      Require(names_device(source.availability_topic) || (source.device.empty() && !names_device(source.topic)),
              "needs {device}, to say which one is gone"));
  TIDEMILL_RETURN_IF_ERROR(
      Require(!NamesField(source.availability_topic), "cannot have {field}, since it is about a whole device"));
  const absl::StatusOr<TopicPattern> samples = TopicPattern::Parse(source.topic);
  return Require(!samples.ok() || samples->filter() != pattern.filter(),
                 "must differ from `topic`, or no message would be a sample");
}

// The keys that only [source] has.
void VisitMessageKeys(SourceOptions& source, const Schema& schema, keys::Visitor visit) {
  const ModelKind kind = schema.kind();
  keys::Spellings<const MessageFormat*> formats;
  formats.reserve(kMessageFormats.size());
  for (const MessageFormat* format : kMessageFormats) formats.emplace_back(format->name, format);
  visit({.name = "format", .field = keys::OneOf(source.format, formats)});
  visit({.name = "topic", .field = &source.topic, .check = [&] {
           TIDEMILL_RETURN_IF_ERROR(CheckTopic<TopicPattern>(source.topic));
           return Require(!NamesField(source.topic) || source.format->one_field || source.format == &kJsonFormat,
                          R"(may have {field} only with format = "scalar" or "json")");
         }});
  visit({.name = "label_topic",
         .field = &source.label_topic,
         .scope = keys::ForTask(kind, kind.late_labels),
         .check = [&] {
           TIDEMILL_RETURN_IF_ERROR(CheckTopic<TopicPattern>(source.label_topic));
           return Require(!NamesField(source.label_topic), "cannot have {field}, since labels are JSON");
         }});
  visit({.name = "ahead_topic",
         .field = &source.ahead_topic,
         .scope = {!schema.known_ahead.empty(), "needs `known_ahead`"},
         .check = [&]() -> absl::Status {
           if (source.ahead_topic.empty()) return absl::OkStatus();
           TIDEMILL_ASSIGN_OR_RETURN(const TopicPattern pattern, TopicPattern::Parse(source.ahead_topic));
           TIDEMILL_RETURN_IF_ERROR(
               Require(!NamesField(source.ahead_topic), "cannot have {field}, since its messages are JSON"));
           const absl::StatusOr<TopicPattern> samples = TopicPattern::Parse(source.topic);
           return Require(!samples.ok() || samples->filter() != pattern.filter(),
                          "must differ from `topic`, or no message would be a sample");
         }});
  visit({.name = "availability_topic",
         .field = &source.availability_topic,
         .scope = {!kind.sequence_network() && !schema.inputs.empty(), "needs `inputs`, and samples that are steps"},
         .check = [&] { return CheckAvailabilityTopic(source); }});
  visit(QosKey(source.qos));
  visit({.name = "rebirth",
         .field = &source.rebirth,
         .scope = {source.format == &kSparkplugFormat, R"(needs format = "sparkplug")"}});
}

void VisitLongFormKeys(SourceOptions& source, const Schema& schema, keys::Visitor visit) {
  const keys::Scope steps(!schema.kind().sequence_network(), "is for models whose samples are single readings");
  for (keys::Key key :
       {FieldsKey("field", source.field), FieldKey("value", source.value), FieldKey("quality", source.quality)}) {
    key.scope = steps;
    visit(key);
  }
  visit({.name = "good", .field = &source.good, .scope = {!source.quality.empty(), "needs `quality`"}, .check = [&] {
           return Require(!source.good.empty(), "names no quality, so every value would be missing");
         }});
}

// Whether something says which input each value is.
void CheckLongForm(ConfigTable& table, const Schema& schema, const SourceOptions& source) {
  const bool by_topic = NamesField(source.topic) && source.format == &kJsonFormat;
  if (source.value.empty()) {
    if (!source.field.empty()) table.Refuse("field", "needs `value`, the key or column that holds the value");
    if (by_topic) table.Refuse("topic", R"(has {field}, so it needs `value` for a JSON payload, or format = "scalar")");
  } else if (source.field.empty() && !NamesField(source.topic) && schema.inputs.size() != 1) {
    table.Refuse("value", "needs `field`, or {field} in the topic, to say which input it is");
  } else if (std::ranges::count(source.field, source.value) > 0) {
    table.Refuse("value", "is also the `field`");
  }
}

// The keys of [source] that [history] has too.
void VisitMappingKeys(SourceOptions& source, const Schema& schema, keys::Visitor visit) {
  visit(FieldsKey("device", source.device));
  visit(FieldsKey("time", source.time));
  visit(FieldKey("id", source.id));
  visit(FieldKey("readings", source.readings));
  VisitLongFormKeys(source, schema, visit);
  visit({.name = "window",
         .field = &source.window,
         .scope = {schema.kind().windows(), R"(needs sample = "sequence", without `text` or `tokens`)"},
         .check = [&] {
           if (source.window.empty()) return absl::OkStatus();
           TIDEMILL_RETURN_IF_ERROR(CheckFieldName(source.window));
           return Require(std::ranges::count(schema.labels, source.window) == 0,
                          "is also the label, so the model would be shown its answer");
         }});
  visit({.name = "encoding", .field = &source.encoding, .check = [&] {
           return Transcoder::Create(source.encoding).status();
         }});
  visit({.name = "time_format", .field = &source.time_format, .check = [&] {
           return Require(source.time_format.find('%') != std::string::npos,
                          R"(must be written as for strptime, such as "%d/%m/%Y %H:%M:%S")");
         }});
  visit({.name = "time_unit",
         .field = keys::OneOf<TimeUnit>(source.time_unit, {{"s", TimeUnit::kSeconds},
                                                           {"ms", TimeUnit::kMilliseconds},
                                                           {"us", TimeUnit::kMicroseconds},
                                                           {"ns", TimeUnit::kNanoseconds},
                                                           {"spreadsheet", TimeUnit::kSpreadsheet}}),
         .scope = {source.time_format.empty(), "cannot go with `time_format`"}});
  visit(
      {.name = "time_zone", .field = &source.time_zone, .check = [&] { return TimeParser::Create(source).status(); }});
  visit({.name = "missing", .field = &source.missing});
  visit({.name = "separator",
         .field = keys::OneOf<char>(source.separator, {{",", ','}, {";", ';'}, {"\t", '\t'}, {"|", '|'}, {" ", ' '}})});
  visit({.name = "decimal", .field = keys::OneOf<char>(source.decimal, {{".", '.'}, {",", ','}})});
  visit({.name = "row_names", .field = &source.row_names});
  visit({.name = "columns", .field = &source.columns});
}

// The keys that say what goes to the output's `topic`.
void VisitPublishingKeys(OutputOptions& output, const LearnerOptions& learner, keys::Visitor visit) {
  const ModelKind kind = learner.schema.kind();
  const keys::Scope published(!output.topic.empty(), "needs `topic`, since it applies only to the results there");
  visit({.name = "publish",
         .field =
             keys::OneOf<Published>(output.publish, {{"all", Published::kAll}, {"forecasts", Published::kForecasts}}),
         .scope = kind.forecasts() ? published : keys::ForTask(kind, false)});
  visit({.name = "fields", .field = &output.fields, .scope = published, .check = [&] {
           TIDEMILL_RETURN_IF_ERROR(
               Require(!output.fields.empty(), "names no field; leave it out to publish them all"));
           return ResultFields::Parse(output.fields, learner.schema, learner.resample > 0).status();
         }});
  visit({.name = "retain", .field = &output.retain, .scope = published});
}

void VisitOutputKeys(OutputOptions& output, const LearnerOptions& learner, keys::Visitor visit) {
  const ModelKind kind = learner.schema.kind();
  visit(OutputTopicKey("topic", output.topic));
  VisitPublishingKeys(output, learner, visit);
  visit(OutputTopicKey("alert_topic", output.alert_topic, keys::ForAnomalyScores(kind)));
  visit(OutputTopicKey("incident_topic", output.incident_topic));
  visit(OutputTopicKey("label_answer_topic", output.label_answer_topic, keys::ForTask(kind, kind.late_labels)));
  visit(QosKey(output.qos));
  visit({.name = "metric_devices", .field = &output.metric_devices, .check = [&] {
           return Require(output.metric_devices.size() <= kMostMetricDevices, "may name up to 32 devices");
         }});
}

void ReadFields(ConfigTable table, const Schema& schema, SourceOptions& source) {
  std::vector<std::string> known;
  for (const auto* names : {&schema.inputs, &schema.categories, &schema.labels, &schema.known_ahead}) {
    known.insert(known.end(), names->begin(), names->end());
  }
  for (const std::string* name : {&schema.text, &schema.tokens}) {
    if (!name->empty()) known.push_back(*name);
  }
  for (const std::string& key : table.keys()) {
    std::string name;
    if (!table.Read(key, name)) continue;
    if (const absl::Status status = CheckFieldName(name); !status.ok()) table.Refuse(key, Message(status));
    if (std::ranges::count(known, key) == 0) {
      table.Refuse(key, "is none of the model's inputs, categories and labels: " + QuotedList(known));
    } else if (!source.window.empty() && std::ranges::count(schema.inputs, key) > 0) {
      table.Refuse(key, "cannot go with `window`, which holds every input");
    }
    source.fields.emplace_back(key, name);
  }
}

// A sequence has to come in one message.
void CheckSequenceFormat(ConfigTable& table, const Schema& schema, const SourceOptions& source) {
  const size_t fields =
      (source.window.empty() ? schema.inputs.size() : 1) + schema.categories.size() + (schema.has_tokens() ? 1 : 0);
  if (source.format->one_field && fields > 1) {
    table.Refuse("format", Quoted(source.format->name) +
                               R"( carries one field, and this model's samples have several; use "json")");
  } else if (schema.kind().windows() && !source.format->lists) {
    table.Refuse("format", R"(has no lists, so it cannot carry a window; use "json" or "protobuf")");
  }
}

// Whether the messages can carry all that a sample has.
void CheckFormat(ConfigTable& table, const Schema& schema, const SourceOptions& source) {
  if (schema.kind().sequence_network()) {
    CheckSequenceFormat(table, schema, source);
  } else if (!NamesField(source.topic) && source.format->one_field &&
             schema.inputs.size() + schema.categories.size() > 1) {
    table.Refuse("topic", "needs {field} to say which input a bare value is, as in \"plant/{device}/{field}\"");
  }
}

void ReadMapping(ConfigTable table, KeyReader& reader, const Schema& schema, SourceOptions& source) {
  VisitMappingKeys(source, schema, [&](const keys::Key& key) { reader.ReadAndCheck(table, key); });
  ReadFields(table.Table("fields"), schema, source);
  CheckLongForm(table, schema, source);
}

}  // namespace

void ReadFormats(ConfigTable table, KeyReader& reader, ModelConfig& model) {
  const Schema& schema = model.learner.schema;
  ConfigTable source = table.Table("source"), output = table.Table("output");
  VisitMessageKeys(model.source, schema, [&](const keys::Key& key) { reader.ReadAndCheck(source, key); });
  ReadMapping(source, reader, schema, model.source);
  CheckFormat(source, schema, model.source);
  ReadMapping(table.Table("history"), reader, schema, model.files);
  model.source.holds_values =
      std::ranges::any_of(model.learner.aggregate, [](const auto& each) { return each.second == Aggregate::kHold; });
  if (!table.Has("history")) model.files = model.source;
  // A file has no topics, so without `field` it has a column for each input.
  if (NamesField(model.files.topic) && model.files.field.empty() && !model.files.value.empty()) {
    model.files.value.clear();
    model.files.quality.clear();
  }
  VisitOutputKeys(model.output, model.learner, [&](const keys::Key& key) { reader.ReadAndCheck(output, key); });
}

}  // namespace tidemill
