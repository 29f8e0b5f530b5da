#include "pipeline/checkpoint/checkpoint_writer.h"

#include <string>
#include <utility>

#include "base/status.h"

namespace tidemill {

absl::StatusOr<CheckpointWriter::Draft> CheckpointWriter::Begin(const std::function<void()>& meanwhile) {
  TIDEMILL_ASSIGN_OR_RETURN(Worker::BegunSnapshot snapshot, worker_.BeginSnapshot(meanwhile));
  CheckpointHeader header = CheckpointHeader::Of(options_, snapshot.status.learner, snapshot.status.position);
  return Draft{std::move(header), std::move(snapshot.status), std::move(snapshot.pipe)};
}

absl::StatusOr<Checkpoint> CheckpointWriter::Finish(const Draft& draft) {
  const auto next = [&](std::string& piece) { return draft.pipe->Next(piece); };
  const absl::Status secured = worker_.delivery().SecureIncidents();
  absl::StatusOr<Checkpoint> written = secured.ok() ? folder_.Write(draft.header, next) : secured;
  for (std::string unwritten; next(unwritten).value_or(false);) {
  }
  return written;
}

void CheckpointWriter::NoteFound(Nanos time, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  status_.checkpoint_time = time;
  status_.checkpoint_bytes = bytes;
}

void CheckpointWriter::NoteStored(const Checkpoint& checkpoint, Nanos began) {
  const std::lock_guard lock(mutex_);
  ++status_.checkpoints;
  status_.checkpoint_time = checkpoint.header.time;
  status_.checkpoint_bytes = checkpoint.bytes;
  status_.checkpoint_seconds = ToSeconds(SteadyTime() - began);
}

void CheckpointWriter::NoteFailure() {
  const std::lock_guard lock(mutex_);
  ++status_.checkpoint_failures;
}

void CheckpointWriter::ReadStatus(StorageStatus& status) const {
  const std::lock_guard lock(mutex_);
  status.checkpoints = status_.checkpoints;
  status.checkpoint_failures = status_.checkpoint_failures;
  status.checkpoint_time = status_.checkpoint_time;
  status.checkpoint_bytes = status_.checkpoint_bytes;
  status.checkpoint_seconds = status_.checkpoint_seconds;
}

}  // namespace tidemill
