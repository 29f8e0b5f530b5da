#pragma once

#include <memory>

#include "base/forecast_parts.h"
#include "learn/tasks/forecast/parts/forecast_part.h"
#include "learn/training/training_schedule.h"

namespace tidemill {

// `schedule` and `mixer` must outlive them.
ByPart<std::unique_ptr<ForecastPart>> MakeForecastParts(const LearnerOptions& options, const TrainingSchedule& schedule,
                                                        Mixer& mixer);

}  // namespace tidemill
