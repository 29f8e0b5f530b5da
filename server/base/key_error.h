// Errors that say which configuration keys are at fault, so that whoever read the file can name the line.
#pragma once

#include <absl/status/status.h>
#include <absl/strings/cord.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <initializer_list>
#include <string>
#include <vector>

namespace tidemill {

inline constexpr char kKeysPayload[] = "tidemill/configuration-keys";

// The keys at fault, the likeliest first. Each is a path from the table that was checked, such as "training.window".
inline std::vector<std::string> BlamedKeys(const absl::Status& status) {
  const auto payload = status.GetPayload(kKeysPayload);
  if (!payload) return {};
  return absl::StrSplit(std::string(*payload), '\n');
}

// `status` with `keys` as the ones at fault, unless it is OK or already names some.
inline absl::Status Blame(std::initializer_list<absl::string_view> keys, absl::Status status) {
  if (!status.ok() && !status.GetPayload(kKeysPayload)) {
    // Through a view, since Clang and GCC give Cord's constructor from a string different symbols.
    status.SetPayload(kKeysPayload, absl::Cord(absl::string_view(absl::StrJoin(keys, "\n"))));
  }
  return status;
}

}  // namespace tidemill
