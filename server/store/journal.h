#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>

#include "learn/state/compatibility.h"
#include "store/file.h"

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
  // `sync_each`, Append returns only once its record is on the disk.
  static absl::StatusOr<std::unique_ptr<Journal>> Open(const Path& folder, const LearnerOptions& options,
                                                       uint64_t applied, bool sync_each);
  static bool ReachesBackToTheStart(const Path& folder);
  ~Journal();

  // The highest position that has been used.
  uint64_t last() const;
  // `position` must be above all before it. On return the record outlasts the process. After an error, so is every
  // Append until Rotate succeeds, which must also come before the first.
  absl::Status Append(uint64_t position, std::string_view record);
  // Makes what has been appended outlast a power cut. It holds no Append up.
  absl::Status Sync();
  // Begins a new segment, unless the present one is empty and sound. Only one thread at a time gets to.
  absl::Status Rotate();
  // Removes the closed segments that hold nothing after `position`.
  void Trim(uint64_t position);

  // Visits the records from `first` to `last`, in order. Those that are damaged or gone are passed over; any
  // other failure to read is tried again for a minute.
  void Read(uint64_t first, uint64_t last, const Visitor& visit);

 private:
  struct Segment;

  Journal(Path folder, Compatibility compatibility, bool sync_each);

  const Path folder_;
  const Compatibility compatibility_;
  const bool sync_each_;

  // In the order of locking.
  std::mutex rotating_;
  std::mutex segments_mutex_;
  mutable std::mutex appending_;

  uint64_t next_number_ = 1;
  std::deque<std::unique_ptr<Segment>> segments_;
  Segment* active_ = nullptr;  // the last of them
  absl::Status broken_ = absl::UnavailableError("the journal is not open for writing");
  uint64_t last_ = 0;
};

}  // namespace tidemill
