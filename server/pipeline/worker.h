#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "learn/learner.h"
#include "pipeline/checkpoint/snapshot_pipe.h"
#include "pipeline/delivery.h"
#include "pipeline/micro_batcher.h"

namespace tidemill {

// The one thread that touches a learner. Queries and batches of samples take turns, and while both wait each gets half
// of the time. After those it goes on with a snapshot, rehearses, and sleeps, so rehearsal gets only spare time.
class Worker {
 public:
  struct Query {
    // Unless the model has failed. It does a slice of the work, and is called again until it returns true.
    std::function<absl::StatusOr<bool>(Learner&)> ask;
    std::function<void(const absl::Status&)> done;  // on the delivery thread
  };

  // `doorbell` is the one that `log` rings. `learner` has had the commands up to `position`.
  Worker(std::string model, std::unique_ptr<Learner> learner, uint64_t position, const BatchOptions& options,
         SampleLog& log, Doorbell& doorbell, Delivery& delivery);
  // Requires that every command and query is done.
  ~Worker();

  void Ask(Query query);
  // From now on, a batch does not wait for its deadline.
  void Hurry();
  ModelStatus status() const;
  Delivery& delivery() { return delivery_; }

  // These take effect between two commands, ahead of the queue, and wait for that. The last two may not be called until
  // the snapshot before has ended.
  absl::Status Use(const std::function<absl::Status(Learner&)>& task);
  struct BegunSnapshot {
    std::shared_ptr<SnapshotPipe> pipe;
    ModelStatus status;  // at its start
  };
  // `meanwhile` runs on the worker, when all that it has taken from the log is in the snapshot.
  absl::StatusOr<BegunSnapshot> BeginSnapshot(const std::function<void()>& meanwhile = nullptr);
  // Returns the status with which `learner` begins.
  ModelStatus Replace(std::unique_ptr<Learner> learner);

 private:
  // A command that the learner has been given.
  struct Unanswered {
    Command* command;
    uint64_t fed;  // it is done when the learner has answered this many samples
  };

  void Run();
  // Returns false if there was nothing to do.
  bool Work();
  void GiveQueriesTheirTurn();
  // Answers the commands that the learner has been given.
  void Finish();
  bool held_by_snapshot() const { return snapshot_ && snapshot_->full(); }
  void RunBatch(std::span<const MicroBatcher::Piece> batch);
  // Waits while the worker runs `errand` with no command begun or unanswered.
  void BetweenCommands(const std::function<void()>& errand);
  void ContinueSnapshot();
  void Rehearse();
  void RehearseInSpareTime();
  uint64_t CountOutcomes() const;
  // If `status` is the learner's failure, notes it; the learner is then not used again.
  void Note(const absl::Status& status);
  // Publishes the status, with the time since `began` under `stage`, and then delivers the commands that are done.
  void Settle(Nanos began, Stage stage);

  const std::string model_;
  std::unique_ptr<Learner> learner_;
  MicroBatcher batcher_;
  SampleLog& log_;
  Doorbell& doorbell_;
  Delivery& delivery_;
  const size_t max_unwritten_bytes_;
  Mailbox<Query> queries_;
  std::deque<Query> asked_;    // which take turns with each other too
  Nanos owed_to_samples_ = 0;  // time that queries have had, and samples not yet
  std::atomic<bool> hurried_ = false, stopping_ = false;

  Mailbox<std::function<void()>> errands_;
  std::atomic<int> errands_waiting_ = 0;
  std::shared_ptr<SnapshotPipe> snapshot_;

  uint64_t fed_;
  uint64_t position_, changes_ = 0;
  Nanos recovery_rehearsal_ = 0;
  Nanos rest_until_ = kNever;  // while rehearsal gives way to other threads
  Ring<Unanswered> unanswered_;
  absl::Status failure_;

  const Nanos started_ = SteadyTime();
  mutable std::mutex status_mutex_;
  ModelStatus status_;
  mutable double waited_ = 0;

  std::thread thread_;
};

}  // namespace tidemill
