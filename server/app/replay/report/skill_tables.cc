#include "app/replay/report/skill_tables.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "app/replay/report/chart.h"
#include "formats/results/skill_text.h"

namespace tidemill {
namespace {

constexpr char kEmptyCell[] = "<td></td>";

std::string BaselineCell(Baseline baseline) {
  return absl::StrCat("<td>", absl::StrReplaceAll(Name(baseline), {{"_", " "}}), "</td>");
}

std::string RatioCell(double ratio) {
  return std::isfinite(ratio) ? fmt::format("<td{}>{:.2f}</td>", ratio >= 1.005 ? " class=\"worse\"" : "", ratio)
                              : kEmptyCell;
}

std::string AmountCell(double amount) {
  return std::isfinite(amount) ? "<td>" + AmountText(amount) + "</td>" : kEmptyCell;
}

std::string StepsText(const StepSkill& steps) {
  return steps.first == steps.last ? absl::StrCat(steps.first) : absl::StrCat(steps.first, "–", steps.last);
}

std::string SkillHeadings(const char* first, bool in_units) {
  return absl::StrCat("<tr><th>", first, "</th><th>Best baseline</th><th>MAE ratio</th><th>Quantile loss ratio</th>",
                      in_units ? "<th>MAE</th><th>Quantile loss</th><th>Baseline's MAE</th>" : "",
                      "<th>In the interval</th></tr>\n");
}

std::string SkillRow(const std::string& name, const Skill& skill, bool in_units) {
  return absl::StrCat(
      "<tr><td>", Html(name), "</td>", BaselineCell(skill.best), RatioCell(skill.mae_ratio),
      RatioCell(skill.quantile_loss_ratio),
      in_units ? AmountCell(skill.mae) + AmountCell(skill.quantile_loss) + AmountCell(skill.baseline_mae) : "",
      std::isfinite(skill.coverage) ? fmt::format("<td>{:.0f}%</td>", 100 * skill.coverage) : kEmptyCell, "</tr>\n");
}

std::string SkillFigure(const std::vector<StepSkill>& by_step) {
  std::vector<Chart::Dot> errors, losses;
  // Half a group's room at each end keeps every label under its point.
  const double left = -0.5, right = static_cast<double>(by_step.size()) - 0.5;
  Chart chart(left, right);
  for (const StepSkill& steps : by_step) {
    const auto x = static_cast<double>(errors.size());
    errors.push_back({x, steps.skill.mae_ratio});
    losses.push_back({x, steps.skill.quantile_loss_ratio});
    chart.AddLabel(x, by_step.size() > 9 ? absl::StrCat(steps.last) : StepsText(steps));
  }
  chart.Fit(0);
  chart.AddLine("baseline", {{left, 1}, {right, 1}});
  chart.AddLine("quantile-loss", std::move(losses));
  chart.AddLine("predicted", std::move(errors));
  return chart.Figure("Error over the best baseline's, by steps ahead");
}

}  // namespace

std::string Verdict(const Skill& lifetime, const Skill& recent) {
  if (!std::isfinite(lifetime.mae_ratio)) return "";
  const bool better = lifetime.mae_ratio < 1;
  return absl::StrCat("<p id=\"verdict\"><b", better ? ">Better" : " class=\"worse\">No better",
                      " than the best plain baseline.</b> The mean absolute error is ", MaeRatioText(lifetime), ".",
                      std::isfinite(recent.mae_ratio) ? " Of late it is " + MaeRatioText(recent) + "." : "", "</p>\n");
}

std::string SkillByStep(const Scores& scores) {
  if (!std::isfinite(scores.skill.mae_ratio)) return "";
  const bool in_units = std::isfinite(scores.skill.mae), several = scores.skill_by_step.size() > 1;
  std::string rows;
  for (const StepSkill& steps : scores.skill_by_step) {
    if (several && std::isfinite(steps.skill.mae_ratio)) rows += SkillRow(StepsText(steps), steps.skill, in_units);
  }
  return absl::StrCat(
      "<p>The ratios are the mean absolute error (<b class=\"predicted\">MAE</b>) and the <b class=\"quantile-loss\">"
      "quantile loss</b>, each over the MAE of the <b class=\"baseline\">best plain baseline</b>: the last value, the "
      "same time yesterday or the same time last week. Below 1 is better. They cover all devices over the model's "
      "whole life, with its untrained start.</p>\n<section>\n",
      several ? SkillFigure(scores.skill_by_step) : "", "<div><table id=\"steps\">\n",
      SkillHeadings("Steps ahead", in_units), rows, SkillRow("All", scores.skill, in_units),
      "</table></div>\n</section>\n",
      "<p><small>The MAE is that of the forecasts' median. Later steps may be scored on a sample of the forecasts. In "
      "a "
      "ratio, each device's errors are in units of its own usual change and wild ones are capped",
      in_units ? ", so it need not equal the quotient of the amounts beside it" : "", ".</small></p>\n");
}

std::string SkillByTarget(std::span<const std::string> targets, std::span<const Skill> skills) {
  std::string rows;
  for (size_t i = 0; i < std::min(targets.size(), skills.size()); ++i) {
    if (std::isfinite(skills[i].mae)) rows += SkillRow(targets[i], skills[i], true);
  }
  if (rows.empty()) return "";
  return absl::StrCat("<section><div><table id=\"targets\">\n", SkillHeadings("Target", true), rows,
                      "</table></div></section>\n");
}

std::string WorstDevicesTable(std::span<const DeviceSkill> devices) {
  std::string table =
      "<div><table id=\"worst\">\n<tr><th>Device</th><th>Best baseline</th><th>Recent MAE ratio</th></tr>\n";
  for (const DeviceSkill& device : devices) {
    absl::StrAppend(&table, "<tr><td>", Html(device.device), "</td>", BaselineCell(device.best),
                    RatioCell(device.mae_ratio), "</tr>\n");
  }
  return table + "</table></div>\n";
}

}  // namespace tidemill
