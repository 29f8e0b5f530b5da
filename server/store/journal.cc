#include "store/journal.h"

#include <absl/strings/str_cat.h>
#include <leveldb/db.h>
#include <leveldb/write_batch.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <thread>

#include "base/log.h"
#include "base/status.h"
#include "store/checkpoint_folder.h"
#include "store/frames.h"

namespace tidemill {
namespace {

constexpr const char* kSegmentPrefix = "journal-";
constexpr const char* kCompatibilityFile = "description";
constexpr int kMostTries = 60;  // at reading, a second apart
// Senders must hear of a refusal before anything that they sent after it is taken, or a device's order would break.
constexpr Nanos kLeastTimeBroken = 500 * kMillisecond;
// Small records share a write, but only so many, since damage costs the whole of a LevelDB batch.
constexpr size_t kMostGroupBytes = 2048;

// Big-endian, so that the order of keys is that of positions.
class Key {
 public:
  explicit Key(uint64_t position) : swapped_(__builtin_bswap64(position)) {}
  leveldb::Slice slice() const { return {reinterpret_cast<const char*>(&swapped_), sizeof swapped_}; }

  static uint64_t PositionOf(const leveldb::Slice& key) {
    uint64_t swapped = 0;
    Archive::Reading({key.data(), key.size()})(swapped);
    return __builtin_bswap64(swapped);
  }

 private:
  uint64_t swapped_;
};

absl::Status FromLevelDb(const leveldb::Status& status) {
  return status.ok() ? absl::OkStatus() : absl::UnavailableError("the journal failed: " + status.ToString());
}

// Reading past the end of a table that was cut short is an I/O error too.
bool MayPass(const leveldb::Status& status) {
  return status.IsIOError() && !status.ToString().ends_with(std::strerror(EINVAL));
}

absl::StatusOr<std::unique_ptr<leveldb::DB>> OpenDatabase(const Path& path, bool create) {
  leveldb::Options options;
  options.create_if_missing = create;
  options.compression = leveldb::kNoCompression;  // readings hardly compress
  options.write_buffer_size = size_t{8} << 20;
  options.block_size = size_t{64} << 10;
  options.max_open_files = 0;  // its least; it maps them, and that counts as the service's memory
  options.reuse_logs = true;   // or opening would need room on the disk to rewrite them
  leveldb::DB* database = nullptr;
  leveldb::Status status = leveldb::DB::Open(options, path, &database);
  // It gives these three for an index that is torn, missing, or names a file that is.
  if (!create && (status.IsCorruption() || status.IsInvalidArgument() || status.IsNotFound())) {
    Log(Severity::kError, absl::StrCat(path.string(), " is damaged (", status.ToString(), "); repairing it"));
    status = leveldb::RepairDB(path, options);
    if (status.ok()) status = leveldb::DB::Open(options, path, &database);
  }
  TIDEMILL_RETURN_IF_ERROR(FromLevelDb(status));
  return std::unique_ptr<leveldb::DB>(database);
}

std::unique_ptr<leveldb::Iterator> IteratorOf(leveldb::DB& database) {
  leveldb::ReadOptions options;
  options.verify_checksums = true;
  options.fill_cache = false;
  return std::unique_ptr<leveldb::Iterator>(database.NewIterator(options));
}

// LevelDB's own sync would hold every writer up, and leave out a log that it is just replacing. Its tables it syncs.
// `named` is the newest log whose name is known to be on the disk.
absl::Status SyncLogs(const Path& segment, std::atomic<uint64_t>& named) {
  uint64_t newest = 0;
  for (const auto& [number, path] : NumberedPaths(segment, "", ".log")) {
    newest = number;
    const absl::Status synced = SyncPath(path);
    if (std::error_code error; !synced.ok() && std::filesystem::exists(path, error)) return synced;
  }
  if (newest == 0) return absl::UnavailableError("the journal failed: cannot find its log in " + segment.string());
  if (newest != named) TIDEMILL_RETURN_IF_ERROR(SyncPath(segment));
  named = newest;
  return absl::OkStatus();
}

absl::Status WriteCompatibility(const Path& segment, Compatibility compatibility) {
  TIDEMILL_ASSIGN_OR_RETURN(const std::unique_ptr<FrameWriter> writer,
                            FrameWriter::Create(segment / kCompatibilityFile, compatibility.version));
  std::string frame;
  Archive::Writing(frame, compatibility.version)(compatibility);
  TIDEMILL_RETURN_IF_ERROR(writer->Add(frame));
  return writer->Commit();
}

// Without that file, the records are still worth more read as today's columns than thrown away.
absl::StatusOr<Renamings> NamesOf(const Path& segment, const Compatibility& now) {
  absl::StatusOr<FrameReader> reader = FrameReader::Open(segment / kCompatibilityFile);
  if (absl::IsFailedPrecondition(reader.status())) return reader.status();
  std::string frame;
  if (reader.ok() && reader->Next(frame).ok()) {
    Compatibility stored;
    Archive archive = Archive::Reading(frame, reader->version());
    archive(stored);
    if (archive.ok()) return Renamings::Between(stored, now);
  }
  Log(Severity::kError,
      absl::StrCat((segment / kCompatibilityFile).string(), " is damaged; taking the inputs to be unchanged"));
  return Renamings{.version = reader.ok() ? reader->version() : kFormatVersion};
}

}  // namespace

struct Journal::Segment {
  Path path;
  Renamings names;
  std::atomic<uint64_t> last = 0;         // 0 while it is empty
  std::atomic<uint64_t> named_log = 0;    // for SyncLogs
  std::unique_ptr<leveldb::DB> database;  // open while it is written or read, since each holds megabytes

  // Moves `first` past each record that it visits. False if `visit` said to stop. It is an error only if `patient`, and
  // if what is in the way may pass, as a lack of descriptors does.
  absl::StatusOr<bool> Read(uint64_t& first, uint64_t last_wanted, bool patient, const Visitor& visit) {
    if (database == nullptr) {
      auto opened = OpenDatabase(path, /*create=*/false);
      if (!opened.ok()) return patient ? opened.status() : absl::StatusOr<bool>(true);
      database = *std::move(opened);
    }
    const auto records = IteratorOf(*database);
    for (records->Seek(Key(first).slice()); first <= last_wanted; records->Next()) {
      const uint64_t position = records->Valid() ? Key::PositionOf(records->key()) : UINT64_MAX;
      if (position != first && patient && MayPass(records->status())) return FromLevelDb(records->status());
      if (position > last_wanted) break;
      first = position + 1;
      if (!visit(position, {records->value().data(), records->value().size()}, names)) return false;
    }
    return true;
  }
};

Journal::Journal(Path folder, Compatibility compatibility, bool sync_each)
    : folder_(std::move(folder)), compatibility_(std::move(compatibility)), sync_each_(sync_each), reserve_(folder_) {}

Journal::~Journal() {
  if (active_ == nullptr) return;
  active_->database.reset();
  if (active_->last == 0) Discard(active_->path);
}

bool Journal::ReachesBackToTheStart(const Path& folder) {
  for (const auto& [number, path] : NumberedPaths(folder, kSegmentPrefix)) {
    const auto database = OpenDatabase(path, /*create=*/false);
    if (std::string record; database.ok() && (*database)->Get({}, Key(1).slice(), &record).ok()) return true;
  }
  return false;
}

absl::StatusOr<std::unique_ptr<Journal>> Journal::Open(const Path& folder, const LearnerOptions& options,
                                                       uint64_t applied, bool sync_each) {
  std::unique_ptr<Journal> journal(new Journal(folder, Compatibility::Of(options), sync_each));
  for (const auto& [number, path] : NumberedPaths(folder, kSegmentPrefix, kUnfinished)) Discard(path);
  for (const auto& [number, path] : NumberedPaths(folder, kSegmentPrefix)) {
    journal->next_number_ = number + 1;
    auto segment = std::make_unique<Segment>(path);
    TIDEMILL_ASSIGN_OR_RETURN(auto database, OpenDatabase(path, /*create=*/false));
    if (const auto records = IteratorOf(*database); records->SeekToLast(), records->Valid()) {
      segment->last = Key::PositionOf(records->key());
      // A write that failed may still have reached the disk. Its position was then used again, by this segment.
      records->SeekToFirst();
      const uint64_t first = Key::PositionOf(records->key());
      for (const auto& older : journal->segments_) older->last = std::min(older->last.load(), first - 1);
    }
    if (segment->last > applied) {
      absl::StatusOr<Renamings> names = NamesOf(path, journal->compatibility_);
      if (!names.ok()) return ExplainRefusal(options.schema.model, path, names.status());
      segment->names = *std::move(names);
    }
    database.reset();
    if (segment->last == 0) Discard(path);
    if (segment->last > 0) journal->segments_.push_back(std::move(segment));
  }
  TIDEMILL_RETURN_IF_ERROR(journal->LoadReserve(options.schema.model, applied));
  journal->last_ = std::max(journal->last_, applied);
  for (const auto& segment : journal->segments_) journal->last_ = std::max(journal->last_, segment->last.load());
  return journal;
}

absl::Status Journal::LoadReserve(const std::string& model, uint64_t applied) {
  TIDEMILL_RETURN_IF_ERROR(reserve_.Load());
  if (reserve_.records().empty()) return absl::OkStatus();
  for (const auto& older : segments_) older->last = std::min(older->last.load(), reserve_.first() - 1);
  last_ = reserve_.last();
  if (last_ <= applied) return absl::OkStatus();
  absl::StatusOr<Renamings> names = Renamings::Between(reserve_.compatibility(), compatibility_);
  if (!names.ok()) return ExplainRefusal(model, reserve_.path(), names.status());
  reserve_names_ = *std::move(names);
  return absl::OkStatus();
}

uint64_t Journal::last() const {
  const std::lock_guard lock(appending_);
  return last_;
}

absl::Status Journal::Break(const absl::Status& why) {
  if (why.ok() || !broken_.ok()) return why;
  sound_ = false;
  mend_after_ = SteadyTime() + kLeastTimeBroken;
  return broken_ = why;
}

absl::Status Journal::Append(uint64_t first, std::span<const std::string_view> records) {
  const std::lock_guard lock(appending_);
  TIDEMILL_RETURN_IF_ERROR(broken_);
  for (size_t next = 0; next < records.size();) {
    leveldb::WriteBatch group;
    size_t bytes = 0;
    do {
      group.Put(Key(first + next).slice(), {records[next].data(), records[next].size()});
      bytes += records[next].size();
      ++next;
    } while (next < records.size() && bytes + records[next].size() <= kMostGroupBytes);
    TIDEMILL_RETURN_IF_ERROR(Break(FromLevelDb(active_->database->Write({}, &group))));
  }
  if (sync_each_) TIDEMILL_RETURN_IF_ERROR(Break(SyncLogs(active_->path, active_->named_log)));
  active_->last = last_ = first + records.size() - 1;
  return absl::OkStatus();
}

absl::Status Journal::PrepareReserve() {
  const std::lock_guard lock(appending_);
  return reserve_.Prepare();
}

absl::Status Journal::Rescue(uint64_t position, std::string_view record) {
  const std::lock_guard lock(appending_);
  Break(absl::UnavailableError("the journal failed, and has messages in its reserve")).IgnoreError();
  if (!reserve_.Fits(position, record, compatibility_)) {
    return absl::ResourceExhaustedError("the journal has failed, and its reserve is full");
  }
  last_ = position;
  const absl::Status written = reserve_.Add(position, record, compatibility_);
  return written.ok() ? written : absl::DataLossError(written.message());
}

absl::Status Journal::Sync() {
  const std::lock_guard rotating(rotating_);
  const absl::Status synced = active_ == nullptr ? absl::OkStatus() : SyncLogs(active_->path, active_->named_log);
  const std::lock_guard lock(appending_);
  Break(synced).IgnoreError();
  return broken_;
}

absl::StatusOr<std::unique_ptr<Journal::Segment>> Journal::MakeSegment(const Compatibility& compatibility,
                                                                       uint64_t first,
                                                                       std::span<const std::string> records) {
  auto segment = std::make_unique<Segment>(NumberedPath(folder_, kSegmentPrefix, next_number_));
  const Path unfinished = Path(segment->path) += kUnfinished;
  Discard(unfinished);
  {
    TIDEMILL_ASSIGN_OR_RETURN(const auto database, OpenDatabase(unfinished, /*create=*/true));
    for (const std::string& record : records) {
      segment->last = first++;
      TIDEMILL_RETURN_IF_ERROR(FromLevelDb(database->Put({}, Key(segment->last).slice(), record)));
    }
  }
  if (!records.empty()) TIDEMILL_RETURN_IF_ERROR(SyncLogs(unfinished, segment->named_log));
  TIDEMILL_RETURN_IF_ERROR(WriteCompatibility(unfinished, compatibility));
  std::error_code error;
  std::filesystem::rename(unfinished, segment->path, error);
  TIDEMILL_RETURN_IF_ERROR(FileError("rename", unfinished, error));
  ++next_number_;
  TIDEMILL_RETURN_IF_ERROR(SyncPath(folder_));
  return segment;
}

absl::Status Journal::EmptyReserve() {
  const std::scoped_lock locks(segments_mutex_, appending_);
  if (!reserve_.records().empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<Segment> segment,
                              MakeSegment(reserve_.compatibility(), reserve_.first(), reserve_.records()));
    segment->names = std::exchange(reserve_names_, {});
    segments_.push_back(std::move(segment));
  }
  return reserve_.Clear();
}

absl::Status Journal::Rotate() {
  const std::lock_guard rotating(rotating_);
  {
    const std::lock_guard lock(appending_);
    if (broken_.ok() ? active_->last == 0 : SteadyTime() < mend_after_) return broken_;
  }
  if (!sound_) TIDEMILL_RETURN_IF_ERROR(EmptyReserve());
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<Segment> segment, MakeSegment(compatibility_, 0, {}));
  TIDEMILL_ASSIGN_OR_RETURN(segment->database, OpenDatabase(segment->path, /*create=*/false));

  Segment* closed = nullptr;
  {
    const std::scoped_lock locks(segments_mutex_, appending_);
    if (!reserve_.records().empty() || SteadyTime() < mend_after_) {  // it has failed meanwhile
      segment->database.reset();
      Discard(segment->path);
      return broken_;
    }
    closed = std::exchange(active_, segments_.emplace_back(std::move(segment)).get());
    broken_ = absl::OkStatus();
    sound_ = true;
  }
  if (closed == nullptr) return absl::OkStatus();
  absl::Status synced = SyncLogs(closed->path, closed->named_log);
  const std::lock_guard lock(segments_mutex_);
  closed->database.reset();
  return synced;
}

void Journal::Trim(uint64_t position) {
  const std::lock_guard rotating(rotating_);
  while (true) {
    std::unique_lock lock(segments_mutex_);
    if (segments_.empty() || segments_.front().get() == active_ || segments_.front()->last > position) return;
    const Path path = segments_.front()->path, unfinished = Path(path) += kUnfinished;
    segments_.pop_front();
    lock.unlock();
    // Renamed first, so that a crash cannot leave half of it to be taken for damage.
    std::error_code error;
    std::filesystem::rename(path, unfinished, error);
    Discard(error ? path : unfinished);
  }
}

void Journal::Read(uint64_t first, uint64_t last, const Visitor& visit) {
  const std::lock_guard lock(segments_mutex_);
  for (const auto& segment : segments_) {
    const uint64_t end = std::min(last, segment->last.load());
    for (int tries = 1; first <= end; ++tries) {
      const absl::StatusOr<bool> more = segment->Read(first, end, /*patient=*/tries < kMostTries, visit);
      if (more.ok() && !*more) return;
      if (more.ok()) break;
      if (tries == 1) Log(Severity::kError, absl::StrCat(more.status().message(), "; trying again"));
      if (segment.get() != active_) segment->database.reset();
      std::this_thread::sleep_for(std::chrono::seconds(1));
    }
    first = std::max(first, end + 1);
    if (segment.get() != active_ && first > segment->last) segment->database.reset();
    if (first > last) return;
  }
  const std::lock_guard appending(appending_);
  if (reserve_.records().empty()) return;
  for (first = std::max(first, reserve_.first()); first <= std::min(last, reserve_.last()); ++first) {
    if (!visit(first, reserve_.records()[first - reserve_.first()], reserve_names_)) return;
  }
}

}  // namespace tidemill
