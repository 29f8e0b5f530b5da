#include "store/row_backlog.h"

#include <fcntl.h>
#include <pthread.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <utility>

#include "base/archive.h"
#include "base/log.h"
#include "base/status.h"

namespace tidemill {
namespace {

constexpr char kRowsPrefix[] = "rows-";
constexpr uint64_t kLargestRowSegment = uint64_t{16} << 20;

// It has a check of its own, so that damage to a frame's bytes costs that frame alone.
struct RowHead {
  static constexpr size_t kBytes = 32;

  // `row` is the frame's first, so that a head is right only in its own place.
  static std::optional<RowHead> ReadAt(const File& file, uint64_t offset, uint64_t row) {
    std::array<char, kBytes> bytes{};
    if (!file.ReadAt(offset, bytes).ok()) return std::nullopt;
    RowHead head;
    uint64_t check = 0;
    Archive::Reading({bytes.data(), kBytes})(head.length, head.rows, head.time, head.checksum, check);
    if (check != XXH3_64bits_withSeed(bytes.data(), kBytes - sizeof check, row)) return std::nullopt;
    return head;
  }

  // In place of what `out` holds.
  void WriteTo(uint64_t row, std::string& out) {
    out.clear();
    Archive::Writing(out)(length, rows, time, checksum);
    uint64_t check = XXH3_64bits_withSeed(out.data(), out.size(), row);
    Archive::Writing(out)(check);
  }

  uint32_t length = 0, rows = 0;
  Nanos time = 0;
  uint64_t checksum = 0;
};

// The place after the whole frames that begin before `until`, in a file of `size` bytes whose first row is `first`.
RowBacklog::Place WalkFrames(const File& file, uint64_t size, uint64_t first, uint64_t until) {
  RowBacklog::Place place{first};
  while (place.row < until) {
    const std::optional<RowHead> head = RowHead::ReadAt(file, place.offset, place.row);
    if (!head && size - place.offset >= RowHead::kBytes) {
      Log(Severity::kError, "the end of " + file.path().string() + " is damaged, and any rows in it are lost");
    }
    if (!head || head->length > size - place.offset - RowHead::kBytes) break;
    place = {place.row + head->rows, place.offset + RowHead::kBytes + head->length};
  }
  return place;
}

}  // namespace

RowBacklog::RowBacklog(Path folder, File mark, uint64_t most_bytes, HasRoom has_room)
    : folder_(std::move(folder)), mark_(std::move(mark)), has_room_(std::move(has_room)), most_bytes_(most_bytes) {}

absl::StatusOr<std::unique_ptr<RowBacklog>> RowBacklog::Open(const Path& folder, uint64_t most_bytes,
                                                             HasRoom has_room) {
  TIDEMILL_RETURN_IF_ERROR(MakeFolder(folder));
  TIDEMILL_ASSIGN_OR_RETURN(File mark, File::Open(folder / "settled", O_RDWR | O_CREAT));
  if (!mark.TryLock()) return absl::FailedPreconditionError("the backlog in " + folder.string() + " is already open");
  std::unique_ptr<RowBacklog> backlog(new RowBacklog(folder, std::move(mark), most_bytes, std::move(has_room)));
  TIDEMILL_RETURN_IF_ERROR(backlog->Load());
  backlog->WriteMark();  // while the disk has room for it
  backlog->syncer_ = std::thread(&RowBacklog::KeepSyncing, backlog.get());
  return backlog;
}

RowBacklog::~RowBacklog() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  closed_.notify_one();
  if (syncer_.joinable()) syncer_.join();
}

Path RowBacklog::PathOf(const Segment& segment) const { return NumberedPath(folder_, kRowsPrefix, segment.first); }

// A mark that is old or unreadable only repeats rows.
absl::Status RowBacklog::Load() {
  std::string bytes(5 * sizeof(uint64_t), '\0');
  uint64_t settled = 0, check = 0;
  if (mark_.ReadAt(0, bytes).ok()) Archive::Reading(bytes)(settled, total_, check);
  if (check != XXH3_64bits(bytes.data(), bytes.size() - sizeof check)) {
    settled = 0;
    total_ = {};
  }
  for (const auto& [first, path] : NumberedPaths(folder_, kRowsPrefix)) {
    std::error_code error;
    if (!segments_.empty()) segments_.back().end = first;
    segments_.push_back({first, first, std::filesystem::file_size(path, error)});
    TIDEMILL_RETURN_IF_ERROR(FileError("read", path, error));
  }
  if (!segments_.empty()) {
    Segment& last = segments_.back();
    TIDEMILL_ASSIGN_OR_RETURN(const File file, File::Open(PathOf(last), O_RDONLY));
    const Place end = WalkFrames(file, last.size, last.first, UINT64_MAX);
    last = {last.first, end.row, end.offset};
    end_ = end.row;
  }
  end_ = std::max(end_, settled);
  std::erase_if(segments_, [&](const Segment& segment) {
    const bool spent = segment.end <= std::max(settled, segment.first);
    if (spent) Discard(PathOf(segment));
    return spent;
  });
  next_ = {end_};
  if (segments_.empty()) return absl::OkStatus();
  for (const Segment& segment : segments_) bytes_ += segment.size;
  TIDEMILL_ASSIGN_OR_RETURN(const File file, File::Open(PathOf(segments_.front()), O_RDONLY));
  next_ = WalkFrames(file, segments_.front().size, segments_.front().first, settled);
  return absl::OkStatus();
}

void RowBacklog::WriteMark() {
  std::string bytes;
  Archive::Writing(bytes)(next_.row, total_);
  uint64_t check = XXH3_64bits(bytes.data(), bytes.size());
  Archive::Writing(bytes)(check);
  mark_.WriteAt(0, bytes).IgnoreError();
}

void RowBacklog::SetLimit(uint64_t most_bytes) {
  const std::lock_guard lock(mutex_);
  most_bytes_ = most_bytes;
}

absl::Status RowBacklog::Append(uint64_t rows, std::string_view frame) {
  const std::lock_guard lock(mutex_);
  absl::Status written = Write(rows, frame);
  if (written.ok()) return written;
  total_.lost += rows;
  WriteMark();
  return written;
}

// What a failed write leaves is written over by the next.
absl::Status RowBacklog::Write(uint64_t rows, std::string_view frame) {
  const uint64_t size = RowHead::kBytes + frame.size(), segment_bytes = std::min(most_bytes_ / 16, kLargestRowSegment);
  if (waiting_bytes() > 0 && waiting_bytes() + size > most_bytes_) {
    return absl::ResourceExhaustedError("its backlog has reached `max_backlog`");
  }
  if (!writing_ || segments_.back().size >= segment_bytes) TIDEMILL_RETURN_IF_ERROR(BeginSegment(segment_bytes));
  RowHead{static_cast<uint32_t>(frame.size()), static_cast<uint32_t>(rows), WallTime(),
          XXH3_64bits(frame.data(), frame.size())}
      .WriteTo(end_, buffer_);
  Segment& segment = segments_.back();
  TIDEMILL_RETURN_IF_ERROR(writing_->WriteAt(segment.size, buffer_.append(frame)));
  segment.size += size;
  segment.end = end_ += rows;
  bytes_ += size;
  if (unsynced_.empty() || unsynced_.back() != writing_) unsynced_.push_back(writing_);
  return absl::OkStatus();
}

// A long backlog gives way before the journal has to refuse samples.
absl::Status RowBacklog::BeginSegment(uint64_t segment_bytes) {
  if (waiting_bytes() >= segment_bytes && !has_room_(4 * kLargestRowSegment)) {
    return absl::ResourceExhaustedError("the disk has no more room for its backlog");
  }
  const Segment segment{end_, end_};
  TIDEMILL_ASSIGN_OR_RETURN(File file, File::Open(PathOf(segment), O_WRONLY | O_CREAT | O_TRUNC));
  writing_ = std::make_shared<const File>(std::move(file));
  segments_.push_back(segment);
  return absl::OkStatus();
}

RowBacklog::Batch RowBacklog::Read(uint64_t rows, size_t bytes) {
  std::unique_lock lock(mutex_);
  Batch batch{.end = next_};
  if (next_.row == end_) return batch;
  const bool spent = next_.row >= segments_.front().end;  // and was still being written when it was settled
  const Segment segment = segments_[spent ? 1 : 0];
  if (spent) batch.end.offset = 0;
  lock.unlock();

  const absl::StatusOr<File> file = File::Open(PathOf(segment), O_RDONLY);
  // One that cannot be opened just now, as for lack of descriptors, is not given up.
  if (std::error_code error; !file.ok() && (std::filesystem::exists(PathOf(segment), error) || error)) return {};
  Nanos oldest = kNoTime;
  Place& at = batch.end;
  for (size_t read = 0; at.row < segment.end && batch.rows < rows && read < bytes;) {
    const std::optional<RowHead> head = file.ok() ? RowHead::ReadAt(*file, at.offset, at.row) : std::nullopt;
    if (!head || at.offset + RowHead::kBytes + head->length > segment.size) {
      batch.damaged += segment.end - at.row;
      at = {segment.end, segment.size};
      break;
    }
    std::string frame(head->length, '\0');
    if (file->ReadAt(at.offset + RowHead::kBytes, frame).ok() &&
        XXH3_64bits(frame.data(), frame.size()) == head->checksum) {
      batch.frames.push_back({head->rows, std::move(frame)});
      batch.rows += head->rows;
    } else {
      batch.damaged += head->rows;
    }
    if (oldest == kNoTime) oldest = head->time;
    read += head->length;
    at = {at.row + head->rows, at.offset + RowHead::kBytes + head->length};
  }
  lock.lock();
  oldest_ = oldest;
  return batch;
}

void RowBacklog::Settle(const Batch& batch, const Fate& fate) {
  std::vector<Path> spent;
  std::unique_lock lock(mutex_);
  next_ = batch.end;
  while (!segments_.empty() && segments_.front().end <= next_.row && (segments_.size() > 1 || !writing_)) {
    if (segments_.front().end == next_.row) next_.offset = 0;
    bytes_ -= segments_.front().size;
    spent.push_back(PathOf(segments_.front()));
    segments_.pop_front();
  }
  total_ = {total_.written + fate.written, total_.refused + fate.refused, total_.lost + fate.lost + batch.damaged};
  if (next_.row == end_) oldest_ = kNoTime;
  WriteMark();
  lock.unlock();
  for (const Path& path : spent) Discard(path);
}

RowBacklog::Standing RowBacklog::standing() const {
  const std::lock_guard lock(mutex_);
  return {total_, end_ - next_.row, waiting_bytes(), oldest_};
}

void RowBacklog::KeepSyncing() {
  pthread_setname_np(pthread_self(), "backlog");
  LimitedLog log(60 * kSecond);
  for (bool last = false; !last;) {
    std::unique_lock lock(mutex_);
    last = closed_.wait_for(lock, std::chrono::seconds(1), [this] { return closing_; });
    const std::vector<std::shared_ptr<const File>> files = std::exchange(unsynced_, {});
    if (files.empty() || next_.row == end_) continue;
    lock.unlock();
    absl::Status synced = SyncPath(folder_);
    for (const auto& file : files) synced.Update(file->Sync());
    if (!synced.ok()) log(Severity::kWarning, [&] { return "a power cut could cost a sink rows: " + Message(synced); });
  }
}

}  // namespace tidemill
