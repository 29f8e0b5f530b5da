#pragma once

// What the parts of the emulation use of each other.

#include <cuda_runtime.h>

#include <bit>
#include <functional>
#include <mutex>

namespace emulation {

// Ends the process with `rule` unless it `holds`.
void Require(bool holds, const char* rule);
// Every call holds this, so threads take turns at the card.
[[nodiscard]] std::unique_lock<std::recursive_mutex> LockCard();
// As a call does that synchronises the device: it breaks other threads' captures.
void WaitForWholeCard();
// Counts a call, and says whether it meets Card::calls_until_fault.
bool Faulted();
bool OnDevice(const void* pointer, size_t bytes);
// Adds `work` to the stream, or to the graph that the stream is capturing.
void Enqueue(cudaStream_t stream, std::function<void()> work);
// Calls `thread` once for each thread of the grid.
void RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

// To the nearest number with `bits` after its first.
inline float Rounded(float value, int bits) {
  const uint32_t last = 1U << (23 - bits);
  return isnan(value) ? value : std::bit_cast<float>((std::bit_cast<uint32_t>(value) + last / 2) & ~(last - 1));
}

}  // namespace emulation
