#pragma once

// An emulated GPU, which runs the CUDA back end's own sources on the CPU. Threads take turns at it.
//
// It takes the least convenient order that CUDA allows. Work waits in its stream until the host waits for it, and then
// the newest that is ready goes first. A warp runs as far as it can before the next one starts. New memory, shared
// memory too, holds NaNs. A call that CUDA forbids ends the process with a message.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>

namespace emulation {

// What tests may set, and what they may count.
struct Card {
  int devices = 2;
  size_t shared_bytes = 227 * 1024;  // for one block, as on Hopper
  size_t largest_allocation = size_t{1} << 30;
  // Counts down at each call. At 0 that call and all later ones fail, as after a kernel has crashed. Negative for
  // never.
  int64_t calls_until_fault = -1;
  std::string missing_library;
  bool has_persistent_lstm = true;
  enum class Products { kRight, kUnsupported, kWithoutBias } products = Products::kRight;  // cuBLASLt's
  // A thread calls these while others may use the card.
  std::function<void()> within_capture, before_copy_out;

  int64_t calls = 0;
  int64_t allocations = 0, live_allocations = 0;
  int64_t copies_in = 0, copies_out = 0, bytes_in = 0, bytes_out = 0;
  int64_t waits = 0;  // of the host for a stream
  int64_t live_graphs = 0;
  int64_t graph_launches = 0, kernel_launches = 0;  // by the host
  int64_t kernels_run = 0;                          // those within graphs too
  int64_t blocks_run = 0;
  int64_t library_products = 0;     // that cuBLASLt has run
  std::set<std::string> libraries;  // asked for
};

extern Card card;

}  // namespace emulation
