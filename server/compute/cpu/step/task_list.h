#pragma once

#include <atomic>
#include <optional>

#include "base/clock.h"

namespace tidemill::cpu {

// The tasks of one thread, numbered from 0, of which a neighbour that has finished its own may take what is left. Cores
// are seldom equally fast: one may share its circuits with another program, or be of a slower kind.
class alignas(128) TaskList {
 public:
  // Says that Open will follow.
  void Announce() { left_.store(kAnnounced, std::memory_order_relaxed); }
  // What was written before this is seen by whoever takes a task. All must have been taken before the next call.
  void Open(int tasks) { left_.store(tasks, std::memory_order_release); }

  // The highest that is left.
  std::optional<int> Take() {
    for (int left = left_.load(std::memory_order_relaxed); left > 0;) {
      if (left_.compare_exchange_weak(left, left - 1, std::memory_order_acquire)) return left - 1;
    }
    return std::nullopt;
  }

  // Waits for announced tasks, but not for long, since their owner may have lost its core.
  void AwaitOpening() const {
    constexpr Nanos kPatience = 40'000;
    const auto announced = [this] { return left_.load(std::memory_order_relaxed) == kAnnounced; };
    if (!announced()) return;
    for (const Nanos until = SteadyTime() + kPatience; announced() && SteadyTime() < until;) {
    }
  }

 private:
  static constexpr int kAnnounced = -1;

  std::atomic<int> left_ = 0;
};

}  // namespace tidemill::cpu
