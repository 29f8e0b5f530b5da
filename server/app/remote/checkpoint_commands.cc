// `checkpoint`, `checkpoints`, `rollback` and `load`.
#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "app/remote/remote.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

std::string CheckpointLine(const v1::Checkpoint& checkpoint) {
  if (!checkpoint.problem().empty()) return fmt::format("{:>5}  damaged: {}\n", checkpoint.id(), checkpoint.problem());
  std::string time;
  AppendTime(checkpoint.time_unix_nano() / kSecond * kSecond, time);
  return fmt::format("{:>5}  {}  {} samples, {} steps, {} devices  {:.1f} MB  {}\n", checkpoint.id(), time,
                     Grouped(checkpoint.samples()), Grouped(checkpoint.steps()), Grouped(checkpoint.devices()),
                     static_cast<double>(checkpoint.bytes()) / 1e6, checkpoint.path());
}

absl::Status PrintReplaced(const absl::StatusOr<v1::Checkpoint>& now, bool json) {
  TIDEMILL_RETURN_IF_ERROR(now.status());
  if (!now->problem().empty()) Log(Severity::kWarning, "the model was replaced, but " + now->problem());
  if (json) return Print(JsonLine(*now));
  return Print(fmt::format("The model now has {} samples of {} devices. To undo this, roll back to checkpoint {}.\n",
                           Grouped(now->samples()), Grouped(now->devices()), now->undo_id()));
}

}  // namespace

absl::Status RunCheckpoint(const RemoteArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  TIDEMILL_ASSIGN_OR_RETURN(const v1::Checkpoint checkpoint, remote.client->WriteCheckpoint(remote.model));
  return Print(args.json ? JsonLine(checkpoint) : CheckpointLine(checkpoint));
}

absl::Status RunCheckpoints(const RemoteArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  TIDEMILL_ASSIGN_OR_RETURN(const v1::ListCheckpointsResponse list, remote.client->ListCheckpoints(remote.model));
  if (args.json) return Print(JsonLine(list));
  std::string text;
  for (const v1::Checkpoint& checkpoint : list.checkpoints()) text += CheckpointLine(checkpoint);
  return Print(text.empty() ? "There is no checkpoint yet.\n" : text);
}

absl::Status RunRollback(const RollbackArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  return PrintReplaced(remote.client->Rollback(remote.model, args.checkpoint), args.json);
}

absl::Status RunLoad(const LoadArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  std::ifstream file(args.file, std::ios::binary);
  if (file.peek(); !file)
    return absl::InvalidArgumentError(fmt::format("cannot read {}: {}", Quoted(args.file), std::strerror(errno)));
  return PrintReplaced(remote.client->LoadCheckpoint(remote.model, file), args.json);
}

}  // namespace tidemill
