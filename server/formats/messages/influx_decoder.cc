// InfluxDB's line protocol. Each line becomes a sample.

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/messages/influx_line.h"
#include "formats/messages/text_decoder.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr char kTimeName[] = "_time";
constexpr size_t kMaxValues = 65536;

// Moves the front of `rest` to `out`, up to the first of `ends` that has no backslash before it.
void TakeUntil(std::string_view& rest, std::string_view ends, std::string_view escaped, std::string& out) {
  size_t at = 0;
  for (; at < rest.size() && ends.find(rest[at]) == std::string_view::npos; ++at) {
    at += rest[at] == '\\' && at + 1 < rest.size() && escaped.find(rest[at + 1]) != std::string_view::npos;
    out += rest[at];
  }
  rest.remove_prefix(at);
}

bool Take(std::string_view& rest, char wanted) {
  if (!rest.starts_with(wanted)) return false;
  rest.remove_prefix(1);
  return true;
}

void Respell(std::string& text) {
  if (text == "t" || text == "T") text = "true";
  if (text == "f" || text == "F") text = "false";
  if (text.size() > 1 && (text.back() == 'i' || text.back() == 'u') && absl::ascii_isdigit(text[text.size() - 2])) {
    text.pop_back();
  }
}

// The line's own timestamp is the time; `time` and `time_format` are the files' alone.
SourceOptions WithOwnTime(SourceOptions source) {
  source.time = {kTimeName};
  source.time_format.clear();
  return source;
}

class InfluxDecoder final : public TextDecoder {
 public:
  InfluxDecoder(const Schema& schema, const SourceOptions& source)
      : TextDecoder(schema, WithOwnTime(source)), texts_(fields().size()) {}

 private:
  absl::Status ReadText(std::string_view /*topic_field*/, std::string_view text) override {
    for (std::string_view line = TakeInfluxLine(text); !line.empty(); line = TakeInfluxLine(text)) {
      TIDEMILL_RETURN_IF_ERROR(CheckRoom());
      if (const absl::Status status = line_.Parse(line); !status.ok()) {
        AddBroken(Message(status));
        continue;
      }
      std::ranges::fill(texts_, std::string_view());
      for (const InfluxLine::Value& value : line_.values) {
        Set(value.name, value.text);
        Set(name_.assign(line_.measurement).append(".").append(value.name), value.text);
      }
      Set("_measurement", line_.measurement);
      Set(kTimeName, line_.timestamp);
      AddRecord(texts_);
    }
    return absl::OkStatus();
  }

  void Set(std::string_view name, std::string_view text) {
    if (const int field = FindField(name); field >= 0) texts_[field] = Trimmed(text);
  }

  InfluxLine line_;
  std::vector<std::string_view> texts_;
  std::string name_;
};

}  // namespace

absl::Status InfluxLine::Parse(std::string_view line) {
  const auto broken = [line](const char* why) {
    return absl::InvalidArgumentError(absl::StrCat(Quoted(line), " is not line protocol: ", why));
  };
  std::string_view rest = line;
  const auto take_value = [&](bool tag) -> const char* {
    if (values.size() == kMaxValues) return "it has more than 65,536 tags and fields";
    Value& value = values.Add();
    TakeUntil(rest, "=, ", "=, ", value.name);
    if (value.name.empty() || !Take(rest, '=')) return tag ? "a tag is not NAME=VALUE" : "a field is not NAME=VALUE";
    if (!tag && Take(rest, '"')) {
      TakeUntil(rest, "\"", "\"\\", value.text);
      return Take(rest, '"') ? nullptr : "a string has no closing quote";
    }
    TakeUntil(rest, ", ", "=, ", value.text);
    if (!tag) Respell(value.text);
    return nullptr;
  };

  measurement.clear();
  values.Clear();
  TakeUntil(rest, ", ", ", ", measurement);
  if (measurement.empty() || measurement.size() > kMaxNameBytes)
    return broken("its measurement must have 1 to 256 bytes");
  while (Take(rest, ',')) {
    if (const char* why = take_value(/*tag=*/true)) return broken(why);
  }
  rest = Trimmed(rest);
  if (rest.empty()) return broken("it has no fields");
  do {
    if (const char* why = take_value(/*tag=*/false)) return broken(why);
  } while (Take(rest, ','));
  timestamp = Trimmed(rest);
  const bool digits = std::ranges::all_of(timestamp.substr(timestamp.starts_with('-')), absl::ascii_isdigit);
  return rest.empty() || (rest.front() == ' ' && digits) ? absl::OkStatus()
                                                         : broken("only a timestamp may follow the fields");
}

std::string_view TakeInfluxLine(std::string_view& text) {
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    const std::string_view line = Trimmed(text.substr(0, end));
    text.remove_prefix(end);
    if (!line.empty() && line.front() != '#') return line;
  }
  return {};
}

constinit const MessageFormat kInfluxFormat{.name = "influx", .make_decoder = ConstructDecoder<InfluxDecoder>};

}  // namespace tidemill
