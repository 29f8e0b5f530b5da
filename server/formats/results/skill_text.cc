#include "formats/results/skill_text.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/log.h"
#include "base/memory_limit.h"

namespace tidemill {
namespace {

using TableRow = std::vector<std::string>;

std::string RatioCell(double ratio) { return std::isfinite(ratio) ? absl::StrFormat("%.3f", ratio) : "-"; }
std::string ErrorCell(double error) { return std::isfinite(error) ? absl::StrFormat("%.4g", error) : "-"; }
std::string ShareCell(double share) { return std::isfinite(share) ? absl::StrFormat("%.1f%%", 100 * share) : "-"; }

bool Scored(const Skill& skill) { return std::isfinite(skill.mae_ratio) || std::isfinite(skill.mae); }

// The first row is the heading. The first and last columns are words, and the others numbers.
std::string LaidOut(const std::vector<TableRow>& rows, const std::string& indent) {
  if (rows.size() == 1) return "";
  std::vector<size_t> widths(rows[0].size());
  for (const TableRow& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const TableRow& row : rows) {
    absl::StrAppendFormat(&text, "%s%-*s", indent, static_cast<int>(widths[0]), row[0]);
    for (size_t i = 1; i + 1 < row.size(); ++i)
      absl::StrAppendFormat(&text, "  %*s", static_cast<int>(widths[i]), row[i]);
    absl::StrAppend(&text, "  ", row.back(), "\n");
  }
  return text;
}

std::vector<TableRow> ByTarget(const Schema& schema, const std::vector<Skill>& targets) {
  std::vector<TableRow> rows = {{"target", "MAE ratio", "MAE", "quantile loss", "baseline's MAE", "best baseline"}};
  for (size_t i = 0; i < std::min(targets.size(), schema.targets.size()); ++i) {
    const Skill& skill = targets[i];
    if (!Scored(skill)) continue;
    rows.push_back({Quoted(schema.targets[i]), RatioCell(skill.mae_ratio), ErrorCell(skill.mae),
                    ErrorCell(skill.quantile_loss), ErrorCell(skill.baseline_mae), Title(skill.best)});
  }
  return rows;
}

std::vector<TableRow> ByStep(const std::vector<StepSkill>& steps) {
  std::vector<TableRow> rows = {
      {"steps ahead", "MAE ratio", "quantile loss ratio", "within interval", "best baseline"}};
  for (const auto& [first, last, skill] : steps) {
    if (!Scored(skill)) continue;
    rows.push_back({first == last ? absl::StrCat(first) : absl::StrCat(first, " to ", last), RatioCell(skill.mae_ratio),
                    RatioCell(skill.quantile_loss_ratio), ShareCell(skill.coverage), Title(skill.best)});
  }
  return rows;
}

std::vector<TableRow> ByDevice(std::span<const DeviceSkill> devices) {
  std::vector<TableRow> rows = {{"worst devices, of late", "MAE ratio", "best baseline"}};
  for (const auto& [device, mae_ratio, best] : devices)
    rows.push_back({Quoted(device), RatioCell(mae_ratio), Title(best)});
  return rows;
}

}  // namespace

const char* Title(Baseline baseline) {
  constexpr std::array kTitles = {"the last value", "the same time yesterday", "the same time last week"};
  static_assert(kTitles.size() == kBaselineNames.size());
  return kTitles[static_cast<size_t>(baseline)];
}

std::string MaeRatioText(const Skill& skill) {
  if (!std::isfinite(skill.mae_ratio)) return "-";
  return absl::StrCat(RatioCell(skill.mae_ratio), " times that of ", Title(skill.best));
}

std::string SeasonsText(const LearnerStats& stats) {
  if (stats.seasonal_devices + stats.season_bytes + stats.seasons_refused == 0) return "";
  std::string text = absl::StrCat(stats.seasonal_devices, " of ", stats.devices, " devices use theirs, in ",
                                  SizeText(stats.season_bytes));
  if (std::isfinite(stats.mixer_trust)) {
    absl::StrAppendFormat(&text, "; trust in what the mixer has learnt from them %.2f", stats.mixer_trust);
  }
  if (stats.seasons_refused > 0) {
    absl::StrAppend(&text, "; ", stats.seasons_refused,
                    " times a device was held to COARSER ONES, for lack of memory (see `max_memory`)");
  }
  return text;
}

std::string SkillTables(const Schema& schema, const Scores& scores, std::span<const DeviceSkill> worst_devices,
                        const std::string& indent) {
  std::string text = LaidOut(ByTarget(schema, scores.skill_by_target), indent);
  if (scores.skill_by_step.size() > 1) text += LaidOut(ByStep(scores.skill_by_step), indent);
  if (worst_devices.size() > 1) text += LaidOut(ByDevice(worst_devices), indent);
  return text;
}

}  // namespace tidemill
