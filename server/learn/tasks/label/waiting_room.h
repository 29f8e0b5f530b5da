#pragma once

#include <algorithm>
#include <string>

#include "learn/options.h"

namespace tidemill {

// For how long the options promise that a sample can be labelled or corrected. 0 if they name no time.
inline Nanos KeptForLabels(const LearnerOptions& options) {
  return Later(options.label_within, std::max(options.label_wait, options.correct_within));
}

// Says that a sample of the time `since` had to go at `now`, and how much room is needed. Either may be kNoTime.
std::string OverflowWarning(const LearnerOptions& options, Nanos since, Nanos now);

}  // namespace tidemill
