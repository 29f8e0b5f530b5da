#include "app/replay/report/report_plan.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/log.h"
#include "base/status.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

absl::StatusOr<std::vector<Nanos>> ReadChosenTimes(const std::vector<std::string>& texts, const ModelConfig& model) {
  std::vector<Nanos> times;
  if (texts.empty()) return times;
  if (!model.learner.schema.kind().forecasts()) {
    return absl::InvalidArgumentError("--report-at chooses forecasts, and this model makes none: leave it out");
  }
  if (model.files.time.empty()) {
    return absl::InvalidArgumentError("the rows have no times for --report-at to go by: set the source's `time`");
  }
  if (texts.size() > ReportPlan::kMostTimes) {
    return absl::InvalidArgumentError(absl::StrCat("give --report-at at most ", ReportPlan::kMostTimes, " times"));
  }
  TIDEMILL_ASSIGN_OR_RETURN(const TimeParser parser, TimeParser::Create({.time_zone = model.files.time_zone}));
  for (std::string text : texts) {
    absl::StripAsciiWhitespace(&text);
    const absl::StatusOr<Nanos> time = parser.Parse(text);
    if (!time.ok() || !parser.CheckUnambiguous(text).ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("--report-at takes a time such as 2026-02-11T06:00, not ", Quoted(text)));
    }
    times.push_back(*time);
  }
  std::ranges::sort(times);
  times.erase(std::ranges::unique(times).begin(), times.end());
  return times;
}

}  // namespace

absl::StatusOr<ReportPlan> ReportPlan::From(const ReplayArgs& args, const ModelConfig& model) {
  const Schema& schema = model.learner.schema;
  ReportPlan plan{.schema = schema,
                  .series = std::min(schema.output_columns().size(), kMostSeries),
                  .columns = schema.target_columns(),
                  .by_rows = model.learner.resample > 0 && schema.kind().forecasts(),
                  .timed = !model.files.time.empty(),
                  .coverage = model.learner.coverage,
                  .devices = args.report_devices};
  for (size_t i = 0; i < plan.series && schema.kind().forecasts(); ++i) {
    plan.turns[i] = TurnOf(model.learner, schema.targets[i]);
  }
  if (!absl::LoadTimeZone(model.files.time_zone, &plan.zone) ||
      !absl::LoadTimeZone(model.learner.time_zone, &plan.season_zone)) {
    return absl::InvalidArgumentError("the report cannot load the source's `time_zone`");
  }
  if (plan.devices.size() > kMostDevices) {
    return absl::InvalidArgumentError(absl::StrCat("give --report-device at most ", kMostDevices, " times"));
  }
  if (!plan.devices.empty() && plan.series == 0) {
    return absl::InvalidArgumentError("this model's report draws no devices: leave out --report-device");
  }
  TIDEMILL_ASSIGN_OR_RETURN(plan.times, ReadChosenTimes(args.report_times, model));
  return plan;
}

}  // namespace tidemill
