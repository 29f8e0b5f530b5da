#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>

#include "base/log.h"
#include "pipeline/doorbell.h"
#include "store/row_backlog.h"
#include "transport/databases/database.h"
#include "transport/databases/sink_status.h"

namespace tidemill {

// The thread that takes a backlog to its database, in order and in batches, and tries again with growing pauses. Rows
// leave the backlog only after the database has them, so it may get some twice.
class BacklogSender {
 public:
  // `backlog` must outlive it.
  BacklogSender(std::string sink, RowBacklog& backlog) : sink_(std::move(sink)), backlog_(backlog) {}
  ~BacklogSender() { Stop(0); }

  // At first, and after a Stop.
  void Start(std::unique_ptr<Database> database);
  // It ends when nothing waits, when an attempt fails, or after `grace`.
  void Stop(Nanos grace);
  // Fills the fields about failures. For any thread.
  void ReadStatus(SinkStatus& status) const;

 private:
  struct Entry {
    const RecordedNames* names;
    RecordedResult result;
  };

  void Run();
  Written SendBatch(const RowBacklog::Batch& batch);
  // Halves what the database refuses until it has found the results at fault. The outcome is never kRefused.
  Written SendEntries(std::span<const Entry> entries, RowBacklog::Fate& fate);
  void Note(const Written& written);

  const std::string sink_;
  RowBacklog& backlog_;
  std::unique_ptr<Database> database_;
  std::atomic<Nanos> stop_at_ = kNever;
  const std::function<bool()> cancelled_ = [this] { return SteadyTime() >= stop_at_; };
  LimitedLog failure_log_{60 * kSecond}, refusal_log_{60 * kSecond}, damage_log_{60 * kSecond};

  mutable std::mutex mutex_;
  uint64_t failures_ = 0;
  std::string failure_;

  Doorbell doorbell_;
  std::thread thread_;
};

}  // namespace tidemill
