#pragma once

#include <span>
#include <string>

#include "learn/stats.h"

namespace tidemill {

// A paragraph that says whether the forecasts beat the best plain baseline. Empty if nothing was scored.
std::string Verdict(const Skill& lifetime, const Skill& recent);

// A chart and a table of the error by step ahead, against the best plain baseline. Empty if nothing was scored.
std::string SkillByStep(const Scores& scores);

// Each target against its own best baseline. Empty if nothing was scored.
std::string SkillByTarget(std::span<const std::string> targets, std::span<const Skill> skills);

std::string WorstDevicesTable(std::span<const DeviceSkill> devices);

}  // namespace tidemill
