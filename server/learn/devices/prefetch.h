// A large fleet's state is mostly not in the cache, and waiting for it would be much of a sample's cost.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>

namespace tidemill {

// State that is reached through pointers is fetched in stages, each of which reads only what an earlier one fetched.
inline constexpr int kPrefetchStages = 3;

// GCC takes a function that only prefetches to do nothing, and drops the calls to it, unless it has this.
inline void KeepPrefetches() { asm volatile(""); }

inline void PrefetchBytes(const void* first, size_t size) {
  constexpr uintptr_t kLine = 64;
  const auto* const bytes = static_cast<const char*>(first);
  const size_t span = size + reinterpret_cast<uintptr_t>(first) % kLine;
  for (size_t at = 0; at < span; at += kLine) __builtin_prefetch(bytes + at, 1, 3);
  KeepPrefetches();
}

template <typename T>
void PrefetchOne(const T* item) {
  PrefetchBytes(item, sizeof(T));
}

template <std::ranges::contiguous_range Items>
void Prefetch(const Items& items) {
  PrefetchBytes(std::data(items), std::size(items) * sizeof(*std::data(items)));
}

}  // namespace tidemill
