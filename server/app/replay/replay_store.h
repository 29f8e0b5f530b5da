#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>

#include "store/checkpoint_folder.h"
#include "store/data_dir.h"
#include "store/journal.h"

namespace tidemill {

// How far a replay has come, so that the same command can go on from there.
struct Bookmark {
  void Count(Sample& row);
  void Transfer(Archive& archive) { archive(rows, first_row, all_rows, output, output_bytes, labels); }

  uint64_t rows = 0;
  uint64_t first_row = 0, all_rows = 0;  // fingerprints, which start from the ShuffleFingerprint
  std::string output;                    // its absolute path, or empty for standard output
  uint64_t output_bytes = 0;
  std::string labels;  // the stored LabelSchedule, if there is one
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
