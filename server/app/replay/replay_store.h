#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>

#include "store/checkpoint_folder.h"
#include "store/data_dir.h"
#include "store/journal.h"

namespace tidemill {

// How much of one of a replay's outputs is on the disk.
struct WrittenFile {
  void Transfer(Archive& archive) { archive(path, bytes); }

  std::string path;  // absolute, or empty for standard output
  uint64_t bytes = 0;
};

// How far a replay has come, so that the same command can go on from there.
struct Bookmark {
  void Count(Sample& row);
  void Transfer(Archive& archive) {
    version = archive.version();
    archive(rows, first_row, all_rows, output, labels);
    if (archive.version() >= 3) archive(incidents);
  }

  uint64_t rows = 0;
  uint64_t first_row = 0, all_rows = 0;  // fingerprints, which start from the ShuffleFingerprint
  WrittenFile output, incidents;
  std::string labels;                 // what BacktestLabels stores
  uint32_t version = kFormatVersion;  // of `labels`
};

// A model in a data_dir, for `replay --save`. From Open on, the first SIGINT or SIGTERM only sets `interrupted`.
class ReplayStore {
 public:
  // With all that a service left in its journal applied.
  static absl::StatusOr<std::unique_ptr<ReplayStore>> Open(const StoreOptions& store, const LearnerOptions& options);

  Learner& learner() { return *model_.learner; }
  // Of a replay that did not finish.
  std::optional<Bookmark> bookmark() const;
  static bool interrupted();
  bool due() const { return SteadyTime() - saved_ >= data_dir_->options().checkpoint_interval; }
  // With no bookmark once the replay is finished.
  absl::StatusOr<Checkpoint> Save(Bookmark* bookmark);

 private:
  ReplayStore(LearnerOptions options, std::unique_ptr<DataDir> data_dir, Path folder)
      : options_(std::move(options)), data_dir_(std::move(data_dir)), folder_(std::move(folder)) {}

  const LearnerOptions options_;
  const std::unique_ptr<DataDir> data_dir_;
  const CheckpointFolder folder_;
  RestoredModel model_;
  std::unique_ptr<Journal> journal_;
  Nanos saved_ = SteadyTime();
};

}  // namespace tidemill
