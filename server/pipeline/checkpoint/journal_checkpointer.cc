#include "pipeline/checkpoint/journal_checkpointer.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/status.h"
#include "pipeline/model_runtime.h"
#include "store/frames.h"
#include "store/seen_messages.h"

namespace tidemill {
namespace {

constexpr const char* kUploadPrefix = "upload-";
constexpr const char* kReplacementPrefix = "replacement-";
constexpr Nanos kRetryAfter = 10 * kSecond;
// A checkpoint is due early once the journal has grown by this much, which bounds the time that a recovery takes.
constexpr uint64_t kMostJournalBytes = uint64_t{1} << 30;

uint64_t DroppedOf(const ModelStatus& status) { return status.learner.samples[static_cast<size_t>(Outcome::kDropped)]; }

}  // namespace

JournalCheckpointer::JournalCheckpointer(const LearnerOptions& options, DataDir& data_dir, Path folder,
                                         Journal& journal, Model& model, ModelRuntime& runtime,
                                         const CheckpointHeader& restored)
    : options_(options),
      data_dir_(data_dir),
      journal_(journal),
      model_(model),
      runtime_(runtime),
      writer_(options_, std::move(folder), runtime.worker()),
      position_(restored.position),
      dropped_(restored.dropped),
      recovered_(journal.last() > restored.position) {
  for (const auto& [number, path] : NumberedPaths(writer_.folder().path(), kUploadPrefix, kUnfinished)) Discard(path);
  for (const char* suffix : {"", kUnfinished}) {
    for (const auto& [number, path] : NumberedPaths(writer_.folder().path(), kReplacementPrefix, suffix)) Discard(path);
  }
  if (const std::vector<Checkpoint> all = List(); !all.empty()) {
    writer_.NoteFound(all.back().header.time, all.back().bytes);
  }
}

JournalCheckpointer::~JournalCheckpointer() { data_dir_.Reserve(-reserved_); }

void JournalCheckpointer::Start() {
  thread_ = std::thread([this] { Run(); });
}

void JournalCheckpointer::Stop() {
  requests_.Close();
  if (thread_.joinable()) thread_.join();
}

absl::Status JournalCheckpointer::Finish() {
  const ModelStatus status = model_.status();
  const bool same = status.position == position_ && status.changes == changes_ && DroppedOf(status) == dropped_;
  return same ? absl::OkStatus() : WriteAndPrune().status();
}

void JournalCheckpointer::Write(Done done) {
  requests_.Add({std::move(done), [this] { return WriteAndPrune(); }});
}

void JournalCheckpointer::Rollback(uint64_t id, Done done) {
  const auto run = [this, id]() -> absl::StatusOr<Checkpoint> {
    const std::vector<Checkpoint> all = List();
    const auto found = std::ranges::find(all, id, &Checkpoint::id);
    if (found != all.end()) return Replace(found->path, absl::StrCat("checkpoint ", id));
    return absl::NotFoundError(absl::StrCat("model ", options_.schema.model, " has no checkpoint ", id));
  };
  requests_.Add({std::move(done), run});
}

void JournalCheckpointer::Load(const Path& upload, Done done) {
  const auto discard = [upload, done = std::move(done)](const absl::StatusOr<Checkpoint>& outcome) {
    Discard(upload);
    done(outcome);
  };
  requests_.Add({discard, [this, upload] { return Replace(upload, "the checkpoint that was sent"); }});
}

absl::StatusOr<File> JournalCheckpointer::NewUpload() {
  return File::Open(NumberedPath(writer_.folder().path(), kUploadPrefix, ++uploads_) += kUnfinished,
                    O_WRONLY | O_CREAT | O_TRUNC);
}

void JournalCheckpointer::Run() {
  pthread_setname_np(pthread_self(), "checkpoint");
  setpriority(PRIO_PROCESS, gettid(), 10);  // on Linux this is the thread's alone: answers come first
  while (!requests_.closed()) {
    for (const CheckpointRequests::Request& request : requests_.TakeAll()) request.done(request.run());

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
  absl::StatusOr<CheckpointWriter::Draft> draft = writer_.Begin();
  if (draft.ok()) draft->header.dropped = DroppedOf(before);
  absl::StatusOr<Checkpoint> written = draft.ok() ? writer_.Finish(*draft) : draft.status();

  tried_ = SteadyTime();
  failing_ = !written.ok();
  if (failing_) {
    writer_.NoteFailure();
    Log(Severity::kError,
        absl::StrCat("model ", options_.schema.model, " could not write a checkpoint: ", written.status().message()));
    return written;
  }
  position_ = draft->status.position;
  changes_ = draft->status.changes;
  journal_bytes_ = before.storage.journal_bytes;
  dropped_ = DroppedOf(before);
  recovered_ = before.storage.recovering;
  writer_.NoteStored(*written, began);
  return written;
}

absl::StatusOr<Checkpoint> JournalCheckpointer::WriteAndPrune() {
  absl::StatusOr<Checkpoint> written = WriteNow();
  if (written.ok()) journal_.Trim(writer_.folder().Prune(data_dir_.options()));
  return written;
}

// All that needs room on the disk comes before the model is replaced. No checkpoint is pruned here, so that one who has
// gone back too little can go further.
absl::StatusOr<Checkpoint> JournalCheckpointer::Replace(const Path& path, const std::string& name) {
  const Nanos began = SteadyTime();
  const std::string& model = options_.schema.model;
  const CheckpointFolder& folder = writer_.folder();
  const auto refusal = [&](const absl::Status& why, const char* remark) {
    return absl::Status(why.code(), absl::StrCat("model ", model, " cannot use ", name, remark, ": ", why.message()));
  };
  absl::StatusOr<RestoredModel> read = ReadCheckpoint(path, options_);
  if (!read.ok()) return refusal(read.status(), "");

  // Twice, or falling back from a damaged checkpoint would bring back what was replaced.
  const std::array copies = {NumberedPath(folder.path(), kReplacementPrefix, 1),
                             NumberedPath(folder.path(), kReplacementPrefix, 2)};
  const absl::Cleanup discard = [&] { std::ranges::for_each(copies, Discard); };
  const absl::StatusOr<Checkpoint> undo = [&]() -> absl::StatusOr<Checkpoint> {
    for (const Path& copy : copies) {
      TIDEMILL_RETURN_IF_ERROR(read->learner->BeginSnapshot());
      TIDEMILL_RETURN_IF_ERROR(WriteCheckpoint(copy, CheckpointHeader::Of(options_, {}, 0), PiecesOf(*read->learner)));
    }
    return WriteNow();
  }();
  if (!undo.ok()) return refusal(undo.status(), ", and stays as it was");

  const ModelStatus begun = runtime_.Replace(std::move(read->learner));
  SeenMessages::ForgetAll(folder.path());
  Log(Severity::kWarning,
      absl::StrCat("model ", model, " now runs from ", name, "; checkpoint ", undo->id, " has it as it was before"));
  Checkpoint newest{.header = CheckpointHeader::Of(options_, begun.learner, begun.position)};
  newest.header.dropped = dropped_;
  for (const Path& copy : copies) {
    absl::StatusOr<Checkpoint> adopted = folder.Adopt(copy, newest.header);
    failing_ = !adopted.ok();  // so another is due soon
    if (failing_) {
      writer_.NoteFailure();
      const std::string why = Message(adopted.status());
      if (newest.id == 0) newest.problem = "it is not stored yet, so a crash would undo it: " + why;
      Log(Severity::kError, absl::StrCat("model ", model, " could not write a checkpoint: ", why));
      break;
    }
    newest = *std::move(adopted);
    writer_.NoteStored(newest, began);
  }
  if (!failing_) {
    position_ = begun.position;
    changes_ = begun.changes;
    journal_.Trim(position_);
  }
  newest.undo_id = undo->id;
  return newest;
}

}  // namespace tidemill
