#include "store/session_store.h"

#include <absl/functional/function_ref.h>
#include <absl/strings/str_cat.h>
#include <leveldb/db.h>
#include <leveldb/write_batch.h>

#include <string_view>
#include <utility>

#include "base/log.h"
#include "formats/messages/decoder_session.h"

namespace tidemill {
namespace {

class SessionDatabase final : public SessionStore, public SessionRecords {
 public:
  SessionDatabase(Path path, DecoderSession& session) : path_(std::move(path)), session_(session) {}

  absl::Status Load() {
    leveldb::Status status = OpenDatabase();
    if (status.ok()) status = Scan([](std::string_view, std::string_view) { return true; });
    if (status.IsCorruption()) {
      Log(Severity::kError,
          absl::StrCat(path_.string(), " is damaged, so nodes must send their births again: ", status.ToString()));
      status = Replace();
    }
    if (status.ok())
      status = Scan([&](std::string_view key, std::string_view value) { return session_.Load(key, value); });
    if (status.ok()) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat("cannot use ", path_.string(), ": ", status.ToString()));
  }

  void Put(std::string_view key, std::string_view value) override {
    batch_.Put({key.data(), key.size()}, {value.data(), value.size()});
    if (rewriting_ && batch_.ApproximateSize() > kTableBytes) Write();
  }
  void Delete(std::string_view key) override { batch_.Delete({key.data(), key.size()}); }

  void Commit() override {
    Write();
    if (database_ || SteadyTime() < next_try_) return;
    if (!Works(Replace())) return;
    rewriting_ = true;
    session_.PutAll();
    rewriting_ = false;
    Write();
  }

 private:
  static constexpr size_t kTableBytes = size_t{1} << 20;

  leveldb::Status OpenDatabase() {
    leveldb::Options options;
    options.create_if_missing = true;
    options.paranoid_checks = true;  // or a lost birth would leave the one before it in force
    options.write_buffer_size = kTableBytes;
    options.max_open_files = 0;  // its least
    leveldb::DB* opened = nullptr;
    leveldb::Status status = leveldb::DB::Open(options, path_, &opened);
    database_.reset(opened);
    return status;
  }

  leveldb::Status Replace() {
    database_.reset();
    Discard(path_);
    return OpenDatabase();
  }

  leveldb::Status Scan(absl::FunctionRef<bool(std::string_view, std::string_view)> take) {
    leveldb::ReadOptions options;
    options.verify_checksums = true;
    options.fill_cache = false;
    const std::unique_ptr<leveldb::Iterator> each(database_->NewIterator(options));
    for (each->SeekToFirst(); each->Valid(); each->Next()) {
      if (!take({each->key().data(), each->key().size()}, {each->value().data(), each->value().size()}))
        return leveldb::Status::NotSupported("this release cannot read it; remove the folder to do without it");
    }
    return each->status();
  }

  void Write() {
    const size_t size = batch_.ApproximateSize();
    if (database_ && size > empty_size_) Works(database_->Write({}, &batch_));
    if (size > kTableBytes) {  // a batch keeps its memory otherwise
      std::destroy_at(&batch_);
      std::construct_at(&batch_);
    }
    batch_.Clear();
  }

  // After one failure LevelDB refuses every write. What it has is then out of date, and a restart must not find it.
  bool Works(const leveldb::Status& status) {
    if (status.ok()) return true;
    database_.reset();
    Discard(path_);
    next_try_ = SteadyTime() + 5 * kSecond;
    log_(Severity::kError, [&] {
      return absl::StrCat("cannot write ", path_.string(),
                          ", so after a restart nodes would have to send their births again: ", status.ToString());
    });
    return false;
  }

  const Path path_;
  DecoderSession& session_;
  std::unique_ptr<leveldb::DB> database_;  // null after a failure
  leveldb::WriteBatch batch_;
  const size_t empty_size_ = batch_.ApproximateSize();
  bool rewriting_ = false;
  Nanos next_try_ = kNoTime;
  LimitedLog log_{60 * kSecond};
};

}  // namespace

absl::StatusOr<std::unique_ptr<SessionStore>> SessionStore::Open(const Path& folder, DecoderSession& session,
                                                                 size_t most_bytes) {
  auto store = std::make_unique<SessionDatabase>(folder / "sessions", session);
  if (absl::Status loaded = store->Load(); !loaded.ok()) return loaded;
  session.KeepIn(*store, most_bytes);
  return store;
}

}  // namespace tidemill
