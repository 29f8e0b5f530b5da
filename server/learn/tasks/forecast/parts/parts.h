#pragma once

#include <memory>

#include "learn/shards/shards.h"
#include "learn/tasks/forecast/parts/forecast_part.h"

namespace tidemill {

// `shards` must outlive what it makes.
ByPart<std::unique_ptr<ForecastPart>> MakeForecastParts(const LearnerOptions& options, Shards& shards);

}  // namespace tidemill
