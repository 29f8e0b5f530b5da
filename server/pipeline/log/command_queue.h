#pragma once

#include <atomic_queue/atomic_queue.h>

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "pipeline/command.h"

namespace tidemill {

// A bounded lock-free queue for many producers and one consumer. It is first in, first out across all producers, which
// a device's order needs, since gRPC moves a stream from thread to thread.
//
// The bound is on samples, and a command's room stays taken after Pop, until Release.
class CommandQueue {
 public:
  // The ring underneath can reorder when it is full. Room is taken before a push, and there are twice as many slots as
  // there is room, so it never is.
  explicit CommandQueue(size_t capacity) : capacity_(capacity), ring_(2 * capacity) {}

  // Succeeds whenever there is any room, so that a command larger than the queue is not refused for ever.
  bool TryPush(Command& command) {
    size_t used = used_.load();
    do {
      if (used >= capacity_) return false;
    } while (!used_.compare_exchange_weak(used, used + command.weight()));
    command.in_queue = true;
    ring_.push(&command);
    return true;
  }

  // Null if it is empty.
  Command* Pop() {
    Command* command = nullptr;
    return ring_.try_pop(command) ? command : nullptr;
  }

  void Release(size_t weight) { used_ -= weight; }
  size_t used() const { return used_.load(); }
  size_t room() const { return capacity_ - std::min(used(), capacity_); }

 private:
  const size_t capacity_;
  std::atomic<size_t> used_ = 0;
  atomic_queue::AtomicQueueB2<Command*> ring_;  // B would pass the pointer without ordering what it points to
};

}  // namespace tidemill
