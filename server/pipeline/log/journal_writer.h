#pragma once

#include <absl/status/status.h>

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/ring.h"
#include "pipeline/command.h"

namespace tidemill {

// Keeps senders away from the disk. It takes their commands at once, and has them stored in that order, in groups: all
// that came while one group was being stored make the next, and so share its sync. Thread-safe.
class JournalWriter {
 public:
  struct Entry {
    Command* command = nullptr;
    bool has_room = false;            // in the queue, as its sender has been told
    absl::Status* outcome = nullptr;  // for a sender that waits to hear it
  };
  // Given one group at a time, with the record of each entry.
  using Store = std::function<void(std::span<const Entry>, std::span<const std::string_view>)>;

  explicit JournalWriter(Store store);
  ~JournalWriter() { Stop(); }

  // Returns the entry's number. If its command is `from_broker`, Await must follow.
  uint64_t Add(const Entry& entry);
  // Returns once that entry has been stored. The caller does the work itself unless another thread is at it.
  void Await(uint64_t number);
  // After the last Add: returns once all have been stored.
  void Stop();

 private:
  void Run();
  // Requires `lock`, which it gives up meanwhile, and that no other thread is storing.
  void StoreSome(std::unique_lock<std::mutex>& lock);

  const Store store_;

  std::mutex mutex_;
  std::condition_variable work_, progress_;
  Ring<Entry> added_;
  uint64_t count_ = 0, stored_ = 0;
  bool storing_ = false, stopping_ = false;

  // These are the storing thread's.
  std::vector<Entry> taken_;
  std::string bytes_;
  std::vector<size_t> ends_;
  std::vector<std::string_view> records_;

  std::thread thread_;
};

}  // namespace tidemill
