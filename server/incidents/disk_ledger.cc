#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <leveldb/db.h>
#include <leveldb/write_batch.h>

#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "incidents/ledger.h"

namespace tidemill {
namespace {

// Entries are under their numbers, from 1. The snapshot is under 0, and so comes first.
std::string LedgerKey(uint64_t number) { return absl::StrCat(absl::Dec(number, absl::kZeroPad20)); }

class DiskLedger final : public IncidentLedger {
 public:
  explicit DiskLedger(Path folder) : folder_(std::move(folder)) {}

  // Nobody else writes, so there is something to read only after opening.
  absl::Status Read(Reader& reader, bool /*to_the_end*/) override {
    if (database_) return absl::OkStatus();
    absl::Status read = OpenAndRead(reader);
    if (absl::IsDataLoss(read)) {
      Log(Severity::kError, absl::StrCat(read.message(), "; repairing it, which may lose incidents"));
      database_.reset();
      TIDEMILL_RETURN_IF_ERROR(Note(leveldb::RepairDB(folder_, Settings())));
      read = OpenAndRead(reader);
    }
    if (!read.ok()) database_.reset();
    return read;
  }

  absl::Status Append(std::string_view entry, Reader& reader) override {
    leveldb::WriteBatch batch;
    batch.Put(LedgerKey(last_ + 1), {entry.data(), entry.size()});
    TIDEMILL_RETURN_IF_ERROR(Write(batch));
    ++last_;
    return reader.Apply(entry);
  }

  absl::Status Compact(std::string_view snapshot) override {
    leveldb::WriteBatch batch;
    batch.Put(LedgerKey(0), {snapshot.data(), snapshot.size()});
    for (uint64_t number = 1; number <= last_; ++number) batch.Delete(LedgerKey(number));
    TIDEMILL_RETURN_IF_ERROR(Write(batch));
    last_ = 0;
    return absl::OkStatus();
  }

 private:
  static leveldb::Options Settings() {
    leveldb::Options options;
    options.create_if_missing = true;
    options.paranoid_checks = true;  // or damage would lose entries in silence
    options.write_buffer_size = size_t{1} << 20;
    options.max_open_files = 0;  // its least
    options.reuse_logs = false;  // a failed write may have left half a record at the end
    return options;
  }

  absl::Status Note(const leveldb::Status& status) const {
    if (status.ok()) return absl::OkStatus();
    return {status.IsCorruption() ? absl::StatusCode::kDataLoss : absl::StatusCode::kUnavailable,
            absl::StrCat("cannot use ", folder_.string(), ": ", status.ToString())};
  }

  absl::Status OpenAndRead(Reader& reader) {
    leveldb::DB* opened = nullptr;
    TIDEMILL_RETURN_IF_ERROR(Note(leveldb::DB::Open(Settings(), folder_, &opened)));
    database_.reset(opened);
    leveldb::ReadOptions options;
    options.verify_checksums = true;
    options.fill_cache = false;
    const std::unique_ptr<leveldb::Iterator> each(database_->NewIterator(options));
    last_ = 0;
    each->SeekToFirst();
    if (!each->Valid() || each->key() != LedgerKey(0)) TIDEMILL_RETURN_IF_ERROR(reader.Restore(""));
    for (; each->Valid(); each->Next()) {
      if (!absl::SimpleAtoi(each->key().ToString(), &last_)) continue;
      const std::string_view value(each->value().data(), each->value().size());
      TIDEMILL_RETURN_IF_ERROR(last_ == 0 ? reader.Restore(value) : reader.Apply(value));
    }
    return Note(each->status());
  }

  // After one failure LevelDB refuses every write, until it is opened again.
  absl::Status Write(leveldb::WriteBatch& batch) {
    if (!database_) return absl::UnavailableError(folder_.string() + " is not open");
    leveldb::WriteOptions options;
    options.sync = true;
    absl::Status written = Note(database_->Write(options, &batch));
    if (!written.ok()) database_.reset();
    return written;
  }

  const Path folder_;
  std::unique_ptr<leveldb::DB> database_;
  uint64_t last_ = 0;  // entry
};

}  // namespace

std::unique_ptr<IncidentLedger> MakeDiskLedger(Path folder) { return std::make_unique<DiskLedger>(std::move(folder)); }

}  // namespace tidemill
