#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>

#include "base/clock.h"
#include "learn/state/compatibility.h"
#include "store/file.h"
#include "store/journal_reserve.h"

namespace tidemill {

// A model's commands as bytes, by position. Thread-safe.
//
// It is a row of segments, each a LevelDB of its own, so that what a checkpoint has made needless goes by removing a
// folder, with no tombstones to write and compact.
class Journal {
 public:
  // Returns false to stop.
  using Visitor = std::function<bool(uint64_t position, std::string_view record, const Renamings& names)>;

  // Records up to `applied` are in the checkpoint that the model starts from; the others must fit `options`. With
  // `sync_each`, Append returns only once its records are on the disk.
  static absl::StatusOr<std::unique_ptr<Journal>> Open(const Path& folder, const LearnerOptions& options,
                                                       uint64_t applied, bool sync_each);
  static bool ReachesBackToTheStart(const Path& folder);
  ~Journal();

  // The highest position that has been used.
  uint64_t last() const;
  // Whether Append may succeed. It does not wait for the disk.
  bool sound() const { return sound_; }
  // The positions run on from `first`, which must be above all before it. On return the records outlast the process.
  // After an error none of the positions is used, and every Append fails until Rotate succeeds, which must also come
  // before the first.
  absl::Status Append(uint64_t first, std::span<const std::string_view> records);
  absl::Status Append(uint64_t position, std::string_view record) { return Append(position, {&record, 1}); }
  // Makes what has been appended outlast a power cut. It holds no Append up.
  absl::Status Sync();
  // Begins a new segment, unless the present one is empty and sound. Only one thread at a time gets to. It mends a
  // broken journal only once all rescued records are in a segment, and not within half a second of the failure.
  absl::Status Rotate();

  // Takes the room on the disk that Rescue needs, unless that has been done.
  absl::Status PrepareReserve();
  // For a record that Append failed on, and whose sender cannot be refused. DataLoss if it is in memory alone until
  // Rotate succeeds, and ResourceExhausted if it was not taken at all.
  absl::Status Rescue(uint64_t position, std::string_view record);

  // Removes the closed segments that hold nothing after `position`.
  void Trim(uint64_t position);

  // Visits the records from `first` to `last`, in order. Those that are damaged or gone are passed over; any
  // other failure to read is tried again for a minute.
  void Read(uint64_t first, uint64_t last, const Visitor& visit);

 private:
  struct Segment;

  Journal(Path folder, Compatibility compatibility, bool sync_each);

  absl::Status LoadReserve(const std::string& model, uint64_t applied);
  // It appears whole and synced, with `records` from the position `first`, or not at all. Requires `rotating_`.
  absl::StatusOr<std::unique_ptr<Segment>> MakeSegment(const Compatibility& compatibility, uint64_t first,
                                                       std::span<const std::string> records);
  // Moves the reserve's records to a segment. Requires `rotating_`.
  absl::Status EmptyReserve();
  // Requires `appending_`. Returns `why`, and does nothing if that is ok.
  absl::Status Break(const absl::Status& why);

  const Path folder_;
  const Compatibility compatibility_;
  const bool sync_each_;

  // In the order of locking.
  std::mutex rotating_;
  std::mutex segments_mutex_;
  mutable std::mutex appending_;

  uint64_t next_number_ = 1;
  std::deque<std::unique_ptr<Segment>> segments_;
  Segment* active_ = nullptr;  // the last of them, unless it is broken
  absl::Status broken_ = absl::UnavailableError("the journal is not open for writing");
  std::atomic<bool> sound_ = false;  // whether `broken_` is ok
  Nanos mend_after_ = kNoTime;       // a SteadyTime
  uint64_t last_ = 0;
  JournalReserve reserve_;  // which is empty unless the journal is broken
  Renamings reserve_names_;
};

}  // namespace tidemill
