#include "pipeline/checkpoint/journal_checkpointer.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "base/status.h"
#include "pipeline/worker.h"
#include "store/frames.h"

namespace tidemill {
namespace {

constexpr const char* kUploadPrefix = "upload-";
constexpr size_t kMostRequests = 16;
constexpr Nanos kRetryAfter = 10 * kSecond;
// A checkpoint is due early once the journal has grown by this much, which bounds the time that a recovery takes.
constexpr uint64_t kMostJournalBytes = uint64_t{1} << 30;

uint64_t DroppedOf(const ModelStatus& status) { return status.learner.samples[static_cast<size_t>(Outcome::kDropped)]; }

}  // namespace

JournalCheckpointer::JournalCheckpointer(const LearnerOptions& options, DataDir& data_dir, Path folder,
                                         Journal& journal, Model& model, Worker& worker,
                                         const CheckpointHeader& restored)
    : options_(options),
      data_dir_(data_dir),
      folder_(std::move(folder)),
      journal_(journal),
      model_(model),
      worker_(worker),
      position_(restored.position),
      dropped_(restored.dropped),
      recovered_(journal.last() > restored.position) {
  for (const auto& [number, path] : NumberedPaths(folder_.path(), kUploadPrefix, kUnfinished)) Discard(path);
  if (const std::vector<Checkpoint> all = List(); !all.empty()) {
    status_.checkpoint_time = all.back().header.time;
    status_.checkpoint_bytes = all.back().bytes;
  }
}

JournalCheckpointer::~JournalCheckpointer() { data_dir_.Reserve(-reserved_); }

void JournalCheckpointer::Start() {
  thread_ = std::thread([this] { Run(); });
}

void JournalCheckpointer::Stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  const std::vector<Request> refused = std::exchange(requests_, {});
  lock.unlock();
  for (const Request& request : refused) request.done(absl::UnavailableError("the service is stopping"));
  doorbell_.Ring();
  if (thread_.joinable()) thread_.join();
}

absl::Status JournalCheckpointer::Finish() {
  const ModelStatus status = model_.status();
  const bool same = status.position == position_ && status.changes == changes_ && DroppedOf(status) == dropped_;
  return same ? absl::OkStatus() : WriteAndPrune().status();
}

void JournalCheckpointer::Ask(Request request) {
  std::unique_lock lock(mutex_);
  if (!stopping_ && requests_.size() < kMostRequests) {
    requests_.push_back(std::move(request));
    return doorbell_.Ring();
  }
  const absl::Status refusal = stopping_ ? absl::UnavailableError("the service is stopping")
                                         : absl::ResourceExhaustedError("too many checkpoints have been asked for");
  lock.unlock();
  request.done(refusal);
}

void JournalCheckpointer::Write(Done done) {
  Ask({[this] { return WriteAndPrune(); }, std::move(done)});
}

void JournalCheckpointer::Rollback(uint64_t id, Done done) {
  const auto run = [this, id]() -> absl::StatusOr<Checkpoint> {
    const std::vector<Checkpoint> all = List();
    const auto found = std::ranges::find(all, id, &Checkpoint::id);
    if (found != all.end()) return Replace(found->path, absl::StrCat("checkpoint ", id));
    return absl::NotFoundError(absl::StrCat("model ", options_.schema.model, " has no checkpoint ", id));
  };
  Ask({run, std::move(done)});
}

void JournalCheckpointer::Load(const Path& upload, Done done) {
  Ask({[this, upload] { return Replace(upload, "the checkpoint that was sent"); },
       [upload, done = std::move(done)](const absl::StatusOr<Checkpoint>& outcome) {
         Discard(upload);
         done(outcome);
       }});
}

absl::StatusOr<File> JournalCheckpointer::NewUpload() {
  return File::Open(NumberedPath(folder_.path(), kUploadPrefix, ++uploads_) += kUnfinished,
                    O_WRONLY | O_CREAT | O_TRUNC);
}

void JournalCheckpointer::ReadStatus(StorageStatus& status) const {
  const std::lock_guard lock(mutex_);
  status.checkpoints = status_.checkpoints;
  status.checkpoint_failures = status_.checkpoint_failures;
  status.checkpoint_time = status_.checkpoint_time;
  status.checkpoint_bytes = status_.checkpoint_bytes;
  status.checkpoint_seconds = status_.checkpoint_seconds;
}

void JournalCheckpointer::Run() {
  pthread_setname_np(pthread_self(), "checkpoint");
  setpriority(PRIO_PROCESS, gettid(), 10);  // on Linux this is the thread's alone: answers come first
  while (true) {
    std::unique_lock lock(mutex_);
    if (stopping_) return;
    const std::vector<Request> requests = std::exchange(requests_, {});
    lock.unlock();
    for (const Request& request : requests) request.done(request.run());

    const ModelStatus status = model_.status();
    const auto needed = static_cast<int64_t>(status.learner.snapshot_bytes);
    data_dir_.Reserve(needed - std::exchange(reserved_, needed));
    if (Due(status)) WriteAndPrune().IgnoreError();  // it has been logged and counted
    // If the journal is what fills the disk, nothing else would ever make room. This gives up the way back to the
    // checkpoint before.
    if (!status.storage.refusal.empty() && !data_dir_.CheckRoom().ok() && journal_.Rotate().ok())
      journal_.Trim(position_);
    doorbell_.Wait(SteadyTime() + std::min(kSecond, data_dir_.options().checkpoint_interval));
  }
}

bool JournalCheckpointer::Due(const ModelStatus& status) const {
  const StorageStatus& storage = status.storage;
  const Nanos since = SteadyTime() - tried_, interval = data_dir_.options().checkpoint_interval;
  if (!status.failure.empty() || (status.changes == changes_ && status.position == position_)) return false;
  if (failing_) return since >= std::min(interval, kRetryAfter);
  if (recovered_ && !storage.recovering) return true;
  if (status.changes == changes_) return false;
  const bool stalled = !storage.refusal.empty() && storage.backlog == 0 && status.queue_depth == 0;
  return since >= interval || stalled ||
         storage.journal_bytes - journal_bytes_ >= std::max(kMostJournalBytes, 4 * status.learner.snapshot_bytes);
}

absl::StatusOr<Checkpoint> JournalCheckpointer::WriteNow() {
  const Nanos began = SteadyTime();
  // So that the records before the snapshot can later go as a whole. If it fails, the present segment goes on.
  if (data_dir_.options().journal) journal_.Rotate().IgnoreError();
  const ModelStatus before = model_.status();
  absl::StatusOr<Checkpoint> written;
  absl::StatusOr<Worker::BegunSnapshot> snapshot = worker_.BeginSnapshot();
  if (snapshot.ok()) {
    CheckpointHeader header = CheckpointHeader::Of(options_, snapshot->status.learner, snapshot->status.position);
    header.dropped = DroppedOf(before);
    const auto next = [&](std::string& piece) { return snapshot->pipe->Next(piece); };
    written = folder_.Write(header, next);
    for (std::string unwritten; next(unwritten).value_or(false);) {
    }
  } else {
    written = snapshot.status();
  }

  tried_ = SteadyTime();
  failing_ = !written.ok();
  const std::lock_guard lock(mutex_);
  if (failing_) {
    ++status_.checkpoint_failures;
    Log(Severity::kError,
        absl::StrCat("model ", options_.schema.model, " could not write a checkpoint: ", written.status().message()));
    return written;
  }
  position_ = snapshot->status.position;
  changes_ = snapshot->status.changes;
  journal_bytes_ = before.storage.journal_bytes;
  dropped_ = DroppedOf(before);
  recovered_ = before.storage.recovering;
  ++status_.checkpoints;
  status_.checkpoint_time = written->header.time;
  status_.checkpoint_bytes = written->bytes;
  status_.checkpoint_seconds = ToSeconds(tried_ - began);
  return written;
}

absl::StatusOr<Checkpoint> JournalCheckpointer::WriteAndPrune() {
  absl::StatusOr<Checkpoint> written = WriteNow();
  if (written.ok()) journal_.Trim(folder_.Prune(data_dir_.options()));
  return written;
}

// No checkpoint is pruned here, so that one who has gone back too little can go further.
absl::StatusOr<Checkpoint> JournalCheckpointer::Replace(const Path& path, const std::string& name) {
  const std::string& model = options_.schema.model;
  absl::StatusOr<RestoredModel> read = ReadCheckpoint(path, options_);
  if (!read.ok()) {
    return absl::Status(read.status().code(),
                        absl::StrCat("model ", model, " cannot use ", name, ": ", read.status().message()));
  }
  TIDEMILL_ASSIGN_OR_RETURN(const Checkpoint undo, WriteNow());
  if (options_.training.shed) read->learner->PutOffRehearsal();
  worker_.Replace(std::move(read->learner));
  Log(Severity::kWarning,
      absl::StrCat("model ", model, " now runs from ", name, "; checkpoint ", undo.id, " has it as it was before"));
  // Twice, or falling back from a damaged checkpoint would bring back what was replaced.
  TIDEMILL_ASSIGN_OR_RETURN(const Checkpoint spare, WriteNow());
  TIDEMILL_ASSIGN_OR_RETURN(Checkpoint newest, WriteNow());
  journal_.Trim(spare.header.position);
  newest.undo_id = undo.id;
  return newest;
}

}  // namespace tidemill
