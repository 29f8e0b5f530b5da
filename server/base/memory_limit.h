#pragma once

#include <cstdint>
#include <string>

namespace tidemill {

// What the system lets this process have, in bytes.
struct MemoryLimits {
  uint64_t machine = UINT64_MAX;
  uint64_t control_group = UINT64_MAX;  // the tightest of its own and those above it
};

// `root` stands in for "/".
MemoryLimits ReadMemoryLimits(const std::string& root = "/");
// Of this process, with the files that it has mapped.
uint64_t ResidentBytes();
// Such as "36.0 KB" or "1.5 GB".
std::string SizeText(uint64_t bytes);

}  // namespace tidemill
