#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/time/time.h>

#include <span>
#include <string>
#include <vector>

#include "base/result.h"
#include "learn/devices/rows/row_cell.h"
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
  Nanos start = kNoTime, end = kNoTime;
  bool open = false;
  std::vector<RowCell> cells;  // by input
  Sample rest;                 // its device, categories and label, and the id, time and arrival of its last reading
};

enum class RowKind {
  kRead,   // it had a reading
  kQuiet,  // it had none, but a value was held through it
  kEmpty,
};

// Gathers a device's readings into rows.
class Resampler {
 public:
  // Takes a row as a sample. Only one that had a reading has an id.
  using Step = absl::FunctionRef<absl::Status(const Sample& row, RowKind kind)>;

  explicit Resampler(const LearnerOptions& options);

  bool in_use() const { return grid_.in_use(); }
  OpenRow NewRow() const;
  // The start of the row that `reading`, which must have a time or an arrival, belongs to.
  Nanos RowOf(const Sample& reading, const OpenRow& row) const;
  // Adds `reading`, whose result has been begun, to the row at `start`. If that is another, the open one is closed
  // first, and those between are stepped through.
  absl::Status Join(const Sample& reading, const Result& result, Nanos start, OpenRow& row, Step step);
  // A change that comes too late for its own row still holds from the next, since it will not be sent again. True if
  // Due has changed.
  bool HoldLate(const Sample& reading, const Result& result, OpenRow& row) const;
  absl::Status Close(OpenRow& row, Step step);

  // Whether the clock has a row to close: the open one, or else a quiet one after it.
  bool HasNext(const OpenRow& row) const { return row.open || HoldsOn(row); }
  absl::Status CloseNext(OpenRow& row, Step step);
  // When to do that by the service's clock, or kNever. It is counted from the arrival of the last reading, so the
  // device's clock may be wrong, and the readings old.
  Nanos Due(const OpenRow& row) const;
  // What was `due` is found at `now`. Returns a later time if it should wait, and otherwise `due`.
  Nanos Postponed(const OpenRow& row, Nanos due, Nanos now) const;

  // About how many quiet rows there can be between `readings`.
  double MostQuietRows(std::span<const Sample> readings) const;

  void Transfer(Archive& archive, const Renamings& names, OpenRow& row) const;

 private:
  Nanos TimeOf(const Sample& reading, const OpenRow& row) const;
  // Whether the device is taken to be gone in the row at `start`.
  bool Lapsed(const OpenRow& row, Nanos start) const;
  // Whether a value is held into the row after `row`, which is closed.
  bool HoldsOn(const OpenRow& row) const;
  // Closes `row`, and makes it the one at `start`.
  absl::Status MoveTo(Nanos start, OpenRow& row, Step step);
  absl::Status StepQuiet(OpenRow& row, Step step);
  void Gather(OpenRow& row);
  void Hold(const Sample& reading, const Result& result, Nanos time, Nanos start, OpenRow& row) const;

  const Schema schema_;
  RowGrid grid_;
  Nanos length_, grace_, hold_for_;
  std::vector<Gathering> gatherings_;  // by input
  std::vector<size_t> held_;           // which inputs are
  Sample made_;
};

}  // namespace tidemill
