#pragma once

#include <cstddef>
#include <span>

namespace tidemill {

// Starts to bring `items` into the cache. A large fleet's state is mostly not there, and waiting for it is much of a
// sample's cost.
template <typename T>
void Prefetch(std::span<const T> items) {
  constexpr size_t kLine = 64;
  const std::span<const std::byte> bytes = std::as_bytes(items);
  for (size_t at = 0; at < bytes.size(); at += kLine) __builtin_prefetch(&bytes[at], 1, 2);
}

}  // namespace tidemill
