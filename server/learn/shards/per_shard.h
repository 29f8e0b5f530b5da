#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace tidemill {

// Where the work on one entry of a batch takes place.
struct Seat {
  size_t shard = 0;
  uint32_t entry = 0;
};

// One T for each shard, no two of which share a cache line.
template <typename T>
class PerShard {
 public:
  explicit PerShard(size_t shards) : items_(shards) {}

  T& operator[](size_t shard) { return items_[shard].item; }

 private:
  struct alignas(128) Padded {
    T item;
  };

  std::vector<Padded> items_;
};

// What shards hand in for the fleet to learn. It comes out in the order of the batch's entries, however those were
// shared out.
template <typename T>
class Inbox {
 public:
  explicit Inbox(size_t shards) : posted_(shards) {}

  // Each shard must post in the order of its own entries.
  void Post(Seat seat, T item) { posted_[seat.shard].push_back({seat.entry, std::move(item)}); }

  // Gives `take` all that the first so many shards have posted, and is then empty.
  void Empty(size_t shards, auto take) {
    if (InOrder(shards)) {
      for (size_t shard = 0; shard < shards; ++shard) {
        for (Posted& each : posted_[shard]) take(each.item);
      }
    } else {
      order_.clear();
      for (size_t shard = 0; shard < shards; ++shard) {
        for (Posted& each : posted_[shard]) order_.emplace_back(each.entry, &each.item);
      }
      std::ranges::sort(order_);  // those of one entry lie in order in one list
      for (const auto& [entry, item] : order_) take(*item);
    }
    for (size_t shard = 0; shard < shards; ++shard) posted_[shard].clear();
  }

 private:
  struct Posted {
    uint32_t entry;
    T item;
  };

  // As they are unless a device comes twice in the batch.
  bool InOrder(size_t shards) {
    uint32_t reached = 0;
    for (size_t shard = 0; shard < shards; ++shard) {
      if (posted_[shard].empty()) continue;
      if (posted_[shard].front().entry < reached) return false;
      reached = posted_[shard].back().entry;
    }
    return true;
  }

  PerShard<std::vector<Posted>> posted_;
  std::vector<std::pair<uint32_t, T*>> order_;
};

}  // namespace tidemill
