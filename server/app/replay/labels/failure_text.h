#pragma once

#include <absl/time/time.h>

#include <string>

#include "app/replay/labels/failure_scores.h"

namespace tidemill {

// Lines for a replay's summary.
std::string FailureLines(const FailureScores& scores);

// The same as HTML, with a table of the failures in which the missed ones come first.
std::string FailureSection(const FailureScores& scores, const absl::TimeZone& zone);

}  // namespace tidemill
