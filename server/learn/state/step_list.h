#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "learn/state/compatibility.h"

namespace tidemill {

// Transfers a list that has an entry for each step ahead, or band of steps, and was perhaps stored under another
// horizon. The list is [targets, rows, length, width].
struct StepList {
  size_t stored_length, length;
  size_t rows = 1, width = 1;
  bool repeat_last = true;  // in the entries that are new; otherwise they keep what they hold

  static StepList OfSteps(const Renamings& names) { return {names.stored_horizon, names.horizon}; }
  template <typename Bands>
  static StepList OfBands(const Renamings& names) {
    return {Bands::Count(names.stored_horizon), Bands::Count(names.horizon)};
  }
  StepList InRows(size_t count) const { return {stored_length, length, count, width, repeat_last}; }
  StepList Wide(size_t count) const { return {stored_length, length, rows, count, repeat_last}; }
  StepList LeavingNewEntries() const { return {stored_length, length, rows, width, false}; }

  template <typename Values>
  void Transfer(Archive& archive, const Renaming& targets, Values&& values) const {
    const std::span all(values);
    if (stored_length == length) return targets.Transfer(archive, all, rows * length * width);
    const size_t lists = all.size() / (length * width);
    std::vector<std::ranges::range_value_t<Values>> stored(lists * stored_length * width);
    // So that a target that is new keeps what it holds.
    Copy(all, length, std::span(stored), stored_length, stored_length);
    targets.Transfer(archive, stored, rows * stored_length * width);
    Copy(std::span(stored), stored_length, all, length, repeat_last ? length : std::min(length, stored_length));
  }

 private:
  // The first `count` entries of each list of `to`.
  void Copy(auto from, size_t from_length, auto to, size_t to_length, size_t count) const {
    for (size_t list = 0; list < to.size() / (to_length * width); ++list) {
      for (size_t entry = 0; entry < count; ++entry) {
        std::copy_n(&from[(list * from_length + std::min(entry, from_length - 1)) * width], width,
                    &to[(list * to_length + entry) * width]);
      }
    }
  }
};

}  // namespace tidemill
