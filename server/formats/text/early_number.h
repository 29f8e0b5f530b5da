#pragma once

#include <absl/strings/numbers.h>

#include <string>

#include "base/clock.h"

namespace tidemill {

// For where either a time or how long ago may be given. Whether `text`, which was read as `time`, is a bare number that
// falls between 1970 and 2001. One such as 3600, 2026 or 20260211 was hardly meant so.
inline bool IsEarlyNumber(const std::string& text, Nanos time) {
  double number = 0;
  return time != 0 && time < 1'000'000'000 * kSecond && absl::SimpleAtod(text, &number);
}

}  // namespace tidemill
