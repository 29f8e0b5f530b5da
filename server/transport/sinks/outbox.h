#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "base/log.h"
#include "transport/service_state.h"
#include "transport/sinks/result_sink.h"

namespace tidemill {

// Records on their way to one sink, in order. It keeps each in memory until the sink acknowledges it. A thread of its
// own sends those that cannot go at once, so that a slow or absent receiver holds up no model. Thread-safe, apart from
// Follow and Leave.
//
// The records that it takes have the positions 1, 2, 3 and so on, which start again with each process.
class Outbox {
 public:
  explicit Outbox(std::unique_ptr<ResultSink> sink);
  // Leaves the models, and sends what is left for as long as the sink keeps acknowledging it.
  ~Outbox();

  // Passes the models' results to the sink from now on. In a cluster these are the results that this worker computes,
  // so that each leaves through one worker. For a model that it follows already, it applies the new output, and no
  // result is missed or passed on twice.
  absl::Status Follow(std::span<const ServedModel> models);
  // Each model must be left, or outlive the outbox. Its records that wait are still sent.
  void Leave(const Model& model);

  // Copies the record and returns its position. It never waits for room: with the outbox full, it drops and counts the
  // record, and returns 0.
  uint64_t Add(const SinkRecord& record);

  // Has the sending thread tell `unsent`, which must outlive the outbox, what is acknowledged.
  void Inform(UnsentAlerts& unsent);

  // The position up to which the sink has acknowledged every record.
  uint64_t acknowledged() const { return acknowledged_; }
  uint64_t depth() const { return depth_; }
  uint64_t dropped() const { return dropped_; }

 private:
  struct Entry {
    size_t address_size, payload_size;
    int tag;
  };
  struct Batch {
    void List(std::vector<SinkRecord>& records) const;

    std::vector<Entry> entries;
    std::string text;  // each entry's address, then its payload
  };
  class Followed;

  // While any model has begun a round and not ended it, a few records wait for more.
  void NoteRound(bool begun);
  // Requires the lock. Whether so much waits that the sending thread should start on it.
  bool plenty() const;
  uint64_t Drop();
  // Requires the lock, and that the sending thread is idle.
  void SendAtOnce();
  // Returns their size.
  size_t NoteSent(std::span<const SinkRecord> records);
  void Run();
  // False if the sink acknowledged nothing while the outbox was closing.
  bool Send(std::span<const SinkRecord> records);

  const std::unique_ptr<ResultSink> sink_;
  const SinkTraits traits_;
  std::vector<std::unique_ptr<Followed>> followed_;
  std::atomic<uint64_t> acknowledged_ = 0, depth_ = 0, bytes_ = 0, dropped_ = 0;
  // A long horizon makes large results, so their number alone is no bound.
  std::atomic<uint64_t> most_bytes_ = ModelTraffic().outbox_bytes;
  std::atomic<bool> closing_ = false;
  LimitedLog log_;

  std::mutex informed_mutex_;
  std::vector<UnsentAlerts*> informed_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Batch waiting_;
  int rounds_ = 0;
  bool idle_ = true;  // whether the sending thread holds no records
  std::vector<SinkRecord> listed_;
  uint64_t added_ = 0;  // a position
  std::thread thread_;
};

}  // namespace tidemill
