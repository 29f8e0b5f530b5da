// What every decoder checks of a sequence before it is queued, since the queue counts samples and not their bytes.
#pragma once

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

#include <cstddef>

#include "base/limits.h"
#include "base/sample.h"

namespace tidemill {

// Padding is left out only once a sample has been queued.
inline constexpr char kPaddingCounts[] = "; any padding counts";

inline absl::Status CheckSteps(size_t steps, size_t max_steps) {
  if (steps <= max_steps) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the sequence has ", steps, " steps, and max_steps is ", max_steps, kPaddingCounts));
}

inline absl::Status CheckTextBytes(size_t bytes, size_t max_steps) {
  if (bytes <= max_steps * kMaxTextBytesPerStep) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the text has ", bytes, " bytes, and max_steps allows ", max_steps * kMaxTextBytesPerStep));
}

// Frees the sequence of a sample that has a `problem`.
inline void ShedSequence(Sample& sample) {
  std::vector<double>().swap(sample.values);
  std::vector<int32_t>().swap(sample.tokens);
  std::string().swap(sample.text);
}

}  // namespace tidemill
