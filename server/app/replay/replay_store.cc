#include "app/replay/replay_store.h"

#include <bit>
#include <csignal>

#include "base/limits.h"
#include "base/random.h"
#include "base/status.h"
#include "pipeline/log/journal_log.h"

namespace tidemill {
namespace {

volatile std::sig_atomic_t signalled = 0;

void CatchFirstSignal() {
  struct sigaction action = {};
  action.sa_handler = [](int) { signalled = 1; };
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

}  // namespace

void Bookmark::Count(Sample& row) {
  std::string bytes;
  Archive archive = Archive::Writing(bytes);
  archive(row.device, row.id, row.time);
  if (row.values.size() <= kMaxInputs) {
    archive(row.values);
  } else {  // hashing a large window byte by byte would take longer than learning it
    uint64_t sum = 0;
    for (size_t i = 0; i < row.values.size(); ++i) sum += Mix(std::bit_cast<uint64_t>(row.values[i]) + i);
    archive(sum);
  }
  archive(row.categories, row.label);
  if (!row.text.empty() || !row.tokens.empty()) archive(row.text, row.tokens);
  all_rows = StableHash(bytes, all_rows);
  if (rows++ == 0) first_row = all_rows;
}

absl::StatusOr<std::unique_ptr<ReplayStore>> ReplayStore::Open(const StoreOptions& store,
                                                               const LearnerOptions& options) {
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<DataDir> data_dir, DataDir::Open(store));
  TIDEMILL_ASSIGN_OR_RETURN(const Path folder, data_dir->FolderOf(options.schema.model));
  std::unique_ptr<ReplayStore> made(new ReplayStore(options, std::move(data_dir), folder));
  TIDEMILL_ASSIGN_OR_RETURN(made->model_, made->folder_.RestoreNewest(options));
  uint64_t& position = made->model_.header.position;
  TIDEMILL_ASSIGN_OR_RETURN(made->journal_, Journal::Open(folder, options, position, /*sync_each=*/false));
  TIDEMILL_ASSIGN_OR_RETURN(position, CatchUp(options.schema.model, *made->journal_, position, made->learner()));
  TIDEMILL_RETURN_IF_ERROR(made->learner().SetLimits(LimitsOf(options)));
  ++position;  // which no journal has, so that none can pass for all that the model has learnt
  CatchFirstSignal();
  return made;
}

std::optional<Bookmark> ReplayStore::bookmark() const {
  Bookmark bookmark;
  Archive archive = Archive::Reading(model_.header.bookmark, model_.header.compatibility.version);
  archive(bookmark);
  return archive.ok() ? std::optional(bookmark) : std::nullopt;
}

bool ReplayStore::interrupted() { return signalled != 0; }

absl::StatusOr<Checkpoint> ReplayStore::Save(Bookmark* bookmark) {
  TIDEMILL_RETURN_IF_ERROR(learner().BeginSnapshot());
  LearnerStats stats;
  learner().ReadStats(stats);
  CheckpointHeader header = CheckpointHeader::Of(options_, stats, model_.header.position);
  header.dropped = model_.header.dropped;
  if (bookmark != nullptr) Archive::Writing(header.bookmark)(*bookmark);
  TIDEMILL_ASSIGN_OR_RETURN(Checkpoint checkpoint, folder_.Write(header, PiecesOf(learner())));
  journal_->Trim(folder_.Prune(data_dir_->options()));
  saved_ = SteadyTime();
  return checkpoint;
}

}  // namespace tidemill
