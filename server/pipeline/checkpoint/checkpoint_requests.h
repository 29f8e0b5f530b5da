#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "pipeline/checkpoint/checkpointer.h"
#include "pipeline/doorbell.h"

namespace tidemill {

// The bounded queue between those who ask a Checkpointer for something and its thread. Thread-safe.
class CheckpointRequests {
 public:
  struct Request {
    Checkpointer::Done done;
    std::function<absl::StatusOr<Checkpoint>()> run;  // null if the next checkpoint answers it
  };
  static constexpr size_t kMostWaiting = 16;

  // It rings `doorbell` for each request, and when it closes.
  explicit CheckpointRequests(Doorbell& doorbell) : doorbell_(doorbell) {}

  // One that is refused is answered before this returns.
  void Add(Request request) {
    std::unique_lock lock(mutex_);
    if (!closed_ && waiting_.size() < kMostWaiting) {
      waiting_.push_back(std::move(request));
      return doorbell_.Ring();
    }
    const absl::Status refusal =
        closed_ ? Stopping() : absl::ResourceExhaustedError("too many checkpoints have been asked for");
    lock.unlock();
    request.done(refusal);
  }

  // The caller must answer them.
  std::vector<Request> TakeAll() {
    const std::lock_guard lock(mutex_);
    return std::exchange(waiting_, {});
  }

  // Refuses those that wait, and all that come later.
  void Close() {
    std::unique_lock lock(mutex_);
    closed_ = true;
    const std::vector<Request> refused = std::exchange(waiting_, {});
    lock.unlock();
    for (const Request& request : refused) request.done(Stopping());
    doorbell_.Ring();
  }
  const std::atomic<bool>& closed() const { return closed_; }

 private:
  static absl::Status Stopping() { return absl::UnavailableError("the service is stopping"); }

  Doorbell& doorbell_;
  std::mutex mutex_;
  std::vector<Request> waiting_;
  std::atomic<bool> closed_ = false;
};

}  // namespace tidemill
