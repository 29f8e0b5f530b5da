#pragma once

#include <absl/status/statusor.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>

#include "pipeline/doorbell.h"

namespace tidemill {

// Carries the pieces of one snapshot from the worker, which never waits here, to the thread that writes them.
class SnapshotPipe {
 public:
  explicit SnapshotPipe(Doorbell& worker) : worker_(worker) {}

  // Without room, the worker adds only the pieces that it has to.
  bool has_room() const {
    const std::lock_guard lock(mutex_);
    return bytes_ < kMostBytes;
  }

  void Put(std::string piece) {
    const std::lock_guard lock(mutex_);
    bytes_ += piece.size();
    pieces_.push_back(std::move(piece));
    changed_.notify_one();
  }

  void End(absl::Status status) {
    const std::lock_guard lock(mutex_);
    ending_ = std::move(status);
    changed_.notify_one();
  }

  // As Learner::NextPiece. It must be called until it gives no more.
  absl::StatusOr<bool> Next(std::string& piece) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !pieces_.empty() || ending_; });
    if (pieces_.empty()) return ending_->ok() ? absl::StatusOr<bool>(false) : *ending_;
    piece = std::move(pieces_.front());
    pieces_.pop_front();
    bytes_ -= piece.size();
    worker_.Ring();
    return true;
  }

 private:
  static constexpr size_t kMostBytes = size_t{8} << 20;

  Doorbell& worker_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> pieces_;
  size_t bytes_ = 0;
  std::optional<absl::Status> ending_;
};

}  // namespace tidemill
