#include "app/replay/report/replay_report.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "app/replay/report/chart.h"
#include "app/replay/report/forecast_figure.h"
#include "app/replay/report/skill_tables.h"
#include "base/log.h"
#include "formats/files/file_kinds.h"

namespace tidemill {
namespace {

constexpr char kHead[] = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2733; max-width: 1180px; margin: 2em auto; padding: 0 1em }
pre { background: #f3f5f7; padding: 1em; overflow-x: auto }
h2, p, figcaption, #worst td:first-child, #failures td:first-child { overflow-wrap: anywhere }
section { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 1em 2em }
section > div { overflow-x: auto }
figure { margin: 0 }
figure > svg { display: block }
figure > small { display: block; text-align: right }
small { color: #55616e }
code { white-space: nowrap }
#verdict { font-size: 18px; background: #f3f5f7; padding: .7em 1em }
table { border-collapse: collapse; width: 100%; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .1em .5em; border-bottom: 1px solid #e1e5ea; text-align: right; vertical-align: bottom }
th:nth-child(-n+2), td:nth-child(-n+2) { text-align: left }
td:nth-child(2) { white-space: nowrap }
.worse { color: #b3261e; font-weight: bold }
text { font-size: 11px; fill: #55616e }
line { stroke: #e1e5ea }
rect { fill: #f3f5f7 }
path { fill: none; stroke-width: 1.3; stroke-linejoin: round; stroke-linecap: round }
.actual { stroke: #1d2733; color: #1d2733 }
.predicted { stroke: #d9580d; color: #d9580d; stroke-width: 1.7 }
.baseline { stroke: #2f74c0; color: #2f74c0; stroke-dasharray: 3 3.5; stroke-width: 1.1 }
.quantile-loss { stroke: #14805e; color: #14805e; stroke-width: 1.7 }
.band { fill: #d9580d; stroke: #d9580d; opacity: .16 }
</style>
)";

std::string Headed(const std::string& heading, const std::string& body) {
  return absl::StrCat("<h2>", Html(heading), "</h2>\n", body.empty() ? "<p>Too few rows were scored.</p>\n" : body);
}

std::string Grid(const std::string& figures) { return figures.empty() ? "" : "<section>\n" + figures + "</section>\n"; }

}  // namespace

ReplayReport::Device* ReplayReport::Drawn(const std::string& name) {
  if (const auto known = std::ranges::find(devices_, name, &Device::name); known != devices_.end()) return &*known;
  if (plan_.devices.empty()) {
    more_devices_ = devices_.size() == ReportPlan::kUsualDevices;
    if (more_devices_) return nullptr;
  } else if (std::ranges::find(plan_.devices, name) == plan_.devices.end()) {
    return nullptr;
  }
  Device& device = devices_.emplace_back();
  device.name = name;
  // The first of many steps hugs the actual values however poor the rest are, so it is not drawn alone.
  const bool many_steps = forecasts() && plan_.schema.horizon > 1;
  if (!many_steps) device.trace.emplace(plan_);
  if (many_steps || !plan_.times.empty()) device.forecasts.emplace(plan_, true);
  return &device;
}

void ReplayReport::Add(const Result& result) {
  const std::vector<double> label = std::move(labels_.front());
  labels_.pop_front();
  curve_.AddLoss(result.loss);
  if (plan_.series == 0 || !plan_.IsStep(result)) return;
  if (forecasts() && plan_.schema.horizon > 1) worst_.Add(result);
  Device* const device = Drawn(result.device);
  if (device == nullptr) return;
  if (device->trace) device->trace->Add(result, label, curve_.rows());
  if (device->forecasts) device->forecasts->Add(result);
  if (const Nanos time = plan_.TimeOf(result); time != kNoTime) {
    earliest_ = std::min(earliest_, time);
    latest_ = std::max(latest_, time);
  }
}

void ReplayReport::Score(const LearnerStats& stats) {
  curve_.AddRatio(forecasts() ? stats.recent.skill.mae_ratio : stats.recent.error_ratio);
  worst_.Rank(stats.worst_devices);
  lifetime_ = stats.lifetime;
  recent_ = stats.recent.skill;
  fleet_size_ = stats.devices;
}

std::string ReplayReport::ForecastsOf(const Device& device) const {
  if (!device.forecasts) return "";
  std::vector<const RecordedForecast*> drawn = device.forecasts->Spread();
  std::string notes, figures;
  for (size_t i = 0; i < plan_.times.size(); ++i) {
    if (const RecordedForecast* chosen = device.forecasts->At(i)) {
      drawn.push_back(chosen);
    } else {
      absl::StrAppend(&notes, "<p>No forecast of this device covers ", ClockText(plan_.times[i], plan_.zone),
                      ".</p>\n");
    }
  }
  for (size_t target = 0; target < plan_.series; ++target) {
    for (const RecordedForecast* forecast : drawn) {
      figures += ForecastFigure(plan_, *forecast, target, plan_.schema.targets[target]);
    }
  }
  return (figures.empty() ? "" : ForecastLegend(plan_)) + Grid(figures) + notes;
}

std::string ReplayReport::SectionOf(const Device& device) const {
  std::string body = ForecastsOf(device);
  if (const std::string steps = device.trace ? device.trace->Figures() : ""; !steps.empty()) {
    const char* const predicted = forecasts() ? "the forecast from one step before, with its interval"
                                  : plan_.schema.kind().answer == AnswerForm::kNumbers ? "the prediction"
                                                                                       : "the probability of the class";
    absl::StrAppend(&body,
                    "<p><b class=\"actual\">Black</b> is the actual value, and <b class=\"predicted\">orange</b> ",
                    predicted, ".</p>\n", Grid(steps));
  }
  return Headed("Device " + device.name, body);
}

std::string ReplayReport::DeviceSections() const {
  std::string sections;
  for (const Device& device : devices_) sections += SectionOf(device);
  if (more_devices_) {
    absl::StrAppend(&sections, "<p>Only the first ", ReportPlan::kUsualDevices,
                    " devices are drawn. To choose others, use <code>--report-device</code>.</p>\n");
  }
  if (plan_.schema.output_columns().size() > plan_.series) {
    absl::StrAppend(&sections, "<p>Only the first ", plan_.series, " series are drawn.</p>\n");
  }
  return sections;
}

std::string ReplayReport::Page(const std::vector<std::string>& files, const std::string& summary) const {
  const std::string title = "Replay of " + Html(plan_.schema.model), summed_up = "<pre>" + Html(summary) + "</pre>\n";
  std::string page = absl::StrCat(kHead, "<title>", title, "</title></head><body>\n<h1>", title, "</h1>\n<p>",
                                  Html(absl::StrJoin(files, ", ")), "</p>\n");
  if (plan_.timed) absl::StrAppend(&page, "<p>Times are in ", Html(plan_.zone.name()), ".</p>\n");
  if (forecasts()) {
    const std::vector<std::string>& targets = plan_.schema.targets;
    const std::string curves =
        curve_.Figures("Loss one step ahead", "Recent MAE over the best baseline's; below 1 is better");
    // A forecast's summary is long and says much that the charts do, so it comes last.
    absl::StrAppend(
        &page, Verdict(lifetime_.skill, recent_), Headed("Error by step ahead", SkillByStep(lifetime_)),
        targets.size() > 1 ? Headed("Error by target", SkillByTarget(targets, lifetime_.skill_by_target)) : "",
        Headed("Learning curve", Grid(curves)), fleet_size_ > 1 ? Headed("The worst devices", worst_.Section()) : "",
        DeviceSections(), Headed("Summary", summed_up));
  } else {
    const std::string curves = curve_.Figures("Loss", "Recent error over the baseline's; below 1 is better");
    if (!failures_.empty()) absl::StrAppend(&page, Headed("Failures", failures_), "<h2>Summary</h2>\n");
    absl::StrAppend(&page, summed_up, Headed("Learning curve", Grid(curves)), DeviceSections());
  }
  return page + "</body></html>\n";
}

std::string ReplayReport::Lacking() const {
  for (const std::string& name : plan_.devices) {
    if (std::ranges::find(devices_, name, &Device::name) != devices_.end()) continue;
    return absl::StrCat("the device ", Quoted(name), ", of which no row was accepted");
  }
  for (size_t i = 0; i < plan_.times.size(); ++i) {
    const auto has_it = [&](const Device& device) { return device.forecasts && device.forecasts->At(i) != nullptr; };
    if (std::ranges::any_of(devices_, has_it)) continue;
    std::string lacking = "a forecast that covers " + ClockText(plan_.times[i], plan_.zone);
    if (latest_ == kNoTime) return lacking;
    return absl::StrCat(lacking, ". The rows of its devices run from ", ClockText(earliest_, plan_.zone), " to ",
                        ClockText(latest_, plan_.zone), " in ", plan_.zone.name());
  }
  return "";
}

absl::Status ReplayReport::Write(const std::string& path, const std::vector<std::string>& files,
                                 const std::string& summary) const {
  if (!(std::ofstream(path, std::ios::binary) << PackedFor(path, Page(files, summary)) << std::flush)) {
    return absl::UnavailableError(absl::StrCat("cannot write to ", path, ": ", std::strerror(errno)));
  }
  const std::string lacking = Lacking();
  if (lacking.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("the replay is complete, but ", path, " lacks ", lacking));
}

}  // namespace tidemill
