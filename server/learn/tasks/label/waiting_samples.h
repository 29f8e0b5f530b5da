#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <vector>

#include "base/clock.h"
#include "learn/training/window_pool.h"

namespace tidemill {

// The last `capacity` samples that came without a label, in order of arrival. Each has a number, counted from 1, and is
// found by its id or along its device's list, until it is removed or its place is needed.
class WaitingSamples {
 public:
  static constexpr uint64_t kNone = 0;

  // One device's, from old to new.
  struct List {
    uint64_t oldest = kNone, newest = kNone;
  };
  struct Entry {
    uint64_t key = 0;  // from its device and id
    Nanos time = kNoTime, arrival = kNoTime;
    Window* window = nullptr;
    int step = 0;
    uint64_t device = 0;   // its serial
    List* list = nullptr;  // null once removed
    uint64_t older = kNone, newer = kNone;
  };

  explicit WaitingSamples(size_t capacity) : capacity_(capacity) {}

  // The sample that must be removed before the next Add, or kNone.
  uint64_t InTheWay() const;
  // `entry.list` must stay where it is while it has entries.
  uint64_t Add(const Entry& entry);
  void Remove(uint64_t number);
  // Uses up numbers, as samples do that have come and been removed. It requires that an older one still waits.
  void Skip(uint64_t count);

  uint64_t Find(uint64_t key) const;
  uint64_t oldest() const { return size_ > 0 ? oldest_ : kNone; }
  uint64_t next() const { return next_; }
  size_t capacity() const { return capacity_; }
  size_t size() const { return size_; }
  // Below the capacity, and the sample's own while it waits.
  size_t PlaceOf(uint64_t number) const { return (number - 1) % capacity_; }
  const Entry& operator[](uint64_t number) const { return entries_[PlaceOf(number)]; }

 private:
  Entry& At(uint64_t number) { return entries_[PlaceOf(number)]; }

  size_t capacity_;
  size_t size_ = 0;
  uint64_t oldest_ = 1, next_ = 1;
  std::vector<Entry> entries_;
  absl::flat_hash_map<uint64_t, uint64_t> by_key_;
};

}  // namespace tidemill
