#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cluster/membership/member.h"
#include "cluster/messages.h"
#include "pipeline/command.h"
#include "pipeline/drop_counter.h"
#include "pipeline/options.h"

namespace tidemill::cluster {

// Cuts the commands that this worker is sent into parts, stores each in its partition, and puts the answers of the
// partitions' owners together again. Commands are done as their answers come, so one that waits for a dead worker holds
// up no other. Thread-safe.
//
// A partition has one message on its way at a time, which is sent again under the same id until the stream has it. So a
// retry neither repeats nor reorders, and what gathers meanwhile travels together.
class Gateway {
 public:
  Gateway(const Member& member, const BatchOptions& batch);

  // As Model::Submit, for samples, labels, known values and resets. A kTrainBatch goes whole to the partition `home`.
  // The fleet's known values are done when all of `workers` have answered, or a moment after the first has.
  absl::StatusOr<Admission> Submit(Command& command, int home, const std::vector<int>& workers);
  // What a stream said to the message that began with this number.
  void OnStored(int partition, uint64_t first, std::string_view verdict);
  void OnAnswer(Answer& answer);
  // Sends again what is overdue, and gives up on what is too old. Call it a few times a second.
  void Tick();
  // Refuses new commands, waits a little for those that are open, and fails the rest.
  void Stop();

  const DropCounter& dropped() const { return dropped_; }
  // For how long the oldest message that no stream has confirmed has been on its way.
  Nanos longest_unstored();

 private:
  struct Call {
    Command* command;
    Nanos deadline;
    size_t open = 0;  // parts
    bool waiting = false;
  };
  struct Part {
    int partition = 0;
    std::vector<uint32_t> places;  // of its samples, labels or known values, in the command
    std::string record;            // until it is sent
    std::shared_ptr<Call> call;
    // Only in the fleet's stream.
    std::vector<int> awaited;  // workers
    Nanos awaited_until = kNever;
    size_t weight() const { return std::max<size_t>(1, places.size()); }
  };
  // To one partition. Numbers below `stored` are in the stream, and from there to `sent` they are on their way.
  struct Lane {
    std::map<uint64_t, Part> open;  // by number
    uint64_t stored = 0, sent = 0, next = 0;
    size_t weight = 0;
    std::string message;
    Nanos sent_at = 0, retry_at = 0, retry_after = 0;
    Nanos recall_at = 0;
    Nanos refusing_until = 0;
  };
  using Finished = std::vector<std::shared_ptr<Call>>;

  absl::StatusOr<std::vector<Part>> Cut(Command& command, int home) const;
  absl::Status CheckRoom(const std::vector<Part>& parts) const;
  void SendNext(int partition);
  void Send(int partition);
  void StopAwaiting(Nanos now, Finished& finished);
  void Expire(int partition, Nanos now, Finished& finished);
  void Close(Lane& lane, uint64_t number, const absl::Status& status, Finished& finished);
  void Finish(const Finished& finished);

  const Member& member_;
  const BatchOptions batch_;
  const uint64_t shape_;
  const size_t names_bytes_;  // of Calls with no record

  std::mutex mutex_;
  std::vector<Lane> lanes_;  // by partition, and then the fleet's
  bool stopping_ = false;
  std::atomic<int64_t> calls_ = 0;
  DropCounter dropped_;
  LimitedLog log_;
};

}  // namespace tidemill::cluster
