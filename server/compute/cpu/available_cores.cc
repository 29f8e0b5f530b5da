#include "compute/cpu/available_cores.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>

#include "base/control_groups.h"

namespace tidemill::cpu {

int AvailableCores(const std::string& root) {
  cpu_set_t allowed[8];  // the kernel refuses a mask that is smaller than its own
  int64_t cores = sched_getaffinity(0, sizeof(allowed), allowed) == 0 ? CPU_COUNT_S(sizeof(allowed), allowed) : 1;
  for (const std::filesystem::path& folder : ControlGroupFolders(root, "cpu")) {
    // With no quota, version 2 says "max" and version 1 says -1.
    int64_t quota = 0, period = 0;
    std::ifstream(folder / "cpu.max") >> quota >> period;
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

}  // namespace tidemill::cpu
