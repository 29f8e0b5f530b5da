// Rows that wait on disk for a database. docs/internals/storage-format.md has the layout.
#pragma once

#include <absl/status/statusor.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "store/file.h"

namespace tidemill {

// A queue of frames, each of which stands for some rows. A frame outlasts the process once Append has returned, and a
// power cut about a second later. Any thread may append, and one reads and settles.
class RowBacklog {
 public:
  // Whether the disk can spare that many bytes.
  using HasRoom = std::function<bool(uint64_t)>;

  struct Place {
    uint64_t row = 0;     // how many rows have ever come before it
    uint64_t offset = 0;  // in the file that has that row
  };
  struct Frame {
    uint64_t rows = 0;
    std::string bytes;
  };
  struct Batch {
    std::vector<Frame> frames;
    uint64_t rows = 0;
    uint64_t damaged = 0;  // further rows before `end`, which could not be read
    Place end;
  };
  // What became of a batch's rows.
  struct Fate {
    uint64_t written = 0, refused = 0, lost = 0;
    void Transfer(auto& archive) { archive(written, refused, lost); }
  };
  struct Standing {
    Fate total;  // over the folder's life
    uint64_t rows = 0, bytes = 0;
    Nanos oldest = kNoTime;  // while rows wait: when the first of the last batch was appended
  };

  static absl::StatusOr<std::unique_ptr<RowBacklog>> Open(const Path& folder, uint64_t most_bytes, HasRoom has_room);
  ~RowBacklog();

  void SetLimit(uint64_t most_bytes);
  // It waits for no sync. On an error, which is ResourceExhausted for a full backlog, the rows count as lost.
  absl::Status Append(uint64_t rows, std::string_view frame);
  // The oldest frames, up to the one that reaches either number. They stay until they are settled.
  Batch Read(uint64_t rows, size_t bytes);
  // Lets go of the batch that was read last.
  void Settle(const Batch& batch, const Fate& fate);

  Standing standing() const;

 private:
  struct Segment {
    uint64_t first = 0, end = 0;  // rows, as in Place
    uint64_t size = 0;
  };

  RowBacklog(Path folder, File mark, uint64_t most_bytes, HasRoom has_room);
  absl::Status Load();
  Path PathOf(const Segment& segment) const;
  uint64_t waiting_bytes() const { return bytes_ - next_.offset; }
  absl::Status Write(uint64_t rows, std::string_view frame);
  absl::Status BeginSegment(uint64_t segment_bytes);
  void WriteMark();
  void KeepSyncing();

  const Path folder_;
  const File mark_;
  const HasRoom has_room_;

  mutable std::mutex mutex_;
  uint64_t most_bytes_;
  std::deque<Segment> segments_;  // `next_` is in the first
  uint64_t bytes_ = 0;            // of them all
  Place next_;
  uint64_t end_ = 0;  // a row
  Fate total_;
  Nanos oldest_ = kNoTime;
  std::shared_ptr<const File> writing_;  // the last segment, if this process began it
  std::vector<std::shared_ptr<const File>> unsynced_;
  std::string buffer_;
  bool closing_ = false;
  std::condition_variable closed_;
  std::thread syncer_;
};

}  // namespace tidemill
