#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/log.h"
#include "pipeline/log/sample_log.h"
#include "pipeline/mailbox.h"
#include "pipeline/model.h"

namespace tidemill {

// The thread that hands results back to senders and watchers, so that encoding, logging and sockets cost the worker
// nothing. What it holds is bounded by the log, whose room it releases.
class Delivery {
 public:
  // `on_done` is called after each reply, and each command that a sender owns.
  Delivery(std::string model, SampleLog& log, std::function<void()> on_done);
  // Delivers what is left.
  ~Delivery();

  // Commands go out at the next Wake.
  void Add(Command& command) { commands_.Put(&command); }
  void Wake() { doorbell_.Ring(); }
  void Reply(std::function<void()> reply);
  // Behind the commands that have been added, gives `records` to the watchers and calls `step`, if there is one.
  std::future<void> InTurn(std::vector<Incident> records, std::function<void()> step);

  void SecureIncidentsWith(IncidentKeeper* keeper) { keeper_ = keeper; }
  // Waits until the incidents of the commands that have been added are safely stored.
  absl::Status SecureIncidents();

  void Watch(Watcher& watcher);
  void Unwatch(Watcher& watcher);

  // Fills the latency, the rejections and the times of decoding and publishing.
  void ReadStatus(ModelStatus& status) const;

 private:
  void Run();
  void TellRound(bool begun);
  void Deliver(Command& command);
  void Announce(const Command& command);
  void NoteRejection(const std::string& device, const std::string& reason);

  const std::string model_;
  SampleLog& log_;
  const std::function<void()> on_done_;
  Mailbox<Command*> commands_;
  Mailbox<std::function<void()>> replies_;
  Doorbell doorbell_;
  std::atomic<bool> stopping_ = false;
  std::atomic<IncidentKeeper*> keeper_ = nullptr;
  LimitedLog rejections_;
  uint64_t answered_ = 0;  // a position

  std::mutex watchers_mutex_;
  std::vector<Watcher*> watchers_;

  mutable std::mutex status_mutex_;
  decltype(ModelStatus::latency_seconds) latency_ = ModelStatus().latency_seconds;
  std::vector<Rejection> latest_rejections_;
  std::atomic<Nanos> decode_time_ = 0, publish_time_ = 0;

  std::thread thread_;
};

}  // namespace tidemill
