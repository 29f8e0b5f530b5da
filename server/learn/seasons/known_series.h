#pragma once

#include <absl/container/btree_map.h>

#include <span>
#include <vector>

#include "base/sample.h"
#include "learn/state/compatibility.h"

namespace tidemill {

// The values known ahead for one device, for a fleet, or for a what-if. Each holds until the next of its column. The
// last holds for as long as the one before it did, or for a day if it is the only one.
class KnownSeries {
 public:
  explicit KnownSeries(size_t columns) : columns_(columns) {}

  // A column that has `most` values lets its earliest go if that no longer holds at `now`. If it still does, this
  // returns false and changes nothing.
  bool Set(const KnownValues& known, size_t most, Nanos now);
  // Lets go of those that no longer hold at `time`, or bear on one that does.
  void DropBefore(Nanos time);
  // `values` is [times, columns]. Sets those that are missing, where it can. `times` must not fall.
  void Fill(std::span<const Nanos> times, std::span<double> values) const;

  size_t size() const;
  void Transfer(Archive& archive, const Renaming& columns) { columns.Transfer(archive, columns_); }

 private:
  struct Column {
    absl::btree_map<Nanos, double> values;

    void Transfer(Archive& archive);
  };

  std::vector<Column> columns_;
};

}  // namespace tidemill
