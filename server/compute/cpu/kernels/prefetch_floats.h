#pragma once

#include <cstddef>

#include "compute/cpu/kernels/aligned_floats.h"

namespace tidemill::cpu {

// Starts to bring them into the second-level cache.
inline void PrefetchFloats(const float* first, size_t count) {
  for (size_t at = 0; at < count; at += kLineFloats) __builtin_prefetch(first + at, 0, 2);
  asm volatile("");  // otherwise GCC finds that a function which only prefetches has no effect, and drops calls to it
}

}  // namespace tidemill::cpu
