#pragma once

#include <string>

#include "app/replay/report/forecast_recorder.h"

namespace tidemill {

// A paragraph that says how to read these figures.
std::string ForecastLegend(const ReportPlan& plan);

// One target's whole forecast with its interval, what then happened, and the same time yesterday. The caption begins
// with `name`, and a note gives the errors.
std::string ForecastFigure(const ReportPlan& plan, const RecordedForecast& forecast, size_t target,
                           const std::string& name);

// The target whose forecast did worst against the better of the last value and the same time yesterday.
size_t WorstTarget(const ReportPlan& plan, const RecordedForecast& forecast);

}  // namespace tidemill
