#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "pipeline/worker.h"
#include "store/checkpoint_folder.h"

namespace tidemill {

// Writes a running learner's snapshots to its folder while the worker goes on, and keeps the figures about them. When
// one is due, and when it counts as stored, is the owner's to say. One thread at a time may write; any may do the rest.
class CheckpointWriter {
 public:
  // A snapshot that the worker has begun.
  struct Draft {
    CheckpointHeader header;  // which the caller may add to
    ModelStatus status;       // the worker's, at the start
    std::shared_ptr<SnapshotPipe> pipe;
  };

  // `options` must outlive it.
  CheckpointWriter(const LearnerOptions& options, Path folder, Worker& worker)
      : options_(options), folder_(std::move(folder)), worker_(worker) {}

  const CheckpointFolder& folder() const { return folder_; }

  // Fails only if the model has. `meanwhile` is as Worker::BeginSnapshot takes it. Finish must follow.
  absl::StatusOr<Draft> Begin(const std::function<void()>& meanwhile = nullptr);
  // The worker's snapshot has ended on return, whether or not the file could be written. It is not written before the
  // incidents that led up to it are stored.
  absl::StatusOr<Checkpoint> Finish(const Draft& draft);

  // The newest checkpoint, which an earlier process wrote.
  void NoteFound(Nanos time, uint64_t bytes);
  // `began` is a SteadyTime.
  void NoteStored(const Checkpoint& checkpoint, Nanos began);
  void NoteFailure();
  // Fills the fields about checkpoints.
  void ReadStatus(StorageStatus& status) const;

 private:
  const LearnerOptions& options_;
  const CheckpointFolder folder_;
  Worker& worker_;

  mutable std::mutex mutex_;
  StorageStatus status_;
};

}  // namespace tidemill
