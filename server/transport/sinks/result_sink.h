#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "pipeline/model.h"
#include "transport/service_state.h"

namespace tidemill {

class Outbox;

// One message, row or line, in its sink's own encoding.
struct SinkRecord {
  std::string_view address;  // such as a topic or a table
  std::string_view payload;
  int tag = 0;  // anything else that the sink needs in order to send it, such as MQTT's QoS
};

// What an Outbox needs to know of its sink.
struct SinkTraits {
  // For the log, as in "the MQTT outbox is full: the broker is away ... raise `max_outbox` under [mqtt]".
  std::string name, receiver, capacity_key;
  size_t capacity = 0;          // records that may wait
  Nanos retry_every = kSecond;  // while Send acknowledges nothing
  // For a sink whose client library has a queue of its own. Send is then called at once for each record, on any
  // model's delivery thread, and a record that it does not acknowledge is dropped.
  bool direct = false;
};

// A place that results go to. It says how they are encoded and how they are sent; its Outbox does the queueing,
// retrying and counting.
class ResultSink {
 public:
  virtual ~ResultSink() = default;

  virtual SinkTraits traits() const = 0;
  // Makes the watcher that adds one model's results to `outbox` as records. The model and `outbox` outlive it.
  virtual absl::StatusOr<std::unique_ptr<Watcher>> NewEncoder(const ServedModel& served, Outbox& outbox) = 0;
  // Sends the oldest records that are not yet acknowledged, of which there is at least one, and returns how many of the
  // first it now acknowledges. The others are offered again, so the receiver may get one twice. It runs on the outbox's
  // thread and may block, though a stop waits for it.
  virtual size_t Send(std::span<const SinkRecord> records) = 0;
  // The same for a few records, on a model's delivery thread while Send is not running, which saves waking the
  // outbox's. It must not block.
  virtual size_t SendAtOnce(std::span<const SinkRecord> /*records*/) { return 0; }
};

}  // namespace tidemill
