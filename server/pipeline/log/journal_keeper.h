#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <mutex>
#include <string>
#include <thread>

#include "pipeline/doorbell.h"
#include "store/data_dir.h"
#include "store/journal.h"

namespace tidemill {

// The thread that syncs a journal, watches its disk, and opens it anew after a failure. Thread-safe.
class JournalKeeper {
 public:
  // Looks at the disk before it returns.
  JournalKeeper(std::string model, DataDir& data_dir, Journal& journal);
  // Syncs.
  ~JournalKeeper();

  // After each Append, with what came of it.
  void Note(size_t bytes, const absl::Status& appended);

  bool refusing() const { return refusing_; }
  // Why no more samples should be taken, or ok.
  absl::Status refusal() const;
  uint64_t bytes() const { return bytes_; }

 private:
  void Run();
  void Inspect();
  void Sync();
  void SetRefusal(const absl::Status& why);

  const std::string model_;
  DataDir& data_dir_;
  Journal& journal_;
  std::atomic<uint64_t> bytes_ = 0;
  uint64_t synced_bytes_ = 0;
  bool has_reserve_ = false;
  std::atomic<bool> refusing_ = false, stopping_ = false;
  mutable std::mutex mutex_;
  absl::Status refusal_;
  Doorbell doorbell_;
  std::thread thread_;
};

}  // namespace tidemill
