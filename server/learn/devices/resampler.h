#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/time/time.h>

#include <string>
#include <vector>

#include "base/result.h"
#include "learn/options.h"
#include "learn/state/compatibility.h"

namespace tidemill {

// Divides time into rows, by a zone's clock. Rows of up to an hour all have the same length; a longer one takes up the
// hour that the clocks gain or lose.
class RowGrid {
 public:
  static bool Fits(Nanos length);
  explicit RowGrid(const LearnerOptions& options);

  bool in_use() const { return length_ > 0; }
  Nanos StartOf(Nanos time) const;
  // The start of the next row.
  Nanos After(Nanos start) const;

 private:
  // On the zone's clock.
  Nanos LocalStartOf(Nanos time) const;
  Nanos FromLocal(Nanos local) const;

  Nanos length_;
  absl::TimeZone zone_;
};

// A device's newest row.
struct OpenRow {
  struct Cell {
    double total = 0, last = kMissing;
    Nanos last_time = kNoTime;
    uint32_t count = 0;
    // For a delta.
    double previous = kMissing;
    Nanos previous_row = kNoTime;

    void Transfer(Archive& archive) { archive(total, last, last_time, count, previous, previous_row); }
  };

  Nanos start = kNoTime, end = kNoTime;
  bool open = false;
  std::vector<Cell> cells;  // by input
  Sample rest;              // its device, the id and arrival of its last reading, its categories and its label
};

// Gathers a device's readings into rows.
class Resampler {
 public:
  // Takes a row as a sample. `empty` is for a period with no reading.
  using Step = absl::FunctionRef<absl::Status(const Sample& row, bool empty)>;

  explicit Resampler(const LearnerOptions& options);

  bool in_use() const { return grid_.in_use(); }
  OpenRow NewRow() const;
  // The start of the row that `reading`, which must have a time or an arrival, belongs to.
  Nanos RowOf(const Sample& reading, const OpenRow& row) const;
  // Adds `reading`, whose result has been begun, to the row at `start`. If that is another, the open one is closed
  // first.
  absl::Status Join(const Sample& reading, const Result& result, Nanos start, OpenRow& row, Step step);
  absl::Status Close(OpenRow& row, Step step);
  // When to close the row that `reading` has just joined, by the service's clock. That is counted from its arrival, so
  // the device's clock may be wrong, and the readings old.
  Nanos Due(const Sample& reading, const OpenRow& row) const;

  void Transfer(Archive& archive, const Renamings& names, OpenRow& row) const;

 private:
  double Gathered(size_t input, OpenRow& row) const;

  const Schema schema_;
  RowGrid grid_;
  Nanos length_, grace_;
  std::vector<Aggregate> aggregates_;  // by input
  Sample made_;
};

}  // namespace tidemill
