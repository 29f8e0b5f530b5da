#include "transport/http/api/arguments.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/status.h"
#include "formats/mapping/json_records.h"
#include "formats/text/early_number.h"
#include "formats/text/text.h"
#include "formats/text/time_text.h"

namespace tidemill {

absl::StatusOr<ApiArguments> ApiArguments::OfQuery(const Pairs& query, const std::vector<std::string>& names) {
  ApiArguments arguments;
  for (const auto& [name, value] : query) {
    if (name.empty() && value.empty()) continue;  // a stray &
    if (std::ranges::count(names, name) == 0) {
      return absl::InvalidArgumentError(absl::StrCat("the query has the unknown parameter ", Quoted(name),
                                                     "; it may have ", names.empty() ? "none" : QuotedList(names)));
    }
    if (!IsUtf8(value)) return absl::InvalidArgumentError(absl::StrCat("`", name, "` is not UTF-8"));
    arguments.given_.emplace_back(name, value);
  }
  return arguments;
}

absl::StatusOr<ApiArguments> ApiArguments::OfBody(std::string_view body, const std::vector<std::string>& names) {
  ApiArguments arguments;
  body = Trimmed(body);
  if (body.empty()) return arguments;
  if (!body.starts_with('{')) return absl::InvalidArgumentError("the body is not a JSON object: " + Quoted(body));
  std::vector<Field> fields;
  fields.reserve(names.size());
  for (const std::string& name : names) fields.push_back({name});
  const auto records =
      JsonRecords::Create(fields, {.noun = "body", .on_unknown_key = "it may have " + QuotedList(names)});
  TIDEMILL_RETURN_IF_ERROR(records->Read(body).status());
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string_view text = records->record(0)[i];
    if (text.data() != nullptr) arguments.given_.emplace_back(names[i], text);
  }
  return arguments;
}

std::vector<std::string> ApiArguments::List(const std::string& name) const {
  std::vector<std::string> values;
  for (const auto& [own, value] : given_) {
    if (own == name) values.push_back(value);
  }
  return values;
}

std::string ApiArguments::Text(const std::string& name) {
  const std::vector<std::string> values = List(name);
  if (values.size() > 1) status_.Update(absl::InvalidArgumentError(absl::StrCat("`", name, "` is given twice")));
  return values.empty() ? "" : values.front();
}

std::string ApiArguments::FilledText(const std::string& name, const char* wanted) {
  std::string text = Text(name);
  if (text.empty() && !List(name).empty()) Refuse(name, wanted);
  return text;
}

bool ApiArguments::Flag(const std::string& name) {
  const std::string text = Text(name);
  bool flag = false;
  if (!List(name).empty() && !absl::SimpleAtob(text, &flag)) Refuse(name, "true or false");
  return flag;
}

size_t ApiArguments::Count(const std::string& name) {
  const std::string text = Text(name);
  size_t count = 0;
  if (!text.empty() && (!absl::SimpleAtoi(text, &count) || count == 0)) Refuse(name, "a whole number above 0");
  return count;
}

Nanos ApiArguments::Duration(const std::string& name) {
  const std::string text = Text(name);
  if (text.empty()) return 0;
  const absl::StatusOr<Nanos> length = ParseDuration(text);
  if (!length.ok()) Refuse(name, "a length of time such as 15m");
  return length.value_or(0);
}

Nanos ApiArguments::Time(const std::string& name, Nanos absent) {
  static const TimeParser parser = TimeParser::Create({}).value();
  const char* const wanted = "a time in ISO 8601, with + as %2B, or a length of time such as 2h";
  const std::string text = FilledText(name, wanted);
  if (text.empty()) return absent;
  if (const absl::StatusOr<Nanos> ago = ParseDuration(text); ago.ok()) return Later(WallTime(), -*ago);
  const absl::StatusOr<Nanos> time = parser.Parse(Trimmed(text));
  if (!time.ok() || IsEarlyNumber(text, *time)) Refuse(name, wanted);
  return time.value_or(absent);
}

double ApiArguments::Number(const std::string& name) {
  double number = 0;
  if (!absl::SimpleAtod(Text(name), &number) || !std::isfinite(number)) Refuse(name, "a number");
  return number;
}

void ApiArguments::Refuse(const std::string& name, const char* wanted) {
  const std::vector<std::string> values = List(name);
  status_.Update(absl::InvalidArgumentError(
      absl::StrCat("`", name, "` is ", values.empty() ? "missing" : Quoted(values.front()), ", and must be ", wanted)));
}

}  // namespace tidemill
