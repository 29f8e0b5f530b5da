#include "formats/proto/protobuf.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

// The API's enums are ours plus one, since theirs begin with UNSPECIFIED.
template <typename To, typename From>
constexpr To Shifted(From value, int by) {
  return static_cast<To>(static_cast<int>(value) + by);
}
static_assert(Shifted<v1::Task>(TaskKind::kNextToken, 1) == v1::TASK_NEXT_TOKEN);
static_assert(Shifted<v1::Outcome>(Outcome::kDropped, 1) == v1::OUTCOME_DROPPED);
static_assert(Shifted<v1::LabelOutcome>(LabelOutcome::kRejected, 1) == v1::LABEL_OUTCOME_REJECTED);

template <typename T>
void Append(const std::vector<T>& values, google::protobuf::RepeatedField<T>* out) {
  if (values.empty()) return;
  const int count = static_cast<int>(values.size());
  out->Reserve(out->size() + count);
  std::ranges::copy(values, out->AddNAlreadyReserved(count));
}

void Append(const std::vector<std::string>& names, google::protobuf::RepeatedPtrField<std::string>* out) {
  for (const std::string& name : names) *out->Add() = name;
}

template <typename Field, typename T>
void Assign(const Field& field, std::vector<T>& out) {
  out.assign(field.begin(), field.end());
}

template <typename Row, typename Proto>
void WriteIdentity(const Row& row, Proto& out) {
  *out.mutable_device() = row.device;
  if (!row.id.empty()) *out.mutable_id() = row.id;
  if (row.time != kNoTime) out.set_time_unix_nano(row.time);
}

template <typename Proto>
void WriteTruth(const Schema& schema, const std::vector<double>& truth, Proto& out) {
  if (schema.kind().label != LabelForm::kClass) {
    Append(truth, out.mutable_label_values());
  } else if (!truth.empty()) {
    out.set_label_class(schema.classes[static_cast<size_t>(truth[0])]);
  }
}

void WriteToken(const Schema& schema, const NextToken& token, v1::NextToken& out) {
  if (schema.tokens.empty()) {
    out.set_word(WireText(token.word));
  } else {
    out.set_id(token.id);
  }
  out.set_probability(token.probability);
}

}  // namespace

std::string WireText(std::string_view text) { return IsUtf8(text) ? std::string(text) : Quoted(text); }

void ToProto(const Schema& schema, v1::Schema& out) {
  out.Clear();
  out.set_model(schema.model);
  out.set_task(Shifted<v1::Task>(schema.task, 1));
  Append(schema.inputs, out.mutable_inputs());
  Append(schema.categories, out.mutable_categories());
  Append(schema.targets, out.mutable_targets());
  if (schema.kind().forecasts()) out.set_horizon(schema.horizon);
  Append(schema.quantiles, out.mutable_quantiles());
  Append(schema.labels, out.mutable_labels());
  Append(schema.classes, out.mutable_classes());
  Append(schema.known_ahead, out.mutable_known_ahead());
  out.set_sequence(schema.sequence);
  out.set_text(schema.text);
  out.set_tokens(schema.tokens);
  if (schema.kind().variable_length()) out.set_max_steps(schema.max_steps);
}

void ToProto(const Schema& schema, const Result& result, v1::Result& out) {
  WriteIdentity(result, out);
  out.set_outcome(Shifted<v1::Outcome>(result.outcome, 1));
  if (!result.reason.empty()) out.set_reason(WireText(result.reason));
  out.set_model_step(result.model_step);
  Append(result.inputs, out.mutable_inputs());
  if (result.row_time != kNoTime) {
    out.mutable_row()->set_time_unix_nano(result.row_time);
    Append(result.row_inputs, out.mutable_row()->mutable_inputs());
  }
  if (!std::isnan(result.loss)) out.set_loss(result.loss);
  if (!std::isnan(result.anomaly)) out.set_anomaly(result.anomaly);
  out.set_alert(result.alert);
  out.set_stale(result.stale);
  switch (schema.kind().answer) {
    case AnswerForm::kForecast:
      Append(result.values, out.mutable_forecast());
      Append(result.lower, out.mutable_lower());
      Append(result.upper, out.mutable_upper());
      Append(result.quantiles, out.mutable_quantiles());
      Append(result.forecast_times, out.mutable_forecast_times_unix_nano());
      break;
    case AnswerForm::kNumbers:
      Append(result.values, out.mutable_prediction());
      break;
    case AnswerForm::kClass:
      Append(result.values, out.mutable_probabilities());
      if (result.predicted_class >= 0) out.set_predicted_class(schema.classes[result.predicted_class]);
      break;
    case AnswerForm::kNextTokens:
      for (const NextToken& token : result.next_tokens) WriteToken(schema, token, *out.add_next_tokens());
      break;
  }
}

void ToProto(const LabelAnswer& answer, v1::LabelAnswer& out) {
  out.set_outcome(Shifted<v1::LabelOutcome>(answer.outcome, 1));
  out.set_samples(answer.samples);
  out.set_reason(WireText(answer.reason));
}

void StartBatch(const Schema& schema, v1::SampleBatch& batch) {
  batch.Clear();
  batch.set_model(schema.model);
  Append(schema.inputs, batch.mutable_columns());
  Append(schema.categories, batch.mutable_category_columns());
  if (schema.kind().label != LabelForm::kClass) Append(schema.labels, batch.mutable_label_columns());
}

void ToProto(const Schema& schema, const Sample& sample, v1::Sample& out) {
  WriteIdentity(sample, out);
  Append(sample.values, out.mutable_values());
  Append(sample.categories, out.mutable_categories());
  if (!sample.text.empty()) out.set_text(sample.text);
  Append(sample.tokens, out.mutable_tokens());
  WriteTruth(schema, sample.label, out);
}

void ToProto(const Schema& schema, const Label& label, v1::Label& out) {
  WriteIdentity(label, out);
  WriteTruth(schema, label.values, out);
}

Schema FromProto(const v1::Schema& schema) {
  Schema out{.model = schema.model(), .horizon = std::max(1, static_cast<int>(schema.horizon()))};
  out.task = Shifted<TaskKind>(std::clamp(schema.task(), v1::TASK_FORECAST, v1::TASK_NEXT_TOKEN), -1);
  Assign(schema.inputs(), out.inputs);
  Assign(schema.categories(), out.categories);
  Assign(schema.targets(), out.targets);
  Assign(schema.labels(), out.labels);
  Assign(schema.quantiles(), out.quantiles);
  Assign(schema.classes(), out.classes);
  Assign(schema.known_ahead(), out.known_ahead);
  out.sequence = schema.sequence();
  out.text = schema.text();
  out.tokens = schema.tokens();
  if (schema.max_steps() > 0) out.max_steps = static_cast<int>(schema.max_steps());
  return out;
}

void FromProto(const Schema& schema, const v1::Result& result, Result& out) {
  out.Clear();
  out.device = result.device();
  out.id = result.id();
  if (result.has_time_unix_nano()) out.time = result.time_unix_nano();
  out.outcome = Shifted<Outcome>(std::clamp(result.outcome(), v1::OUTCOME_ACCEPTED, v1::OUTCOME_DROPPED), -1);
  out.reason = result.reason();
  out.model_step = static_cast<int64_t>(result.model_step());
  Assign(result.inputs(), out.inputs);
  if (result.has_row()) out.row_time = result.row().time_unix_nano();
  Assign(result.row().inputs(), out.row_inputs);
  if (result.has_loss()) out.loss = result.loss();
  if (result.has_anomaly()) out.anomaly = result.anomaly();
  out.alert = result.alert();
  out.stale = result.stale();
  const AnswerForm answer = schema.kind().answer;
  Assign(answer == AnswerForm::kForecast  ? result.forecast()
         : answer == AnswerForm::kNumbers ? result.prediction()
                                          : result.probabilities(),
         out.values);
  Assign(result.lower(), out.lower);
  Assign(result.upper(), out.upper);
  Assign(result.quantiles(), out.quantiles);
  Assign(result.forecast_times_unix_nano(), out.forecast_times);
  for (const v1::NextToken& token : result.next_tokens()) {
    out.next_tokens.push_back({token.word(), token.id(), token.probability()});
  }
  const auto found = std::ranges::find(schema.classes, result.predicted_class());
  if (found != schema.classes.end()) out.predicted_class = static_cast<int>(found - schema.classes.begin());
}

LabelAnswer FromProto(const v1::LabelAnswer& answer) {
  const auto outcome = std::clamp(answer.outcome(), v1::LABEL_OUTCOME_MATCHED, v1::LABEL_OUTCOME_REJECTED);
  return {Shifted<LabelOutcome>(outcome, -1), static_cast<int>(answer.samples()), answer.reason()};
}

}  // namespace tidemill
