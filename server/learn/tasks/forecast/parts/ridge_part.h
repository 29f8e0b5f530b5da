#pragma once

#include <memory>

#include "learn/tasks/forecast/parts/forecast_part.h"
#include "learn/training/training_schedule.h"

namespace tidemill {

// A Ridge for each target, which the fleet shares. Without `blend` it forecasts no change.
std::unique_ptr<ForecastPart> MakeRidgePart(const LearnerOptions& options, const TrainingSchedule& schedule);

}  // namespace tidemill
