#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "app/init/init_survey.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/mapping/topic.h"
#include "formats/messages/influx_line.h"
#include "formats/messages/text_decoder.h"
#include "formats/text/text.h"
#include "transport/mqtt/subscriptions.h"

namespace tidemill {
namespace {

using Levels = std::vector<std::string>;
using Readings = std::vector<std::vector<NamedText>>;

// A message that holds a number.
struct Understood {
  const HeardMessage* message;
  Levels levels;
  Readings readings;  // a bare value has no name yet, and a field of line protocol is "measurement\nfield"
};

const std::string* Find(const std::vector<NamedText>& values, const char* name) {
  const auto found = std::ranges::find(values, name, &NamedText::name);
  return found == values.end() ? nullptr : &found->text;
}

// A pack's values as one reading; nothing if the records are not SenML.
std::vector<NamedText> FromSenml(const Readings& records) {
  std::vector<NamedText> values;
  std::string base_name;
  for (const std::vector<NamedText>& record : records) {
    const std::string *name = Find(record, "n"), *value = Find(record, "v");
    if (const std::string* base = Find(record, "bn")) base_name = *base;
    if (value == nullptr) value = Find(record, "vb");
    if (value != nullptr && (name != nullptr || !base_name.empty()))
      values.push_back({name != nullptr ? *name : base_name, *value});
  }
  if (!values.empty()) values.push_back({"bn", base_name});
  return values;
}

size_t CountTags(std::string_view line) {
  size_t tags = 0;
  for (size_t at = 0; at < line.size() && line[at] != ' '; at += line[at] == '\\' ? 2 : 1) tags += line[at] == ',';
  return tags;
}

// A field keeps its own name, unless several measurements have a number under it.
void NameInfluxFields(std::vector<Understood>& messages) {
  std::vector<NamedText*> fields;
  std::map<std::string, std::set<std::string>> sharing;
  for (Understood& message : messages) {
    for (std::vector<NamedText>& values : message.readings) {
      for (NamedText& value : values) {
        const size_t mark = value.name.find('\n');
        if (mark == std::string::npos) continue;
        fields.push_back(&value);
        if (!std::isnan(ParseNumber(value.text))) sharing[value.name.substr(mark + 1)].insert(value.name);
      }
    }
  }
  for (NamedText* field : fields) {
    const size_t mark = field->name.find('\n');
    if (sharing[field->name.substr(mark + 1)].size() > 1) {
      field->name[mark] = '.';
    } else {
      field->name.erase(0, mark + 1);
    }
  }
}

const MessageFormat* Understand(std::string_view text, Readings& readings) {
  if (text.starts_with('{') || text.starts_with('[')) {
    readings = ListJsonValues(text);
    std::vector<NamedText> pack = text.starts_with('[') ? FromSenml(readings) : std::vector<NamedText>();
    if (pack.empty()) return &kJsonFormat;
    readings = {std::move(pack)};
    return &kSenmlFormat;
  }
  if (!std::isnan(ParseNumber(text))) {
    readings = {{NamedText{"value", std::string(text)}}};
    return &kScalarFormat;
  }
  InfluxLine parsed;
  for (std::string_view line = TakeInfluxLine(text); !line.empty(); line = TakeInfluxLine(text)) {
    if (!parsed.Parse(line).ok()) continue;
    std::vector<NamedText>& values = readings.emplace_back();
    const size_t tags = CountTags(line);
    for (const InfluxLine::Value& value : parsed.values) {
      values.push_back(
          {values.size() < tags ? value.name : absl::StrCat(parsed.measurement, "\n", value.name), value.text});
    }
  }
  return &kInfluxFormat;
}

// Whether a topic's level says what kind of message it is, and so names no device and no field.
bool IsCommonWord(const std::string& level) {
  static const std::set<std::string> kWords = {
      "binary_sensor", "data",      "device",  "devices",  "event", "events", "me",         "number", "rpc",
      "rtl_433",       "sensor",    "sensors", "shellies", "stat",  "state",  "status",     "switch", "tele",
      "telegraf",      "telemetry", "up",      "v1",       "v3",    "value",  "zigbee2mqtt"};
  return kWords.contains(absl::AsciiStrToLower(level));
}

// Puts {device} and {field} for wildcards of `pattern`, and narrows it to the depth of the messages' topics.
std::string NamePattern(const std::string& pattern, const std::vector<Understood>& messages, bool scalar) {
  Levels levels = absl::StrSplit(WithoutShare(pattern), '/');
  const size_t depth = messages.front().levels.size();
  if (levels.back() == "#") {
    levels.pop_back();
    levels.resize(depth, "+");
  }
  std::vector<std::pair<size_t, size_t>> open;  // a level that may be a name, and how many different ones it had
  for (size_t i = 0; i < levels.size(); ++i) {
    if (levels[i] != "+") continue;
    std::set<std::string> seen;
    for (const Understood& message : messages) seen.insert(message.levels[i]);
    if (!std::ranges::all_of(seen, IsCommonWord)) {
      open.emplace_back(i, messages.front().levels[i - (i > 0)] == "devices" ? SIZE_MAX : seen.size());
    } else if (scalar && i + 1 == depth && seen.size() == 1) {
      levels[i] = *seen.begin();  // a value on .../command is no reading
    }
  }
  if (scalar && !open.empty() && std::ranges::count(levels, "{field}") == 0) {
    levels[open.back().first] = "{field}";
    open.pop_back();
  }
  if (!open.empty() && pattern.find("{device") == std::string::npos) {
    // Of equals the last, as in site/room/device.
    const auto most = std::max_element(open.rbegin(), open.rend(), [](auto a, auto b) { return a.second < b.second; });
    levels[most->first] = "{device}";
  }
  return pattern.substr(0, pattern.size() - WithoutShare(pattern).size()) + absl::StrJoin(levels, "/");
}

}  // namespace

absl::StatusOr<SurveyTable> SurveyMessages(const std::vector<HeardMessage>& messages, const std::string& pattern,
                                           Findings& findings) {
  // One model reads one kind of message: the commonest format and depth of topic. Of equals, the first in the registry.
  std::map<std::pair<size_t, size_t>, std::vector<Understood>> kinds;
  PayloadText text(findings.source);
  const auto has_number = [](const std::vector<NamedText>& values) {
    return std::ranges::any_of(values, [](const NamedText& value) { return !std::isnan(ParseNumber(value.text)); });
  };
  for (const HeardMessage& message : messages) {
    Understood understood{&message, absl::StrSplit(message.topic, '/')};
    const MessageFormat* format = Understand(text.Of(message.payload).value_or(""), understood.readings);
    if (std::ranges::none_of(understood.readings, has_number)) continue;
    const size_t depth = pattern.ends_with("{device...}") ? 0 : understood.levels.size();
    const size_t rank = std::ranges::find(kMessageFormats, format) - kMessageFormats.begin();
    kinds[{rank, depth}].push_back(std::move(understood));
  }
  if (kinds.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("none of the ", messages.size(),
                     " messages holds a number as JSON, SenML, line protocol or a bare value. The first, on ",
                     Quoted(messages.front().topic), ", is ", Quoted(messages.front().payload)));
  }
  auto& [kind, chosen] = *std::ranges::max_element(kinds, {}, [](const auto& each) { return each.second.size(); });
  SourceOptions& source = findings.source;
  source.format = kMessageFormats[kind.first];
  if (source.format == &kInfluxFormat) NameInfluxFields(chosen);
  source.topic = NamePattern(pattern, chosen, source.format->one_field);
  findings.notes.push_back(absl::StrCat("Heard ", messages.size(), " messages, of which ", chosen.size(),
                                        " are readings of one kind, on ", Quoted(source.topic), "."));
  if (kinds.size() > 1)
    findings.notes.emplace_back("Readings of another kind came too: choose those with a narrower --topic.");

  TIDEMILL_ASSIGN_OR_RETURN(const TopicPattern named, TopicPattern::Parse(source.topic));
  SurveyTable table;
  for (Understood& understood : chosen) {
    const std::string& topic = understood.message->topic;
    const std::string_view field = named.FieldOf(topic);
    if (!field.empty()) understood.readings[0][0].name = field;
    for (const std::vector<NamedText>& values : understood.readings) {
      table.Add(values, {std::string(named.Match(topic).value_or("")), understood.message->arrival});
    }
  }
  return table;
}

}  // namespace tidemill
