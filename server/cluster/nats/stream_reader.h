#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>

#include "base/log.h"
#include "cluster/nats/nats.h"

namespace tidemill::cluster {

// A stream's message, as a consumer delivered it.
struct Delivered {
  NatsMessage message;
  uint64_t sequence = 0;  // in the stream
  uint64_t turn = 0;      // counts the consumer's deliveries
  uint64_t pending = 0;   // messages after it
  bool again = false;     // it has been delivered before
  Nanos time = 0;         // when the stream stored it
};

// Takes messages from a pull consumer as soon as each comes, where libnats would wait to fill a batch. For one thread.
class Puller {
 public:
  Puller(const Nats& nats, const std::string& stream, const std::string& consumer);

  // DeadlineExceeded if none came, and Unavailable if the consumer does not answer.
  // `redeliveries` says that some are awaited. NATS puts one off when it is too large for the request, so from then on
  // requests have room for any.
  absl::StatusOr<Delivered> Next(Nanos patience, bool redeliveries = false);

 private:
  const Nats& nats_;
  const std::string subject_;
  const Inbox inbox_;
  int asked_ = 0;  // messages that the open request may still bring
  Nanos silent_at_ = 0;
  bool large_ = false;  // the next message may have more bytes than a request allows
};

// Reads a stream in order, each message once, whatever becomes of servers and connections: on any doubt it makes a new
// consumer at the next message. For one thread.
class StreamReader {
 public:
  // With `sparse`, messages that are missing are no surprise.
  StreamReader(const Nats& nats, std::string stream, uint64_t next, bool sparse = false)
      : nats_(nats), stream_(std::move(stream)), sparse_(sparse), next_(next) {}

  // While NATS is in trouble it may take a few seconds more than `patience`.
  std::optional<Delivered> Next(Nanos patience);
  // Asks where the stream ends.
  absl::Status Survey();

  bool open() const { return puller_.has_value(); }
  uint64_t next() const { return next_; }
  // The stream's last message, as far as is known; nothing before the first survey.
  std::optional<uint64_t> end() const { return end_; }
  // Messages that were gone when their turn came.
  uint64_t lost() const { return lost_; }
  // DataLoss once the stream is found to end before what has been read from it.
  const absl::Status& failure() const { return failure_; }

 private:
  absl::Status Open();
  void CheckIdle();
  std::optional<Delivered> GetNext();

  const Nats& nats_;
  const std::string stream_;
  const bool sparse_;
  uint64_t next_;
  std::optional<uint64_t> end_;
  StreamExtent extent_;
  uint64_t lost_ = 0;
  Nanos short_since_ = kNever;
  absl::Status failure_;

  std::optional<Puller> puller_;
  uint64_t opened_at_ = 0;  // `next_`, when the last consumer was made
  uint64_t singly_to_ = 0;  // messages up to this one are read without a consumer
  uint64_t turn_ = 0;
  Nanos quiet_since_ = 0;
  LimitedLog log_{30 * kSecond};
};

}  // namespace tidemill::cluster
