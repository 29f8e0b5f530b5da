// libnats behind owning types and absl::Status.
#pragma once

#include <absl/status/statusor.h>
#include <nats/nats.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "cluster/options.h"

namespace tidemill::cluster {

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* object) const { kDestroy(object); }
};
template <typename T, auto kDestroy>
using Owned = std::unique_ptr<T, Destroyer<kDestroy>>;

class NatsMessage {
 public:
  explicit NatsMessage(natsMsg* message) : message_(message) {}

  natsMsg* get() const { return message_.get(); }
  std::string_view subject() const { return natsMsg_GetSubject(get()); }
  std::string_view data() const;
  // These two are empty if there is none.
  std::string reply() const;
  std::string_view header(const char* key) const;

 private:
  Owned<natsMsg, natsMsg_Destroy> message_;
};

struct StreamExtent {
  uint64_t first = 0, last = 0;
  bool holes = false;  // messages between the two have been deleted
};

// One connection, which comes back by itself. Thread-safe. Errors that may pass are Unavailable.
class Nats {
 public:
  struct Header {
    const char* key = nullptr;
    std::string value;
  };

  // Does not wait for servers that are down. It fails if one refuses the credentials, or TLS with one fails.
  static absl::StatusOr<std::unique_ptr<Nats>> Connect(const ClusterOptions& options, const std::string& client);

  natsConnection* connection() const { return connection_.get(); }
  jsCtx* jetstream() const { return jetstream_.get(); }
  bool connected() const;
  // Why the library has stopped trying to connect, if it has.
  absl::Status failure() const;
  // The most bytes of data that one message may have; 0 until the first connection.
  size_t room() const;

  // These may be lost. They return false if the library did not take the message, which is then counted.
  bool Publish(const std::string& subject, std::string_view data, const std::string& reply = "") const;
  bool Publish(const std::string& subject, std::string_view data, const std::string& reply, const Header& header) const;
  // Messages that are known not to have got through: those, and those that a server's permissions or a stream refused.
  uint64_t failures() const { return failures_; }
  void CountFailures(uint64_t count, const std::string& why) const;
  void Flush() const;
  absl::StatusOr<NatsMessage> Request(const std::string& subject, std::string_view data, Nanos patience) const;

  // Returns once a stream has the message, with its number there.
  absl::StatusOr<uint64_t> Store(const std::string& subject, std::string_view data) const;
  // The same, but Aborted unless the subject's last message has the number `revision`, or with 0 it has none.
  absl::StatusOr<uint64_t> Replace(const std::string& subject, std::string_view data, uint64_t revision) const;
  // NotFound if there is no such stream, or no message.
  absl::StatusOr<NatsMessage> Last(const std::string& stream, const std::string& subject) const;
  absl::StatusOr<StreamExtent> Extent(const std::string& stream) const;

 private:
  Nats() = default;

  static void OnError(natsConnection* connection, natsSubscription* subscription, natsStatus status, void* closure);
  bool Counted(natsStatus status, const std::string& subject) const;

  // A process has one connection, and the library may still call OnError after that is destroyed.
  static inline std::atomic<uint64_t> failures_ = 0;

  Owned<natsConnection, natsConnection_Destroy> connection_;
  Owned<jsCtx, jsCtx_Destroy> jetstream_;
};

// What a call of libnats on this thread came to. NotFound if what it named does not exist.
absl::Status Checked(natsStatus status, const std::string& doing);

// Keeps the messages of a subject until they are taken. One thread at a time may take them.
class Inbox {
 public:
  // Without a subject, it makes one up.
  explicit Inbox(const Nats& nats, std::string subject = "");

  const std::string& subject() const { return subject_; }
  // DeadlineExceeded if none came.
  absl::StatusOr<NatsMessage> Take(Nanos patience) const;
  // For any thread: ends a Take, and all later ones.
  void Close() const;

 private:
  std::string subject_;
  Owned<natsSubscription, natsSubscription_Destroy> subscription_;
};

// A thread that hands over the messages of a subject, one at a time, until it is destroyed.
class Listener {
 public:
  Listener(const Nats& nats, std::string subject, std::function<void(const NatsMessage&)> handle);
  ~Listener();

 private:
  const Inbox inbox_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

inline void Rest(Nanos length) { std::this_thread::sleep_for(std::chrono::nanoseconds(length)); }

}  // namespace tidemill::cluster
