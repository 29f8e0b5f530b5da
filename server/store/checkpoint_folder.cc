#include "store/checkpoint_folder.h"

#include <absl/strings/str_cat.h>

#include <set>

#include "base/log.h"
#include "base/status.h"
#include "store/frames.h"
#include "store/journal.h"

namespace tidemill {
namespace {

constexpr const char* kCheckpointPrefix = "checkpoint-";
constexpr const char* kDamaged = ".damaged";

}  // namespace

absl::Status ExplainRefusal(const std::string& model, const Path& path, const absl::Status& error) {
  const std::string cure = absl::StrCat(
      ". Nothing was overwritten. Change the configuration back, or to start afresh "
      "rename the model or move ",
      path.parent_path().string(), " away");
  return {error.code(), absl::StrCat("model ", model, " cannot use ", path.string(), ": ", error.message(),
                                     absl::IsInvalidArgument(error) ? cure : "")};
}

std::vector<Checkpoint> CheckpointFolder::List() const {
  std::vector<Checkpoint> checkpoints;
  for (const auto& [id, path] : NumberedPaths(path_, kCheckpointPrefix))
    checkpoints.push_back(InspectCheckpoint(id, path));
  return checkpoints;
}

absl::StatusOr<RestoredModel> CheckpointFolder::RestoreNewest(const LearnerOptions& options) const {
  const std::string& name = options.schema.model;
  RestoredModel model;
  std::vector<Path> damaged;
  for (auto paths = NumberedPaths(path_, kCheckpointPrefix); !model.learner && !paths.empty();
       paths.erase(--paths.end())) {
    const Path& path = paths.rbegin()->second;
    absl::StatusOr<RestoredModel> read = ReadCheckpoint(path, options);
    if (read.ok()) {
      model = *std::move(read);
      Log(Severity::kInfo, absl::StrCat("model ", name, " carries on from ", path.string(), ", with ",
                                        model.header.samples, " samples of ", model.header.devices, " devices"));
    } else if (absl::IsDataLoss(read.status())) {
      damaged.push_back(path);
      Log(Severity::kError, absl::StrCat("model ", name, ": ", path.string(), " is damaged (", read.status().message(),
                                         "); falling back to the state before it, with the journal"));
    } else {
      return ExplainRefusal(name, path, read.status());
    }
  }
  if (!model.learner) {
    if (!damaged.empty() && !Journal::ReachesBackToTheStart(path_)) {
      return absl::DataLossError(
          absl::StrCat("every checkpoint in ", path_.string(),
                       " is damaged. Put a backup there, or move the folder away to start afresh"));
    }
    TIDEMILL_ASSIGN_OR_RETURN(model.learner, Learner::Create(options));
  }
  for (const Path& path : damaged) {
    std::error_code error;
    std::filesystem::rename(path, Path(path) += kDamaged, error);
    TIDEMILL_RETURN_IF_ERROR(FileError("set aside", path, error));
  }
  for (const auto& [id, path] : NumberedPaths(path_, kCheckpointPrefix, kUnfinished)) Discard(path);
  return model;
}

uint64_t CheckpointFolder::NextId() const {
  std::map<uint64_t, Path> used = NumberedPaths(path_, kCheckpointPrefix);
  used.merge(NumberedPaths(path_, kCheckpointPrefix, kDamaged));
  return used.empty() ? 1 : used.rbegin()->first + 1;
}

absl::StatusOr<Checkpoint> CheckpointFolder::Write(const CheckpointHeader& header, const NextPiece& next) const {
  const uint64_t id = NextId();
  const Path path = NumberedPath(path_, kCheckpointPrefix, id);
  TIDEMILL_RETURN_IF_ERROR(WriteCheckpoint(path, header, next));
  return InspectCheckpoint(id, path);
}

absl::StatusOr<Checkpoint> CheckpointFolder::Adopt(const Path& path, CheckpointHeader header) const {
  std::string frame;
  Archive::Writing(frame)(header);
  TIDEMILL_RETURN_IF_ERROR(RewriteFirstFrame(path, frame));
  const uint64_t id = NextId();
  const Path adopted = NumberedPath(path_, kCheckpointPrefix, id);
  std::error_code error;
  std::filesystem::rename(path, adopted, error);
  TIDEMILL_RETURN_IF_ERROR(FileError("rename", path, error));
  TIDEMILL_RETURN_IF_ERROR(SyncPath(path_));
  return InspectCheckpoint(id, adopted);
}

uint64_t CheckpointFolder::Prune(const StoreOptions& options) const {
  std::vector<Checkpoint> checkpoints = List();
  std::erase_if(checkpoints, [](const Checkpoint& each) { return !each.problem.empty(); });
  std::set<Nanos> days;  // that have one
  int earlier_days = 0;
  for (int age = 0; age < std::ssize(checkpoints); ++age) {
    const Checkpoint& checkpoint = checkpoints.rbegin()[age];
    const bool last_of_its_day = days.insert(checkpoint.header.time / kDay).second;
    if (age < options.keep_checkpoints || (last_of_its_day && earlier_days++ < options.keep_days)) continue;
    Discard(checkpoint.path);
  }
  return checkpoints.size() < 2 ? 0 : checkpoints.rbegin()[1].header.position;
}

}  // namespace tidemill
