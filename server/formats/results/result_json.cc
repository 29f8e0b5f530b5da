#include "formats/results/result_json.h"

#include <absl/strings/str_cat.h>

#include <span>

#include "formats/text/json_text.h"

namespace tidemill {
namespace {

void AppendText(std::string_view key, std::string_view text, std::string& out) {
  AppendJsonKey(key, out);
  AppendJsonString(text, out);
}

// Appends nothing unless there is a value for each name.
void AppendNamed(std::string_view key, const std::vector<std::string>& names, const std::vector<double>& values,
                 std::string& out) {
  if (values.size() != names.size()) return;
  AppendJsonKey(key, out);
  out += '{';
  for (size_t i = 0; i < names.size(); ++i) {
    AppendJsonKey(names[i], out);
    AppendJsonNumber(values[i], out);
  }
  out += '}';
}

template <typename T>
void AppendList(std::string_view key, std::span<const T> items, void (*append)(T, std::string&), std::string& out) {
  AppendJsonList(key, items.size(), out, [&](size_t i) { append(items[i], out); });
}

void AppendQuantiles(const Schema& schema, const Result& result, size_t target, std::string& out) {
  const size_t levels = schema.quantiles.size();
  if (levels == 0 || result.quantiles.size() != levels * schema.outputs()) return;
  AppendJsonKey("quantiles", out);
  out += '{';
  for (size_t level = 0; level < levels; ++level) {
    const size_t first = (target * levels + level) * schema.horizon;
    AppendList(QuantileName(schema.quantiles[level]), std::span(result.quantiles).subspan(first, schema.horizon),
               AppendJsonNumber, out);
  }
  out += '}';
}

void AppendTarget(const Schema& schema, const Result& result, ResultFields fields, size_t target, std::string& out) {
  const auto append_steps = [&](ResultField field, std::string_view key, std::span<const double> all) {
    if (!fields.has(field) || all.size() != schema.outputs()) return;
    AppendList(key, all.subspan(target * schema.horizon, schema.horizon), AppendJsonNumber, out);
  };
  AppendJsonKey(schema.targets[target], out);
  out += '{';
  append_steps(ResultField::kValue, "value", result.values);
  append_steps(ResultField::kLower, "lower", result.lower);
  append_steps(ResultField::kUpper, "upper", result.upper);
  if (fields.has(ResultField::kQuantiles)) AppendQuantiles(schema, result, target, out);
  out += '}';
}

void AppendForecast(const Schema& schema, const Result& result, ResultFields fields, std::string& out) {
  using enum ResultField;
  if (result.values.size() != schema.outputs()) return;
  if (fields.has_any(kValue, kLower, kUpper, kQuantiles)) {
    out += ",\"forecast\":{";
    for (size_t target = 0; target < schema.targets.size(); ++target) AppendTarget(schema, result, fields, target, out);
    out += result.stale ? "},\"stale\":true" : "}";
  }
  if (fields.has(kForecastTimes)) AppendList<Nanos>("forecast_times", result.forecast_times, AppendJsonTime, out);
}

void AppendAnswer(const Schema& schema, const Result& result, ResultFields fields, std::string& out) {
  using enum ResultField;
  switch (schema.kind().answer) {
    case AnswerForm::kForecast:
      AppendForecast(schema, result, fields, out);
      break;
    case AnswerForm::kNumbers:
      if (fields.has(kPrediction)) AppendNamed("prediction", schema.labels, result.values, out);
      break;
    case AnswerForm::kClass:
      if (fields.has(kClass) && result.predicted_class >= 0) {
        AppendText("class", schema.classes[result.predicted_class], out);
      }
      if (fields.has(kProbabilities)) AppendNamed("probabilities", schema.classes, result.values, out);
      break;
    case AnswerForm::kNextTokens:
      if (!fields.has(kNextTokens) || result.next_tokens.empty()) break;
      AppendJsonKey("next_tokens", out);
      AppendJson(schema, result.next_tokens, out);
      break;
  }
}

void AppendId(int32_t id, std::string& out) { absl::StrAppend(&out, id); }

// Each input with its value at every step.
void AppendWindow(const Schema& schema, const std::vector<double>& values, std::string& out) {
  out += ",\"inputs\":{";
  for (size_t input = 0; input < schema.inputs.size(); ++input) {
    AppendJsonKey(schema.inputs[input], out);
    out += '[';
    for (size_t at = input; at < values.size(); at += schema.inputs.size()) {
      if (at != input) out += ',';
      AppendJsonNumber(values[at], out);
    }
    out += ']';
  }
  out += '}';
}

}  // namespace

std::string QuantileName(double level) {
  std::string name;
  AppendJsonNumber(level, name);
  return name;
}

void AppendJson(const Schema& schema, std::span<const NextToken> tokens, std::string& out) {
  out += '[';
  for (const NextToken& token : tokens) {
    out += &token == tokens.data() ? "{\"token\":" : ",{\"token\":";
    if (schema.tokens.empty()) {
      AppendJsonString(token.word, out);
    } else {
      AppendId(token.id, out);
    }
    out += ",\"probability\":";
    AppendJsonNumber(token.probability, out);
    out += '}';
  }
  out += ']';
}

void AppendJson(const Schema& schema, const Result& result, ResultFields fields, std::string& out) {
  using enum ResultField;
  out += '{';
  AppendText("model", schema.model, out);
  AppendText("device", result.device, out);
  if (fields.has(kId)) AppendText("id", result.id, out);
  if (fields.has(kTime)) {
    out += ",\"time\":";
    AppendJsonTime(result.time, out);
  }
  AppendText("outcome", Name(result.outcome), out);
  if (!result.reason.empty()) AppendText("reason", result.reason, out);
  if (fields.has(kModelStep)) absl::StrAppend(&out, ",\"model_step\":", result.model_step);
  if (fields.has(kInputs) && !schema.kind().sequence_network())
    AppendNamed("inputs", schema.inputs, result.inputs, out);
  if (fields.has(kRow) && result.row_time != kNoTime) {
    out += R"(,"row":{"time":)";
    AppendJsonTime(result.row_time, out);
    AppendNamed("inputs", schema.inputs, result.row_inputs, out);
    out += '}';
  }
  if (fields.has(kLoss)) {
    out += ",\"loss\":";
    AppendJsonNumber(result.loss, out);
  }
  const bool scored = schema.kind().scores_anomalies();
  if (scored && fields.has(kAnomaly)) {
    out += ",\"anomaly\":";
    AppendJsonNumber(result.anomaly, out);
  }
  if (scored && fields.has(kAlert)) out += result.alert ? ",\"alert\":true" : ",\"alert\":false";
  AppendAnswer(schema, result, fields, out);
  out += '}';
}

void AppendJson(const Schema& schema, const Sample& sample, std::string& out) {
  out += '{';
  if (!sample.problem.empty()) {
    AppendText("skipped", sample.problem, out);
    out += '}';
    return;
  }
  AppendText("device", sample.device, out);
  if (!sample.id.empty()) AppendText("id", sample.id, out);
  out += ",\"time\":";
  AppendJsonTime(sample.time, out);
  if (schema.kind().windows()) {
    absl::StrAppend(&out, ",\"steps\":", sample.values.size() / schema.inputs.size());
    AppendWindow(schema, sample.values, out);
  } else if (!schema.kind().sequence_network() || !schema.inputs.empty()) {
    AppendNamed("inputs", schema.inputs, sample.values, out);
  }
  if (!schema.text.empty()) AppendText("text", sample.text, out);
  if (!schema.tokens.empty()) AppendList<int32_t>("tokens", sample.tokens, AppendId, out);
  if (!sample.categories.empty()) {
    out += ",\"categories\":{";
    for (size_t i = 0; i < sample.categories.size(); ++i) AppendText(schema.categories[i], sample.categories[i], out);
    out += '}';
  }
  if (!sample.label.empty() && schema.kind().label == LabelForm::kClass) {
    AppendText("label", schema.classes[static_cast<size_t>(sample.label[0])], out);
  } else if (!sample.label.empty()) {
    AppendNamed("label", schema.labels, sample.label, out);
  }
  out += '}';
}

void AppendJson(const Schema& schema, const Label& label, const LabelAnswer& answer, std::string& out) {
  out += '{';
  AppendText("model", schema.model, out);
  AppendText("device", label.device, out);
  if (!label.id.empty()) AppendText("id", label.id, out);
  out += ",\"time\":";
  AppendJsonTime(label.time, out);
  AppendText("outcome", Name(answer.outcome), out);
  if (!answer.reason.empty()) AppendText("reason", answer.reason, out);
  absl::StrAppend(&out, ",\"samples\":", answer.samples, "}");
}

}  // namespace tidemill
