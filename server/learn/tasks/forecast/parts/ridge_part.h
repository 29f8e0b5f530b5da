#pragma once

#include <memory>

#include "learn/shards/shards.h"
#include "learn/tasks/forecast/parts/forecast_part.h"

namespace tidemill {

// `shards` must outlive what it makes.
std::unique_ptr<ForecastPart> MakeRidgePart(const LearnerOptions& options, Shards& shards);

}  // namespace tidemill
