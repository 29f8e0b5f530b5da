// `predict` and `watch`, which show results.
#include <absl/strings/str_cat.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <iostream>

#include "app/remote/ahead_command.h"
#include "app/remote/remote.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/files/file_reader.h"
#include "formats/proto/protobuf.h"
#include "formats/results/result_json.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

std::string TimeText(Nanos time) {
  std::string text;
  if (time != kNoTime) AppendTime(time, text);
  return text;
}

std::string Number(const std::vector<double>& values, size_t i) {
  return i < values.size() && std::isfinite(values[i]) ? fmt::format("{:.7g}", values[i]) : "-";
}

// Whose result it is and how it scored.
std::string Heading(const Result& result) {
  std::string line = TimeText(result.time);
  absl::StrAppend(&line, line.empty() ? "" : "  ", Shown(result.device));
  if (result.outcome != Outcome::kAccepted) absl::StrAppend(&line, "  ", Name(result.outcome));
  if (!result.reason.empty()) absl::StrAppend(&line, ": ", result.reason);
  if (!std::isnan(result.loss)) line += fmt::format("  loss {:.3f}", result.loss);
  if (!std::isnan(result.anomaly)) line += fmt::format("  anomaly {:.2f}", result.anomaly);
  if (result.alert) line += "  ALERT";
  if (result.stale) line += "  STALE";
  return line;
}

std::string TokenText(const Schema& schema, const NextToken& token) {
  return schema.tokens.empty() ? Shown(token.word) : absl::StrCat(token.id);
}

// One line, with only the first step of a forecast, or the likeliest token.
std::string Line(const Schema& schema, const Result& result) {
  std::string line = Heading(result);
  if (!result.next_tokens.empty()) {
    const NextToken& likeliest = result.next_tokens.front();
    line += fmt::format("  next: {} ({:.0f}%)", TokenText(schema, likeliest), 100 * likeliest.probability);
  }
  if (result.values.empty()) return line + "\n";
  if (schema.kind().forecasts()) {
    line += "  next:";
    for (size_t i = 0; i < schema.targets.size(); ++i) {
      absl::StrAppend(&line, " ", Shown(schema.targets[i]), "=", Number(result.values, i * schema.horizon));
    }
  } else if (schema.kind().answer == AnswerForm::kNumbers) {
    for (size_t i = 0; i < schema.labels.size(); ++i) {
      absl::StrAppend(&line, "  ", Shown(schema.labels[i]), "=", Number(result.values, i));
    }
  } else if (result.predicted_class >= 0) {
    line += fmt::format("  {} ({:.0f}%)", Shown(schema.classes[result.predicted_class]),
                        100 * result.values[result.predicted_class]);
  }
  return line + "\n";
}

std::string ForecastTable(const Schema& schema, const Result& result) {
  constexpr auto kRow = "  {:<16} {:>4} {:>13} {:>13} {:>13}{}  {}\n";
  const size_t levels = schema.quantiles.size(), horizon = schema.horizon;
  std::string quantiles;
  for (const double level : schema.quantiles) quantiles += fmt::format(" {:>13}", "q" + QuantileName(level));
  std::string text = fmt::format(kRow, "target", "step", "forecast", "lower", "upper", quantiles, "time");
  for (size_t i = 0; i < result.values.size(); ++i) {
    const size_t target = i / horizon, step = i % horizon;
    quantiles.clear();
    for (size_t level = 0; level < levels; ++level) {
      quantiles += fmt::format(" {:>13}", Number(result.quantiles, (target * levels + level) * horizon + step));
    }
    text += fmt::format(kRow, Shown(schema.targets[target]), step + 1, Number(result.values, i),
                        Number(result.lower, i), Number(result.upper, i), quantiles,
                        step < result.forecast_times.size() ? TimeText(result.forecast_times[step]) : "-");
  }
  return text;
}

std::string JsonLine(const Schema& schema, const Result& result) {
  std::string line;
  AppendJson(schema, result, line);
  return line + "\n";
}

// Takes the file's last rows. If it has several devices, --device picks one.
absl::Status ReadHistory(const PredictArgs& args, const Remote& remote, v1::PredictRequest& request) {
  TIDEMILL_ASSIGN_OR_RETURN(const Schema schema, remote.FetchSchema());
  SampleFiles files(schema, remote.files);
  const bool sort = !remote.files.field.empty() && !remote.files.time.empty();  // it may be grouped by series
  TIDEMILL_ASSIGN_OR_RETURN(const auto reader, sort ? files.OpenSorted({args.history}) : files.Open(args.history));
  const bool picks = !args.device.empty() && !remote.files.device.empty();
  // A sequence owes nothing to earlier rows, and a token only to those of its context.
  constexpr size_t kContextRows = 512;
  const size_t kept = schema.kind().standalone ? 1 : schema.kind().tokens ? kContextRows : kMaxHistorySamples;
  std::deque<Sample> rows;
  for (Sample row;;) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, reader->Next(row));
    if (!more) break;
    if (picks && row.device != args.device) continue;
    if (!row.problem.empty()) return absl::FailedPreconditionError(row.problem);
    if (!rows.empty() && row.device != rows.back().device) {
      return absl::InvalidArgumentError(absl::StrCat("the history has rows of both ", Quoted(rows.back().device),
                                                     " and ", Quoted(row.device), "; pick one with --device"));
    }
    rows.push_back(row);
    if (rows.size() > kept) rows.pop_front();
  }
  if (rows.empty()) {
    return absl::NotFoundError(absl::StrCat("the history has no rows", picks ? " of " + Quoted(args.device) : ""));
  }
  if (args.device.empty()) request.set_device(rows.back().device);
  StartBatch(schema, *request.mutable_history());
  for (const Sample& row : rows) ToProto(schema, row, *request.mutable_history()->add_samples());
  return absl::OkStatus();
}

}  // namespace

std::string ResultTable(const Schema& schema, const Result& result) {
  if (schema.kind().answer == AnswerForm::kNumbers) return Line(schema, result);
  if (schema.kind().answer == AnswerForm::kClass) {
    std::string text = Line(schema, result);
    for (size_t i = 0; i < result.values.size(); ++i) {
      text += fmt::format("  {:<16} {:.4f}\n", Shown(schema.classes[i]), result.values[i]);
    }
    return text;
  }
  if (schema.kind().answer == AnswerForm::kNextTokens) {
    std::string text = Line(schema, result);
    for (const NextToken& token : result.next_tokens) {
      text += fmt::format("  {:<16} {:.4f}\n", TokenText(schema, token), token.probability);
    }
    return text;
  }
  return Heading(result) + "\n" + ForecastTable(schema, result);
}

absl::Status RunPredict(const PredictArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  v1::PredictRequest request;
  request.set_model(remote.model);
  request.set_device(args.device);
  request.set_top_k(args.top_k);
  if (!args.history.empty()) TIDEMILL_RETURN_IF_ERROR(ReadHistory(args, remote, request));
  if (!args.what_if.empty()) TIDEMILL_RETURN_IF_ERROR(ReadWhatIfFile(args.what_if, remote, request));
  TIDEMILL_ASSIGN_OR_RETURN(const v1::PredictResponse response, remote.client->Predict(request));
  const Schema schema = FromProto(response.schema());
  Result result;
  FromProto(schema, response.result(), result);
  return Print(args.json ? JsonLine(schema, result) : ResultTable(schema, result));
}

absl::Status RunWatch(const WatchArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  v1::WatchRequest request;
  request.set_model(remote.model);
  request.mutable_devices()->Add(args.devices.begin(), args.devices.end());
  request.set_alerts_only(args.alerts);

  std::optional<Schema> schema;
  Result result;
  absl::Status printed;
  uint64_t left = args.count > 0 ? args.count : UINT64_MAX;
  TIDEMILL_RETURN_IF_ERROR(remote.client->Watch(request, [&](const v1::WatchResponse& response) {
    if (!schema) {
      schema = FromProto(response.batch().schema());
      if (args.alerts && !schema->kind().scores_anomalies()) {
        printed = absl::InvalidArgumentError("labelled sequences have no anomaly score, so the model raises no alerts");
        return false;
      }
      std::cerr << "watching " + Shown(schema->model) + "\n";
    }
    std::string text;
    for (int i = 0; i < response.batch().results_size() && left > 0; ++i, --left) {
      FromProto(*schema, response.batch().results(i), result);
      text += args.json ? JsonLine(*schema, result) : Line(*schema, result);
    }
    printed = Print(text);
    if (response.skipped() > 0) std::cerr << "fell behind and missed " + Grouped(response.skipped()) + " results\n";
    return printed.ok() && left > 0;
  }));
  return printed;
}

}  // namespace tidemill
