#pragma once

#include <cstdint>

namespace tidemill {

// How many more bytes the process may take and still leave a quarter free, by the tightest of the machine's memory, its
// control group's limit and its own limit on address space. It reads a few small files.
uint64_t SpareMemory();

}  // namespace tidemill
