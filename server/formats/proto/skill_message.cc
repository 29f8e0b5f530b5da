#include "formats/proto/skill_message.h"

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

// The API's is ours plus one, since it begins with UNSPECIFIED.
constexpr v1::Baseline ApiBaseline(Baseline baseline) {
  return static_cast<v1::Baseline>(static_cast<int>(baseline) + 1);
}
static_assert(ApiBaseline(Baseline::kLastWeek) == v1::BASELINE_LAST_WEEK);

Baseline OwnBaseline(v1::Baseline baseline) {
  return static_cast<Baseline>(std::clamp(baseline, v1::BASELINE_LAST_VALUE, v1::BASELINE_LAST_WEEK) - 1);
}

void WriteFigures(const Skill& skill, v1::Skill& out) {
  if (std::isfinite(skill.mae_ratio) || std::isfinite(skill.baseline_mae))
    out.set_best_baseline(ApiBaseline(skill.best));
  if (std::isfinite(skill.mae_ratio)) out.set_mae_ratio(skill.mae_ratio);
  if (std::isfinite(skill.quantile_loss_ratio)) out.set_quantile_loss_ratio(skill.quantile_loss_ratio);
  if (std::isfinite(skill.mae)) out.set_mae(skill.mae);
  if (std::isfinite(skill.quantile_loss)) out.set_quantile_loss(skill.quantile_loss);
  if (std::isfinite(skill.baseline_mae)) out.set_best_baseline_mae(skill.baseline_mae);
  if (std::isfinite(skill.coverage)) out.set_coverage(skill.coverage);
}

Skill ReadFigures(const v1::Skill& in) {
  Skill skill{.best = OwnBaseline(in.best_baseline())};
  if (in.has_mae_ratio()) skill.mae_ratio = in.mae_ratio();
  if (in.has_quantile_loss_ratio()) skill.quantile_loss_ratio = in.quantile_loss_ratio();
  if (in.has_mae()) skill.mae = in.mae();
  if (in.has_quantile_loss()) skill.quantile_loss = in.quantile_loss();
  if (in.has_best_baseline_mae()) skill.baseline_mae = in.best_baseline_mae();
  if (in.has_coverage()) skill.coverage = in.coverage();
  return skill;
}

void WriteSkills(const Schema& schema, const Scores& scores, v1::Scores& out) {
  WriteFigures(scores.skill, *out.mutable_skill());
  for (size_t i = 0; i < scores.skill_by_target.size(); ++i) {
    v1::TargetSkill& target = *out.add_skill_by_target();
    target.set_name(schema.targets[i]);
    WriteFigures(scores.skill_by_target[i], *target.mutable_skill());
  }
  for (const auto& [first, last, skill] : scores.skill_by_step) {
    v1::StepSkill& steps = *out.add_skill_by_step();
    steps.set_first_step(first);
    steps.set_last_step(last);
    WriteFigures(skill, *steps.mutable_skill());
  }
}

void ReadSkills(const v1::Scores& in, Scores& scores) {
  scores.skill = ReadFigures(in.skill());
  for (const v1::TargetSkill& target : in.skill_by_target())
    scores.skill_by_target.push_back(ReadFigures(target.skill()));
  for (const v1::StepSkill& steps : in.skill_by_step()) {
    scores.skill_by_step.push_back(
        {static_cast<int>(steps.first_step()), static_cast<int>(steps.last_step()), ReadFigures(steps.skill())});
  }
}

}  // namespace

void WriteSkill(const Schema& schema, const LearnerStats& stats, bool names_devices, v1::ModelStatus& out) {
  if (!schema.kind().forecasts()) return;
  WriteSkills(schema, stats.recent, *out.mutable_recent());
  WriteSkills(schema, stats.lifetime, *out.mutable_lifetime());
  v1::SeasonsStatus& seasons = *out.mutable_seasons();
  seasons.set_devices(stats.seasonal_devices);
  seasons.set_bytes(stats.season_bytes);
  seasons.set_refused(stats.seasons_refused);
  if (std::isfinite(stats.mixer_trust)) seasons.set_mixer_trust(stats.mixer_trust);
  if (!names_devices) return;
  for (const DeviceSkill& device : stats.worst_devices) {
    v1::DeviceSkill& added = *out.add_worst_devices();
    added.set_device(device.device);
    added.set_mae_ratio(device.mae_ratio);
    added.set_best_baseline(ApiBaseline(device.best));
  }
}

void ReadSkill(const v1::ModelStatus& status, LearnerStats& out) {
  ReadSkills(status.recent(), out.recent);
  ReadSkills(status.lifetime(), out.lifetime);
  out.seasonal_devices = status.seasons().devices();
  out.season_bytes = status.seasons().bytes();
  out.seasons_refused = status.seasons().refused();
  if (status.seasons().has_mixer_trust()) out.mixer_trust = status.seasons().mixer_trust();
  for (const v1::DeviceSkill& device : status.worst_devices()) {
    out.worst_devices.push_back({device.device(), device.mae_ratio(), OwnBaseline(device.best_baseline())});
  }
}

}  // namespace tidemill
