#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/archive.h"
#include "cluster/membership/member.h"
#include "pipeline/doorbell.h"
#include "pipeline/mailbox.h"

namespace tidemill::cluster {

// A checkpoint in JetStream.
struct Copy {
  void Transfer(Archive& archive) { archive(id, worker, chunks, bytes, generation); }

  uint64_t id = 0;  // 0 for none
  int32_t worker = 0;
  uint32_t chunks = 0;
  uint64_t bytes = 0;
  uint64_t generation = 0;  // as Member has it
};

// Who has what of one model. It is one message in JetStream, replaced only by one who has read its latest revision.
struct Roster {
  static constexpr int32_t kNobody = -1;

  struct Seat {
    void Transfer(Archive& archive) { archive(session, copy); }

    uint64_t session = 0;  // 0 once the worker has stopped, or been given up on
    Copy copy;             // its newest
  };
  struct Share {
    void Transfer(Archive& archive) {
      archive.Within(owner, kNobody, kMostPartitions - 1);
      archive(copy);
    }

    int32_t owner = kNobody;
    Copy copy;  // the newest that has the partition's devices, and its mark
  };

  // Of a model that no worker has run yet.
  static Roster New(int partitions, int qos);
  void Transfer(Archive& archive);
  std::vector<int> RightfulOwners() const { return OwnersAmong(workers, static_cast<int>(shares.size())); }
  uint64_t SessionOf(int worker) const { return worker == kNobody ? 0 : seats[worker].session; }

  uint64_t cluster = 0;  // random
  int32_t workers = 1;   // as the worker that started last was told
  int32_t qos = 1;       // of the source, which decides which copy of an MQTT message in a partition counts
  bool training = true;
  bool dots_as_nats = false;  // as in Placement
  std::vector<Seat> seats;    // by worker, as many as there could be
  std::vector<Share> shares;  // by partition

  uint64_t revision = 0;
};

// NotFound until `nats-setup` has run, and InvalidArgument if that was for other partitions or another QoS.
absl::StatusOr<Roster> ReadRoster(const Nats& nats, const Names& names, int partitions, int qos);

// A worker's seat in the roster, and the thread that keeps reading it. Thread-safe.
class RosterSeat {
 public:
  using Latest = std::shared_ptr<const Roster>;
  using Edit = std::function<void(Roster&)>;

  // `on_read` is called on that thread, after each reading.
  RosterSeat(Member& member, std::function<void(const Roster&)> on_read);
  ~RosterSeat() { Stop(); }
  // Ends the thread, once it has done what it was asked.
  void Stop();

  // Takes the seat from any earlier process, and sets the number of workers.
  absl::Status Take();
  // Aborted if the seat is no longer this process's. After any other error the change may yet have been made, so `edit`
  // must do no harm a second time.
  absl::Status Change(const Edit& edit);
  // Null until the seat is taken.
  Latest latest() const;

  // Reads the roster soon, and calls `then` after `on_read`.
  void Refresh(std::function<void()> then = nullptr);
  // Calls `done` once every worker that is running has heard.
  void SetTraining(bool on, std::function<void(const absl::Status&)> done);

 private:
  void Run();
  void Poll();
  absl::Status Replace(const Edit& edit, bool seated);
  absl::Status CheckSeat(const Roster& roster) const;
  void Note(Roster roster, Nanos asked);

  Member& member_;
  const std::function<void(const Roster&)> on_read_;
  mutable std::mutex mutex_;
  Latest latest_;
  Mailbox<std::function<void()>> tasks_;
  std::atomic<bool> stopping_ = false;
  Doorbell doorbell_;
  std::thread thread_;
};

}  // namespace tidemill::cluster
