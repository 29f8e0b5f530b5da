#include "formats/results/result_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <cmath>

#include "base/status.h"
#include "formats/files/file_kinds.h"
#include "formats/results/result_json.h"
#include "formats/text/json_text.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

// Each appends a cell and a comma.

void AppendNumber(double value, std::string& out) {
  if (std::isfinite(value)) AppendJsonNumber(value, out);
  out += ',';
}

void AppendNumbers(const std::vector<double>& values, size_t count, std::string& out) {
  for (size_t i = 0; i < count; ++i) AppendNumber(values.size() == count ? values[i] : kMissing, out);
}

void AppendInstant(Nanos time, std::string& out) {
  if (time != kNoTime) AppendTime(time, out);
  out += ',';
}

// Three cells: the likeliest token, its probability, and all of them as JSON.
void AppendNextTokens(const Schema& schema, const std::vector<NextToken>& tokens, std::string& out) {
  if (tokens.empty()) {
    out += ",,,";
    return;
  }
  AppendCsvText(schema.tokens.empty() ? tokens[0].word : absl::StrCat(tokens[0].id), out);
  AppendNumber(tokens[0].probability, out);
  std::string all;
  AppendJson(schema, tokens, all);
  AppendCsvText(all, out);
}

}  // namespace

// An apostrophe keeps a spreadsheet from running text as a formula. One that parts cells at semicolons or tabs pays no
// heed to our quotes, so a cell may also start after those.
void AppendCsvText(std::string_view text, std::string& out) {
  const bool quoted = text.find_first_of(",;\"\t\r\n") != std::string_view::npos;
  if (quoted) out += '"';
  bool at_start = true;
  for (const char c : text) {
    if (at_start && (c == '=' || c == '+' || c == '-' || c == '@')) out += '\'';
    at_start = c == ';' || c == '\t' || c == '\r' || c == '\n' || (at_start && (c == ' ' || c == '"'));
    out.append(c == '"' ? 2 : 1, c);
  }
  out += quoted ? "\"," : ",";
}

ResultFile::ResultFile(const Schema& schema, bool resampled, std::string_view path, std::string_view format)
    : schema_(schema),
      resampled_(resampled),
      csv_(format.empty() ? absl::EndsWithIgnoreCase(ToAbsl(WithoutGzipEnding(path)), ".csv") : format == "csv") {}

std::string ResultFile::Header() const {
  if (!csv_) return "";
  std::string out = "model,device,id,time,outcome,reason,model_step,";
  const auto name_each = [&](const char* prefix, const std::vector<std::string>& names) {
    for (const std::string& name : names) AppendCsvText(prefix + name, out);
  };
  const auto name_steps = [&](const std::string& prefix) {
    for (int step = 1; step <= schema_.horizon; ++step) AppendCsvText(absl::StrCat(prefix, ".", step), out);
  };
  if (!schema_.kind().sequence_network()) name_each("inputs.", schema_.inputs);
  if (resampled_) {
    out += "row.time,";
    name_each("row.inputs.", schema_.inputs);
  }
  out += schema_.kind().scores_anomalies() ? "loss,anomaly,alert," : "loss,";
  switch (schema_.kind().answer) {
    case AnswerForm::kForecast:
      for (const char* part : {".value", ".lower", ".upper"}) {
        for (const std::string& target : schema_.targets) name_steps("forecast." + target + part);
      }
      for (const std::string& target : schema_.targets) {
        for (const double level : schema_.quantiles)
          name_steps("forecast." + target + ".quantiles." + QuantileName(level));
      }
      name_steps("forecast_times");
      break;
    case AnswerForm::kNumbers:
      name_each("prediction.", schema_.labels);
      break;
    case AnswerForm::kClass:
      name_each("probabilities.", schema_.classes);
      out += "class,";
      break;
    case AnswerForm::kNextTokens:
      out += "next_token,probability,next_tokens,";
      break;
  }
  out.back() = '\n';
  return out;
}

void ResultFile::Append(const Result& result, std::string& out) const {
  if (!csv_) {
    AppendJson(schema_, result, out);
    out += '\n';
    return;
  }
  for (const std::string* text : {&schema_.model, &result.device, &result.id}) AppendCsvText(*text, out);
  AppendInstant(result.time, out);
  AppendCsvText(Name(result.outcome), out);
  AppendCsvText(result.reason, out);
  absl::StrAppend(&out, result.model_step, ",");
  if (!schema_.kind().sequence_network()) AppendNumbers(result.inputs, schema_.inputs.size(), out);
  if (resampled_) {
    AppendInstant(result.row_time, out);
    AppendNumbers(result.row_inputs, schema_.inputs.size(), out);
  }
  AppendNumber(result.loss, out);
  if (schema_.kind().scores_anomalies()) {
    AppendNumber(result.anomaly, out);
    out += result.alert ? "true," : "false,";
  }
  AppendNumbers(result.values, schema_.outputs(), out);
  switch (schema_.kind().answer) {
    case AnswerForm::kForecast:
      AppendNumbers(result.lower, schema_.outputs(), out);
      AppendNumbers(result.upper, schema_.outputs(), out);
      AppendNumbers(result.quantiles, schema_.quantiles.size() * schema_.outputs(), out);
      for (size_t step = 0; step < schema_.horizon; ++step) {
        AppendInstant(step < result.forecast_times.size() ? result.forecast_times[step] : kNoTime, out);
      }
      break;
    case AnswerForm::kNumbers:
      break;
    case AnswerForm::kClass:
      AppendCsvText(result.predicted_class >= 0 ? schema_.classes[result.predicted_class] : "", out);
      break;
    case AnswerForm::kNextTokens:
      AppendNextTokens(schema_, result.next_tokens, out);
      break;
  }
  out.back() = '\n';
}

}  // namespace tidemill
