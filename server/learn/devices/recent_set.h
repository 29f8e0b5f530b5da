#pragma once

#include <absl/container/flat_hash_set.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/archive.h"
#include "learn/devices/prefetch.h"

namespace tidemill {

// Remembers at least the last `capacity` fingerprints, and but for a Merge at most twice as many.
class RecentSet {
 public:
  explicit RecentSet(size_t capacity) : capacity_(capacity) {}

  // Of one that is full: two tables, each at most seven eighths used, with a byte beside each fingerprint.
  static size_t MostBytes(size_t capacity) {
    return 2 * (sizeof(uint64_t) + 1) * std::bit_ceil(capacity + capacity / 7 + 1);
  }

  bool Contains(uint64_t fingerprint) const { return newer_.contains(fingerprint) || older_.contains(fingerprint); }

  [[gnu::flatten]] void Prefetch(uint64_t fingerprint) const {
    newer_.prefetch(fingerprint);
    older_.prefetch(fingerprint);
    KeepPrefetches();
  }

  void Add(uint64_t fingerprint) {
    if (newer_.size() >= capacity_) {
      std::swap(newer_, older_);
      newer_.clear();
      newer_.reserve(capacity_);
    }
    newer_.insert(fingerprint);
  }

  // Remembers all that either does, for `capacity` more.
  void Merge(const RecentSet& other) {
    for (const auto* set : {&std::as_const(newer_), &other.newer_, &other.older_})
      older_.insert(set->begin(), set->end());
    newer_.clear();
  }

  void Transfer(Archive& archive) {
    std::vector<uint64_t> list;
    for (auto* set : {&newer_, &older_}) {
      list.clear();
      list.reserve(set->size());
      for (const uint64_t fingerprint : *set) list.push_back(fingerprint);
      archive(list);
      if (!archive.reading()) continue;
      set->reserve(list.size());
      set->insert(list.begin(), list.end());
    }
  }

 private:
  // Fingerprints are hashes already.
  struct Identity {
    size_t operator()(uint64_t fingerprint) const { return fingerprint; }
  };

  size_t capacity_;
  absl::flat_hash_set<uint64_t, Identity> newer_, older_;
};

}  // namespace tidemill
