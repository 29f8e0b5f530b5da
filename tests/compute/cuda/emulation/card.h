#pragma once

// An emulated GPU, which runs the CUDA back end's own sources on the CPU. One thread at a time may use it.
//
// It takes the least convenient order that CUDA allows. Work waits in its stream until the host waits for it, and then
// the newest that is ready goes first. A warp runs as far as it can before the next one starts. New memory, shared
// memory too, holds NaNs. A call that CUDA forbids ends the process with a message.

#include <cstddef>
#include <cstdint>

namespace emulation {

// What tests may set, and what they may count.
struct Card {
  int devices = 2;
  size_t shared_bytes = 227 * 1024;  // for one block, as on Hopper
  size_t largest_allocation = size_t{1} << 30;
  // Counts down at each call. At 0 that call and all later ones fail, as after a kernel has crashed. Negative for
  // never.
  int64_t calls_until_fault = -1;

  int64_t calls = 0;
  int64_t allocations = 0, live_allocations = 0;
  int64_t copies_in = 0, copies_out = 0, bytes_out = 0;
  int64_t graph_launches = 0, kernel_launches = 0;  // by the host
  int64_t kernels_run = 0;                          // those within graphs too
};

extern Card card;

}  // namespace emulation
