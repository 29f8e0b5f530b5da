#pragma once

#include <cstdint>

#include "learn/options.h"

namespace tidemill {

// The memory that a learner on the CPU can grow to, in bytes, told from its options alone. Whoever adds state to a
// learner adds it here; tests/learn/memory holds it against what is really allocated.
struct LearnerFootprint {
  // `options` must have passed Check.
  static LearnerFootprint Of(const LearnerOptions& given);

  uint64_t fixed = 0;  // with the copy that a checkpoint makes of what the fleet shares
  // For each. None includes what comes out of MemoryShare::spare_bytes.
  uint64_t device = 0, rehearsed_window = 0, waiting_sample = 0;
  bool uses_spare = false;
};

}  // namespace tidemill
