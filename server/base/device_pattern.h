#pragma once

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>
#include <fnmatch.h>

#include <algorithm>
#include <string>

#include "base/limits.h"

namespace tidemill {

// Whether a pattern, which is as in a shell, takes in the name.
inline bool NameMatches(const std::string& pattern, const std::string& name) {
  if (name.find('\0') == std::string::npos) return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  std::string whole = name;
  std::ranges::replace(whole, '\0', '\1');  // or the name would end there, and pass for another device's
  return fnmatch(pattern.c_str(), whole.c_str(), 0) == 0;
}

inline absl::Status CheckDevicePattern(const std::string& pattern) {
  // Each character of a name may be escaped.
  if (!pattern.empty() && pattern.size() <= 2 * kMaxNameBytes && pattern.find('\0') == std::string::npos) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("a pattern of devices must have 1 to ", 2 * kMaxNameBytes, " bytes and no NUL; * means all"));
}

}  // namespace tidemill
