#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <vector>

#include "store/checkpoint.h"
#include "store/options.h"

namespace tidemill {

// One model's checkpoints. Any thread may list them; one at a time may do the rest.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(Path path) : path_(std::move(path)) {}

  const Path& path() const { return path_; }
  // Oldest first.
  std::vector<Checkpoint> List() const;

  // The newest that is whole, or a new learner if there never was one. It logs each damaged one that it passes, and
  // once it has a learner sets them aside. If all are damaged, the journal must reach back to the first sample.
  absl::StatusOr<RestoredModel> RestoreNewest(const LearnerOptions& options) const;
  absl::StatusOr<Checkpoint> Write(const CheckpointHeader& header, const NextPiece& next) const;
  // Makes a checkpoint that was written to `path`, in this folder, the newest. `header` takes the place of its own,
  // from which it may differ only in numbers. It needs no room on the disk.
  absl::StatusOr<Checkpoint> Adopt(const Path& path, CheckpointHeader header) const;

  // Removes those that `options` does not keep. Returns the position after which the journal is still needed, which is
  // that of the newest but one, to fall back on.
  uint64_t Prune(const StoreOptions& options) const;

 private:
  uint64_t NextId() const;

  Path path_;
};

// `error`, from stored state at `path` that `model` cannot use, with what to do about it.
absl::Status ExplainRefusal(const std::string& model, const Path& path, const absl::Status& error);

}  // namespace tidemill
