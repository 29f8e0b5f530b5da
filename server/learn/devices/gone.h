#pragma once

#include <algorithm>

#include "base/sample.h"

namespace tidemill {

// Whether `sample` says that its device is gone.
inline bool SaysGone(const Sample& sample) {
  return !sample.values.empty() &&
         std::ranges::all_of(sample.values, [](double value) { return value == kUnavailable; });
}

}  // namespace tidemill
