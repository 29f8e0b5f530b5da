#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "learn/state/compatibility.h"
#include "store/file.h"

namespace tidemill {

// The records that could not be refused while a journal was broken, until it has a segment for them. They are held in
// memory, and in a file that was opened and given its room beforehand, so that neither a full disk nor a folder that
// cannot be changed keeps them out. For one thread at a time.
class JournalReserve {
 public:
  // Of the disk, kept free. The file grows past this if it can.
  static constexpr uint64_t kRoomBytes = uint64_t{4} << 20;
  // Of the records in memory.
  static constexpr uint64_t kMostBytes = uint64_t{64} << 20;

  explicit JournalReserve(const Path& folder) : path_(folder / "reserve") {}

  // Takes up what an earlier process left, as far as it is whole.
  absl::Status Load();
  // Opens the file and takes its room, unless that has been done.
  absl::Status Prepare();

  // Whether Add may be given this record, which was made for a model of `now`.
  bool Fits(uint64_t position, std::string_view record, const Compatibility& now) const;
  // It holds the record whatever happens. On an error the file lacks it, or is not known to have it.
  absl::Status Add(uint64_t position, std::string_view record, const Compatibility& now);
  // Forgets the records, which are now stored elsewhere. Until it succeeds, a restart may find them again.
  absl::Status Clear();

  const Path& path() const { return path_; }
  // Their positions follow on from first().
  const std::vector<std::string>& records() const { return records_; }
  uint64_t first() const { return first_; }
  uint64_t last() const { return first_ + records_.size() - 1; }
  // What they were made for.
  const Compatibility& compatibility() const { return compatibility_; }

 private:
  std::string Heading() const;
  absl::Status WriteFrame(std::string_view frame);
  absl::Status WriteMissing();

  const Path path_;
  std::optional<File> file_;
  bool has_room_ = false;
  bool used_ = false;  // the file may hold records

  Compatibility compatibility_;
  uint64_t first_ = 1, bytes_ = 0;
  std::vector<std::string> records_;
  // What the file has: so many frames, of which the first is the heading.
  uint64_t frames_ = 0, offset_ = 0, checksum_ = 0;
};

}  // namespace tidemill
