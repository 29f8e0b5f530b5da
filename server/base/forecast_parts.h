#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tidemill {

struct ForecastPartInfo {
  const char* name;   // in the API and in metrics
  const char* title;  // in a sentence
  uint32_t since;     // the first format version that stores it
};

// The forecasters that are blended. A new one goes at the end.
inline constexpr std::array<ForecastPartInfo, 3> kForecastParts = {{
    {"lstm", "LSTM", 1},
    {"ridge", "ridge", 1},
    {"seasons", "seasons", 2},
}};
inline constexpr size_t kParts = kForecastParts.size();
inline constexpr size_t kLstmPart = 0, kRidgePart = 1, kSeasonsPart = 2;

template <typename T>
using ByPart = std::array<T, kParts>;

// How many of them state of `version` has.
constexpr size_t StoredParts(uint32_t version) {
  size_t count = 0;
  for (const ForecastPartInfo& part : kForecastParts) count += part.since <= version ? 1 : 0;
  return count;
}

// The parts that forecast from recent samples, which are all but the seasons. They correct a base forecast: the
// seasons' where a device has them, and otherwise the last value.
inline constexpr size_t kRecentParts = kParts - 1;

}  // namespace tidemill
