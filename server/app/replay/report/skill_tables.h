#pragma once

#include <span>
#include <string>

#include "learn/stats.h"

namespace tidemill {

// A chart and a table of the error by step ahead, against the best plain baseline. Empty if nothing was scored.
std::string SkillByStep(const Scores& scores);

std::string WorstDevicesTable(std::span<const DeviceSkill> devices);

}  // namespace tidemill
