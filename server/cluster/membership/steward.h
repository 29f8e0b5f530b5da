#pragma once

#include <absl/status/statusor.h>

#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "cluster/membership/claimant.h"
#include "cluster/membership/roster.h"
#include "cluster/partitions/partition_log.h"
#include "pipeline/checkpoint/checkpoint_requests.h"
#include "pipeline/checkpoint/checkpoint_writer.h"
#include "pipeline/checkpoint/checkpointer.h"
#include "pipeline/model_runtime.h"
#include "store/data_dir.h"

namespace tidemill::cluster {

// The thread that joins a cluster, writes checkpoints, and takes and hands over partitions. Thread-safe.
//
// A checkpoint counts only once it is in JetStream and the roster names it. Whoever gets a partition takes the devices
// and the mark from the copy that the roster names for it, and reads on from there. So a restart, a lost volume, a
// hand-over and a worker that never returns are all the same case.
class Steward final : public Checkpointer {
 public:
  Steward(Member& member, DataDir& data_dir, Path folder, RosterSeat& seat, PartitionLog& log, ModelRuntime& runtime);

  void Start();
  void Wake() { doorbell_.Ring(); }
  // Shuts the partitions, with `save` stores a last checkpoint, and gives up the seat.
  void Stop(bool save);
  // Requires `status.cluster`.
  void ReadStatus(ModelStatus& status) const;

  std::vector<Checkpoint> List() const override { return writer_.folder().List(); }
  void Write(Done done) override;
  void Rollback(uint64_t id, Done done) override;
  void Load(const Path& upload, Done done) override;
  absl::StatusOr<File> NewUpload() override;
  absl::Status CheckRoom() override { return data_dir_.CheckRoom(); }

 private:
  // A checkpoint that the roster does not name yet.
  struct Unsent {
    Checkpoint checkpoint;
    uint64_t generation = 0;
    Nanos began = 0;
    std::vector<int> leaving;  // partitions to give up with it
    std::optional<Copy> copy;  // once it is uploaded
  };

  void Run();
  absl::Status Step();
  std::vector<int> Leaving(const Roster& roster) const;
  absl::Status Begin(const Roster& roster);
  absl::Status Acquire(const Roster& roster);
  absl::StatusOr<RestoredModel> Fetch(const Copy& copy, const LearnerOptions& options);
  absl::Status StartFrom(RestoredModel& model, const std::vector<int>& partitions, const Roster& roster);
  absl::Status Open(const std::vector<int>& partitions, const std::vector<PartitionMark>& marks, const Roster& roster);
  bool Due(const Roster& roster) const;
  // Of the partitions that are open, and of `shut`.
  absl::StatusOr<Unsent> Save(const Roster& roster, const std::vector<int>& shut);
  // Aborted once hand-overs have failed for `handover_timeout`.
  absl::Status BearWith(const absl::Status& failure);
  absl::Status HandOver(const Roster& roster, const std::vector<int>& leaving);
  absl::Status Commit();
  void SetObstacle(std::string obstacle);
  bool stopping() const { return requests_.closed(); }
  DeviceFilter Among(const std::vector<int>& partitions, bool wanted) const;

  Member& member_;
  const int me_;
  DataDir& data_dir_;
  RosterSeat& seat_;
  PartitionLog& log_;
  ModelRuntime& runtime_;
  Worker& worker_;
  CheckpointWriter writer_;
  Claimant claimant_;

  bool begun_ = false;
  bool loose_limits_ = false;  // the learner has those of an earlier run, until it has caught up
  bool recovery_ = true;       // until its first partitions are open
  std::optional<Unsent> unsent_;
  std::vector<CheckpointRequests::Request> served_;  // which a checkpoint begun after `asked_` answers
  Nanos asked_ = 0;
  Nanos stuck_since_ = kNever;  // hand-overs have failed
  // As at the last checkpoint.
  uint64_t changes_ = 0;
  bool training_ = true;
  Nanos saved_ = SteadyTime();
  bool adopted_ = false;  // since then
  LimitedLog complaints_;

  mutable std::mutex mutex_;
  std::string obstacle_ = "the worker is joining its cluster";
  Doorbell doorbell_;
  CheckpointRequests requests_{doorbell_};
  std::thread thread_;
};

}  // namespace tidemill::cluster
