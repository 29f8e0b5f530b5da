#pragma once

#include <memory>

#include "learn/tasks/forecast/parts/forecast_part.h"

namespace tidemill {

// Forecasts from each device's seasonal memory, by the fleet's mixer. `mixer` must outlive it.
std::unique_ptr<ForecastPart> MakeSeasonPart(const LearnerOptions& options, Mixer& mixer);

}  // namespace tidemill
