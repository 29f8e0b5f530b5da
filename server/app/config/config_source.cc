#include "app/config/config_source.h"

#include <algorithm>

#include "base/log.h"
#include "base/status.h"
#include "formats/mapping/json_records.h"
#include "formats/mapping/topic.h"
#include "formats/text/encoding.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

constexpr size_t kMostMetricDevices = 32;

template <typename Topic>
void ReadTopic(ConfigTable& table, const std::string& key, std::string& text) {
  if (!table.Read(key, text) || text.empty()) return;
  if (const absl::Status status = Topic::Parse(text).status(); !status.ok()) table.Refuse(key, Message(status));
}

void ReadQos(ConfigTable& table, int& qos) {
  if (table.Read("qos", qos) && qos > 1) table.Refuse("qos", "must be 0 or 1");
}

void ReadTimes(ConfigTable& table, SourceOptions& source) {
  if (table.Read("time_format", source.time_format) && source.time_format.find('%') == std::string::npos) {
    table.Refuse("time_format", "must be written as for strptime, such as \"%d/%m/%Y %H:%M:%S\"");
  }
  table.ReadChoice<TimeUnit>("time_unit", source.time_unit,
                             {{"s", TimeUnit::kSeconds},
                              {"ms", TimeUnit::kMilliseconds},
                              {"us", TimeUnit::kMicroseconds},
                              {"ns", TimeUnit::kNanoseconds},
                              {"spreadsheet", TimeUnit::kSpreadsheet}});
  if (table.Has("time_format") && table.Has("time_unit")) table.Refuse("time_unit", "cannot go with `time_format`");
  table.Read("time_zone", source.time_zone);
  table.Refuse(TimeParser::Create(source).status());
}

void CheckName(ConfigTable& table, const std::string& key, const std::string& name) {
  if (name.empty()) table.Refuse(key, "has an empty name");
  if (const absl::Status status = CheckPointer(name); !status.ok()) table.Refuse(key, Message(status));
}

void ReadFields(ConfigTable table, const Schema& schema, SourceOptions& source) {
  std::vector<std::string> known;
  for (const auto* names : {&schema.inputs, &schema.categories, &schema.labels}) {
    known.insert(known.end(), names->begin(), names->end());
  }
  for (const std::string* name : {&schema.text, &schema.tokens}) {
    if (!name->empty()) known.push_back(*name);
  }
  for (const std::string& key : table.keys()) {
    std::string name;
    if (!table.Read(key, name)) continue;
    CheckName(table, key, name);
    if (std::ranges::count(known, key) == 0) {
      table.Refuse(key, "is none of the model's inputs, categories and labels: " + QuotedList(known));
    } else if (!source.window.empty() && std::ranges::count(schema.inputs, key) > 0) {
      table.Refuse(key, "cannot go with `window`, which holds every input");
    }
    source.fields.emplace_back(key, name);
  }
}

bool HasWindows(const Schema& schema) { return schema.sequence && !schema.has_tokens(); }

// The keys of [source] that [history] has too.
void ReadMapping(ConfigTable& table, const Schema& schema, SourceOptions& source) {
  for (const auto& [key, names] : {std::pair{"device", &source.device}, {"time", &source.time}}) {
    table.Read(key, *names);
    for (const std::string& name : *names) CheckName(table, key, name);
  }
  for (const auto& [key, name] :
       {std::pair{"id", &source.id}, {"readings", &source.readings}, {"window", &source.window}}) {
    if (table.Read(key, *name) && !name->empty()) CheckName(table, key, *name);
  }
  if (table.Has("window") && !HasWindows(schema)) {
    table.Refuse("window", R"(needs sample = "sequence", without `text` or `tokens`)");
  } else if (std::ranges::count(schema.labels, source.window) > 0) {
    table.Refuse("window", "is also the label, so the model would be shown its answer");
  }
  ReadFields(table.Table("fields"), schema, source);
  table.Read("encoding", source.encoding);
  table.Refuse(Transcoder::Create(source.encoding).status());
  ReadTimes(table, source);
  table.Read("missing", source.missing);
  table.ReadChoice<char>("separator", source.separator, {{",", ','}, {";", ';'}, {"\t", '\t'}, {"|", '|'}, {" ", ' '}});
  table.ReadChoice<char>("decimal", source.decimal, {{".", '.'}, {",", ','}});
  if (bool row_names = false; table.Read("row_names", row_names)) source.row_names = row_names;
  table.Read("columns", source.columns);
}

// A sequence has to come in one message.
void CheckSequenceFormat(ConfigTable& table, const Schema& schema, const SourceOptions& source) {
  const size_t fields =
      (source.window.empty() ? schema.inputs.size() : 1) + schema.categories.size() + (schema.has_tokens() ? 1 : 0);
  if (source.format->one_field && fields > 1) {
    table.Refuse("format", Quoted(source.format->name) +
                               R"( carries one field, and this model's samples have several; use "json")");
  } else if (HasWindows(schema) && !source.format->lists) {
    table.Refuse("format", R"(has no lists, so it cannot carry a window; use "json" or "protobuf")");
  }
}

void ReadSource(ConfigTable& table, const Schema& schema, SourceOptions& source) {
  std::vector<std::pair<const char*, const MessageFormat*>> formats;
  formats.reserve(kMessageFormats.size());
  for (const MessageFormat* format : kMessageFormats) formats.emplace_back(format->name, format);
  table.ReadChoice("format", source.format, formats);
  ReadTopic<TopicPattern>(table, "topic", source.topic);
  ReadTopic<TopicPattern>(table, "label_topic", source.label_topic);
  ReadQos(table, source.qos);
  ReadMapping(table, schema, source);

  const auto names_field = [](const std::string& topic) { return topic.find("{field}") != std::string::npos; };
  const bool scalar = source.format->one_field;
  if (names_field(source.label_topic)) table.Refuse("label_topic", "cannot have {field}, since labels are JSON");
  if (names_field(source.topic) && !scalar) table.Refuse("topic", "may have {field} only with format = \"scalar\"");
  if (schema.kind().sequence_network()) {
    CheckSequenceFormat(table, schema, source);
  } else if (!names_field(source.topic) && scalar && schema.inputs.size() + schema.categories.size() > 1) {
    table.Refuse("topic", "needs {field} to say which input a bare value is, as in \"plant/{device}/{field}\"");
  }
}

void ReadOutput(ConfigTable& table, OutputOptions& output) {
  ReadTopic<TopicTemplate>(table, "topic", output.topic);
  ReadTopic<TopicTemplate>(table, "alert_topic", output.alert_topic);
  ReadTopic<TopicTemplate>(table, "label_answer_topic", output.label_answer_topic);
  ReadQos(table, output.qos);
  if (table.Read("metric_devices", output.metric_devices) && output.metric_devices.size() > kMostMetricDevices) {
    table.Refuse("metric_devices", "may name up to 32 devices");
  }
}

}  // namespace

void ReadFormats(ConfigTable& table, ConfigTable& source, ConfigTable& output, ModelConfig& model) {
  ReadSource(source, model.learner.schema, model.source);
  ConfigTable history = table.Table("history");
  ReadMapping(history, model.learner.schema, model.files);
  if (!table.Has("history")) model.files = model.source;
  ReadOutput(output, model.output);
}

}  // namespace tidemill
