// What a model can count on however full its memory is. Anything more comes out of MemoryShare::spare_bytes.
#pragma once

#include <algorithm>
#include <cstddef>

#include "learn/options.h"
#include "learn/seasons/profiles.h"

namespace tidemill {

// Of a device's day. Without `resample`, the horizon is the only hint of how often devices report.
inline int AssuredSlots(const LearnerOptions& options) {
  const Nanos rows = options.resample > 0 ? kDay / options.resample : 0;
  const bool row_to_a_slot = rows > 0 && rows <= seasons::kMostSlots;
  return static_cast<int>(std::clamp<Nanos>(row_to_a_slot ? rows : options.schema.horizon, 24, seasons::kMostSlots));
}

// Values known ahead, in each column. Their trees are partly empty, so each takes more than its time and its number.
inline size_t AssuredKnownForDevice(const LearnerOptions& options) { return size_t{2} * options.schema.horizon + 48; }
inline constexpr size_t kAssuredKnownForFleet = 16384, kKnownValueBytes = 28;

// That the mixer keeps to rehearse.
inline constexpr size_t kAssuredLessons = 4096;

}  // namespace tidemill
