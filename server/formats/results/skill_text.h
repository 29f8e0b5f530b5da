// How forecasts compare with the best plain baseline, in words and tables. Replay's summary and `status` share them.
#pragma once

#include <span>
#include <string>

#include "base/schema.h"
#include "learn/stats.h"

namespace tidemill {

// Such as "the same time yesterday".
const char* Title(Baseline baseline);

// These two have no line end.
// Such as "0.712 times that of the same time yesterday", or "-" while the ratio is not known.
std::string MaeRatioText(const Skill& skill);
// The devices with seasons and their memory; empty if none has any and none was refused.
std::string SeasonsText(const LearnerStats& stats);

// Tables by target, by step ahead and of the worst devices, with `indent` before each line. One with nothing known is
// left out, and so is one of a single step or device, which would only repeat the whole.
std::string SkillTables(const Schema& schema, const Scores& scores, std::span<const DeviceSkill> worst_devices,
                        const std::string& indent);

}  // namespace tidemill
