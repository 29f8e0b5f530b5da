#pragma once

#include "base/clock.h"

namespace tidemill {

// [incidents], which bounds the store of each model.
struct IncidentOptions {
  Nanos keep = 90 * kDay;  // after an incident is resolved
  int max_stored = 50'000;
};

}  // namespace tidemill
