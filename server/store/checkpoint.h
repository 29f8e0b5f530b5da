#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "learn/learner.h"
#include "store/file.h"

namespace tidemill {

// How far a worker of a cluster has got in one partition.
struct PartitionMark {
  void Transfer(Archive& archive) { archive(partition, sequence, entry, relayed, relayed_time); }

  uint32_t partition = 0;
  // What comes next: this entry, counted from 0, of this message of the partition's stream.
  uint64_t sequence = 1;
  uint32_t entry = 0;
  // The number and time that NATS gave the last MQTT message of QoS 1, by which a copy of one is known.
  uint64_t relayed = 0;
  Nanos relayed_time = 0;
};

// What a checkpoint says of itself, before the learner's snapshot.
struct CheckpointHeader {
  // Of a snapshot that begins now.
  static CheckpointHeader Of(const LearnerOptions& options, const LearnerStats& stats, uint64_t position);
  void Transfer(Archive& archive) {
    archive(position, time, samples, steps, devices, dropped, bookmark, compatibility);
    if (archive.reading() ? !archive.at_end() : cluster != 0) archive(cluster, copy, partitions);
  }

  uint64_t position = 0;  // of the last command that is in it
  Nanos time = 0;
  uint64_t samples = 0, steps = 0, devices = 0;
  uint64_t dropped = 0;  // samples that never reached the learner
  std::string bookmark;  // where an unfinished replay stands
  Compatibility compatibility;

  // Only a worker of a cluster stores these. The two numbers are random, and never 0.
  uint64_t cluster = 0;
  uint64_t copy = 0;  // names this checkpoint in JetStream
  std::vector<PartitionMark> partitions;
};

struct Checkpoint {
  uint64_t id = 0;  // counts a model's checkpoints from 1
  Path path;
  uint64_t bytes = 0;
  CheckpointHeader header;
  std::string problem;   // why the header could not be read
  uint64_t undo_id = 0;  // in the answer to a rollback or load: of the model as it was before
};

struct RestoredModel {
  std::unique_ptr<Learner> learner;
  CheckpointHeader header;
};

absl::Status WriteCheckpoint(const Path& path, CheckpointHeader header, const Learner::NextPiece& next);
// Reads no more than the header.
Checkpoint InspectCheckpoint(uint64_t id, const Path& path);
// DataLoss if it is damaged, InvalidArgument if it is not of such a model, and FailedPrecondition if it is too new.
absl::StatusOr<RestoredModel> ReadCheckpoint(const Path& path, const LearnerOptions& options);

// The pieces of a snapshot that `learner` has begun, for a caller who owns the learner.
Learner::NextPiece PiecesOf(Learner& learner);

}  // namespace tidemill
