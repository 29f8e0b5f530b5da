#pragma once

#include <sched.h>

namespace tidemill::cpu {

// The cores that this process may run on.
inline int AvailableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace tidemill::cpu
