#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "app/init/names.h"
#include "app/init/survey.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/messages/influx_line.h"
#include "formats/messages/text_decoder.h"
#include "formats/sparkplug/address.h"
#include "formats/sparkplug/payload.h"
#include "formats/text/text.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

// A message that holds a number.
struct Understood {
  const HeardMessage* message;
  Readings readings;         // a bare value is called "value", and a field of line protocol "measurement\nfield"
  std::string list;          // where JSON has them
  std::vector<Nanos> times;  // by reading, of line protocol
  Texts tags;                // likewise
};

const std::string* Find(const std::vector<NamedText>& values, const char* name) {
  const auto found = std::ranges::find(values, name, &NamedText::name);
  return found == values.end() ? nullptr : &found->text;
}

// A pack's values as one reading for each base name; nothing if the records are not SenML.
Readings FromSenml(const Readings& records) {
  std::map<std::string, std::vector<NamedText>> by_base;
  std::string base_name;
  for (const std::vector<NamedText>& record : records) {
    const std::string *name = Find(record, "n"), *value = Find(record, "v");
    if (const std::string* base = Find(record, "bn")) base_name = *base;
    if (value == nullptr) value = Find(record, "vb");
    if (value == nullptr || (name == nullptr && base_name.empty())) continue;
    by_base[name != nullptr ? base_name : ""].push_back({name != nullptr ? *name : base_name, *value});
  }
  Readings readings;
  for (auto& [base, values] : by_base) {
    values.push_back({"bn", base});
    readings.push_back(std::move(values));
  }
  return readings;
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

void UnderstandInflux(std::string_view text, Understood& understood) {
  const TimeParser times = TimeParser::Create({}).value();
  InfluxLine parsed;
  for (std::string_view line = TakeInfluxLine(text); !line.empty(); line = TakeInfluxLine(text)) {
    if (!parsed.Parse(line).ok()) continue;
    std::vector<NamedText>& values = understood.readings.emplace_back();
    understood.times.push_back(times.Parse(parsed.timestamp).value_or(understood.message->arrival));
    const size_t tags = CountTags(line);
    for (const InfluxLine::Value& value : parsed.values) {
      const bool tag = values.size() < tags;
      if (tag) understood.tags.push_back(value.name);
      values.push_back({tag ? value.name : absl::StrCat(parsed.measurement, "\n", value.name), value.text});
    }
  }
}

const MessageFormat* Understand(std::string_view text, Understood& understood) {
  Readings& readings = understood.readings;
  if (text.starts_with('{') || text.starts_with('[')) {
    readings = ListJsonReadings(text, understood.list);
    Readings pack = text.starts_with('[') ? FromSenml(readings) : Readings();
    if (pack.empty()) return &kJsonFormat;
    readings = std::move(pack);
    return &kSenmlFormat;
  }
  if (!std::isnan(ParseNumber(text))) {
    readings = {{NamedText{"value", std::string(text)}}};
    return &kScalarFormat;
  }
  UnderstandInflux(text, understood);
  return &kInfluxFormat;
}

// Its topics and births say all that columns would.
absl::Status SurveySparkplug(const std::vector<const HeardMessage*>& messages, const std::string& pattern,
                             const Texts& ignored, Findings& findings) {
  std::set<std::string> seen;
  Texts left_out, housekeeping;
  for (const HeardMessage* message : messages) {
    for (std::string& name : sparkplug::NumericMetrics(message->payload).value_or(Texts())) {
      if (!seen.insert(name).second || std::ranges::count(ignored, name) > 0) continue;
      Texts& wanted = findings.inputs.size() < kMostInputs ? findings.inputs : left_out;
      (IsHousekeeping(name) ? housekeeping : wanted).push_back(std::move(name));
    }
  }
  for (const std::string& name : ignored) {
    if (seen.empty() || seen.contains(name)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("there is no ", Quoted(name), " among ", QuotedList(Texts(seen.begin(), seen.end()))));
  }
  if (findings.inputs.empty()) {
    return absl::FailedPreconditionError(
        R"(these are messages for format = "sparkplug", but no birth named a metric that is a number: listen to all )"
        "types of message while a node connects or is asked for a rebirth, or write `inputs` by hand");
  }
  const std::string& topic = messages.front()->topic;
  const bool whole = pattern.find("{device") == std::string::npos && sparkplug::WholeNodes(pattern).ok();
  findings.source.format = &kSparkplugFormat;
  findings.source.topic = whole ? pattern : topic.substr(0, topic.find("spBv1.0/")) + sparkplug::kAllTopics;
  findings.on_change = true;
  findings.Note("Heard ", messages.size(), " messages of Sparkplug B, where each node and device is a device.");
  findings.Note("The inputs are ", QuotedList(findings.inputs), ".");
  if (!housekeeping.empty()) findings.Note("Left out as housekeeping: ", QuotedList(housekeeping), ".");
  if (!left_out.empty()) findings.Note("Left out as beyond the first 32: ", QuotedList(left_out), ".");
  return absl::OkStatus();
}

SurveyTable TableOf(const std::vector<Understood>& messages) {
  SurveyTable table;
  for (const Understood& understood : messages) {
    for (const std::string& tag : understood.tags) table.MarkTag(tag);
    for (size_t i = 0; i < understood.readings.size(); ++i) {
      const HeardMessage& message = *understood.message;
      table.Add(understood.readings[i],
                {message.topic, understood.times.empty() ? message.arrival : understood.times[i]});
    }
  }
  table.Finish();
  return table;
}

}  // namespace

absl::StatusOr<SurveyTable> SurveyMessages(const std::vector<HeardMessage>& messages, const std::string& pattern,
                                           const Texts& ignored, Findings& findings) {
  // One model reads one kind of message: the commonest format and depth of topic. Of equals, the first in the registry.
  std::map<std::tuple<size_t, size_t, std::string>, std::vector<Understood>> kinds;
  std::vector<const HeardMessage*> of_sparkplug;
  PayloadText text(findings.source);
  const auto has_number = [](const std::vector<NamedText>& values) {
    return std::ranges::any_of(values, [](const NamedText& value) { return !std::isnan(ParseNumber(value.text)); });
  };
  for (const HeardMessage& message : messages) {
    if (const auto address = sparkplug::Address::Parse(message.topic)) {
      if (address->kind != sparkplug::Address::Kind::kForOthers) of_sparkplug.push_back(&message);
      continue;
    }
    Understood understood{&message};
    const MessageFormat* format = Understand(text.Of(message.payload).value_or(""), understood);
    if (std::ranges::none_of(understood.readings, has_number)) continue;
    const size_t depth = pattern.ends_with("{device...}") ? 0 : std::ranges::count(message.topic, '/');
    const size_t rank = std::ranges::find(kMessageFormats, format) - kMessageFormats.begin();
    std::vector<Understood>& kind = kinds[{rank, depth, understood.list}];
    kind.push_back(std::move(understood));
  }
  const auto commonest = std::ranges::max_element(kinds, {}, [](const auto& each) { return each.second.size(); });
  if (!of_sparkplug.empty() && (kinds.empty() || of_sparkplug.size() >= commonest->second.size())) {
    TIDEMILL_RETURN_IF_ERROR(SurveySparkplug(of_sparkplug, pattern, ignored, findings));
    return SurveyTable();
  }
  if (kinds.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("none of the ", messages.size(),
                     " messages holds a number as JSON, SenML, line protocol or a bare value. The first, on ",
                     Quoted(messages.front().topic), ", is ", Quoted(messages.front().payload)));
  }
  std::vector<Understood>& chosen = commonest->second;
  SourceOptions& source = findings.source;
  source.format = kMessageFormats[std::get<0>(commonest->first)];
  source.readings = chosen.front().list;
  if (source.format == &kInfluxFormat) NameInfluxFields(chosen);
  findings.Note("Heard ", messages.size(), " messages, of which ", chosen.size(), " are readings of one kind.");
  Texts others;
  for (const auto& [kind, heard] : kinds) {
    if (&heard != &chosen) others.push_back(heard.front().message->topic);
  }
  if (!of_sparkplug.empty()) others.push_back(of_sparkplug.front()->topic);
  if (!others.empty()) {
    findings.Note("Readings of another kind came too, as on ", QuotedList(others),
                  ": choose those with a narrower --topic.");
  }
  return TableOf(chosen);
}

}  // namespace tidemill
