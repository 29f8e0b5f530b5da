#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/archive.h"
#include "base/clock.h"
#include "store/file.h"

namespace tidemill {

// The broker's messages for a model that a reload has closed for a moment. They are acknowledged as they come, and it
// is not yet known which configuration will read them, so they wait unread in a file in the model's folder. A start
// after a crash finds them there. Thread-safe.
class HeldMessages {
 public:
  struct Message {
    void Transfer(Archive& archive) { archive(topic, payload, arrival, replayed, retained); }

    std::string topic, payload;
    Nanos arrival = 0;
    bool replayed = false, retained = false;
  };

  static bool AnyLeftIn(const Path& folder);
  // With those that were left. With `sync_each`, Add returns only once its message is on the disk.
  static absl::StatusOr<std::unique_ptr<HeldMessages>> Open(const Path& folder, bool sync_each);

  // What the disk does not take waits in memory.
  void Add(Message message);
  // The oldest that has not been taken.
  std::optional<Message> Take();
  size_t size() const;
  // While this holds, the broker should keep its messages.
  bool full() const;
  // Removes the file, once its messages are with the model or no longer wanted.
  void Discard();

 private:
  HeldMessages(File file, bool sync_each) : file_(std::move(file)), sync_each_(sync_each) {}

  // Moves `offset` past it. None if it is torn or cannot be read.
  std::optional<Message> ReadAt(uint64_t& offset) const;

  const File file_;
  const bool sync_each_;
  mutable std::mutex mutex_;
  uint64_t taken_ = 0, end_ = 0;  // offsets
  size_t stored_ = 0;             // messages between them
  std::deque<Message> unstored_;  // which come after those
};

}  // namespace tidemill
