#include "store/checkpoint.h"

#include "base/status.h"
#include "store/frames.h"

namespace tidemill {
namespace {

constexpr size_t kPieceBytes = size_t{1} << 20;

absl::StatusOr<FrameReader> OpenCheckpoint(const Path& path, CheckpointHeader& header) {
  TIDEMILL_ASSIGN_OR_RETURN(FrameReader reader, FrameReader::Open(path));
  std::string frame;
  TIDEMILL_RETURN_IF_ERROR(reader.Next(frame).status());
  Archive archive = Archive::Reading(frame);
  archive(header);
  if (!archive.ok()) return absl::DataLossError("it is not a checkpoint");
  return reader;
}

}  // namespace

CheckpointHeader CheckpointHeader::Of(const LearnerOptions& options, const LearnerStats& stats, uint64_t position) {
  return {.position = position,
          .time = WallTime(),
          .samples = stats.samples[static_cast<size_t>(Outcome::kAccepted)],
          .steps = stats.steps,
          .devices = stats.devices,
          .compatibility = Compatibility::Of(options)};
}

absl::Status WriteCheckpoint(const Path& path, CheckpointHeader header, const Learner::NextPiece& next) {
  TIDEMILL_ASSIGN_OR_RETURN(const std::unique_ptr<FrameWriter> writer, FrameWriter::Create(path));
  std::string piece;
  Archive::Writing(piece)(header);
  for (bool more = true; more;) {
    TIDEMILL_RETURN_IF_ERROR(writer->Add(piece));
    TIDEMILL_ASSIGN_OR_RETURN(more, next(piece));
  }
  return writer->Commit();
}

Checkpoint InspectCheckpoint(uint64_t id, const Path& path) {
  Checkpoint checkpoint{.id = id, .path = path};
  const absl::StatusOr<FrameReader> reader = OpenCheckpoint(path, checkpoint.header);
  if (!reader.ok()) return {.id = id, .path = path, .problem = Message(reader.status())};
  checkpoint.bytes = reader->file_size();
  return checkpoint;
}

absl::StatusOr<RestoredModel> ReadCheckpoint(const Path& path, const LearnerOptions& options) {
  RestoredModel model;
  TIDEMILL_ASSIGN_OR_RETURN(FrameReader reader, OpenCheckpoint(path, model.header));
  TIDEMILL_ASSIGN_OR_RETURN(model.learner, Learner::Create(options));
  TIDEMILL_RETURN_IF_ERROR(
      model.learner->Restore(model.header.compatibility, [&](std::string& piece) { return reader.Next(piece); }));
  return model;
}

Learner::NextPiece PiecesOf(Learner& learner) {
  return [&learner, more = true](std::string& piece) mutable -> absl::StatusOr<bool> {
    if (!more) return false;
    TIDEMILL_ASSIGN_OR_RETURN(more, learner.ContinueSnapshot(kPieceBytes, piece));
    return true;
  };
}

}  // namespace tidemill
