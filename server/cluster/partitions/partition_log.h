#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "cluster/partitions/partition_reader.h"
#include "store/file.h"

namespace tidemill::cluster {

// A worker's stream of commands: those of the partitions that it reads, each in its order, and those of its own clock.
class PartitionLog final : public SampleLog {
 public:
  // `answered` is a file in which it notes which results have been published. `answer` is called on the delivery thread
  // for each command that came over gRPC.
  PartitionLog(const Member& member, size_t capacity, Doorbell& worker, File answered,
               std::function<void(StreamCommand&)> answer);

  // One thread at a time may call these four. With `recovery`, the log is recovering until the partition has caught up.
  void Open(uint64_t cluster, const PartitionMark& mark, bool recovery);
  // Returns when all that was read from them is done.
  void Shut(const std::vector<int>& partitions);
  std::vector<int> open() const;
  // How far the worker has got. For a partition that is open, only on the worker's thread.
  PartitionMark MarkOf(int partition) const { return taken_[partition]; }

  // The fleet's stream is read from when the worker has a model until it stops, if that has values known ahead. It is
  // not among those that are open(). These are for the same thread.
  void OpenFleet(uint64_t cluster, const std::vector<PartitionMark>& marks);
  void ShutFleet() { fleet_.reset(); }
  bool read_fleet() const { return read_fleet_; }
  bool fleet_behind() const { return fleet_ && !fleet_->caught_up(); }

  // Whether the partition is open, and has caught up.
  bool Serves(int partition) const;

  absl::StatusOr<Admission> Append(Command& command) override { return queue_->Append(command); }
  Command* Take() override;
  void Release(size_t weight) override { queue_->Release(weight); }
  size_t depth() const override { return queue_->depth(); }
  bool full(bool from_broker) const override { return queue_->full(from_broker); }
  bool recovering() const override;
  void NoteAnswered(uint64_t position) override;
  // False while any partition is behind, or on its way in.
  bool open_to_broker() const override;
  // Requires `status.cluster`.
  void ReadStatus(ModelStatus& status) const override;

 private:
  void OnDone(StreamCommand& command);
  Place ReadAnswered(uint32_t partition) const;

  const Member& member_;
  const std::unique_ptr<SampleLog> queue_;
  const std::function<void(StreamCommand&)> answer_;
  Intake intake_;
  std::vector<PartitionMark> taken_;  // by partition

  const File answered_;
  std::atomic<uint64_t> cluster_ = 0;
  std::vector<PartitionMark> unwritten_;  // to that file

  std::unique_ptr<PartitionReader> fleet_;
  bool read_fleet_ = false;  // ever, so that it has a mark

  mutable std::mutex mutex_;
  std::map<int, std::unique_ptr<PartitionReader>> readers_;
  mutable std::set<int> recovering_;
};

}  // namespace tidemill::cluster
