#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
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
  SnapshotPipe(Doorbell& worker, size_t most_bytes) : worker_(worker), most_bytes_(most_bytes) {}

  // Without room, the worker adds only the pieces that it has to.
  bool has_room() const {
    const std::lock_guard lock(mutex_);
    return bytes_ < std::min(kEnoughBytes, most_bytes_ / 2);
  }
  // Each device that is about to change must be copied first, so the worker now changes none.
  bool full() const {
    const std::lock_guard lock(mutex_);
    return bytes_ >= most_bytes_;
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

  // As NextPiece. It must be called until it gives no more.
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
  static constexpr size_t kEnoughBytes = size_t{8} << 20;

  Doorbell& worker_;
  const size_t most_bytes_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> pieces_;
  size_t bytes_ = 0;
  std::optional<absl::Status> ending_;
};

}  // namespace tidemill
