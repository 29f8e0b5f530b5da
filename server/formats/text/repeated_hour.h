#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/sample.h"

namespace tidemill {

// When clocks go back, a local time names two instants. This chooses between them by its device's preceding times.
// It holds at most about 80 MB, and nothing before a change of the clocks is near.
class RepeatedHour {
 public:
  // Of a row that is yet to be sorted.
  struct Unsorted {
    std::string_view series;  // of the long form
    bool falling = false;     // the newest rows come first
  };

  // With `sorting`, the rows need only be in order within each series, and either way round.
  explicit RepeatedHour(bool sorting = false) : sorting_(sorting) {}

  // For each sample of the hours up to such a change. Its time is the earlier instant; the later is `repeat` after
  // that, or there is none if `repeat` is 0.
  void Resolve(Nanos repeat, Sample& sample, const Unsorted& row);

 private:
  struct Device {
    Nanos newest = kNoTime;
    Nanos spacing = 0;    // up to `newest`
    uint64_t stated = 0;  // a bit for each input that had a value at `newest`
  };

  // Whether the same reading was met lately, as when a broker delivers it again.
  bool MetBefore(const Sample& sample, uint64_t device);

  const bool sorting_;
  absl::flat_hash_map<uint64_t, Device> devices_;  // by the hash of the name
  std::vector<uint64_t> readings_;                 // fingerprints, each at the index of its last bits
};

}  // namespace tidemill
