#pragma once

#include <absl/functional/function_ref.h>
#include <mqtt/async_client.h>

#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "base/log.h"
#include "transport/mqtt/broker_connection.h"
#include "transport/mqtt/handshake.h"
#include "transport/mqtt/pacing.h"

namespace tidemill {

// The publishing half of a BrokerConnection, which lends it one Paho client after another. It keeps within the broker's
// terms, and counts what becomes of each message. Thread-safe. It must outlive the clients.
class Publisher final : private mqtt::iaction_listener {
 public:
  using Outgoing = BrokerConnection::Outgoing;
  using Handling = BrokerConnection::Handling;

  // Paho searches its lists of messages in flight from the start for each one.
  static constexpr int kMaxInFlight = 128;

  explicit Publisher(int per_second) : pacer_(per_second) {}

  // As those of BrokerConnection.
  bool Publish(const Outgoing& message, Handling handling, Nanos patience);
  Acknowledged PublishAcknowledged(std::span<const Outgoing> messages);
  BrokerConnection::Counts counts() const;

  // Takes a client that has just connected, and first tries the suspects on it. `await` is false if the token is not
  // going to complete. Returns false if the connection ended meanwhile.
  bool Attach(mqtt::async_client& client, const BrokerTerms& terms, absl::FunctionRef<bool(mqtt::token&)> await);
  // Lets messages through, unless there has been a Pause since Attach.
  void Resume();
  // For when the connection is lost. Paho's callbacks may call it.
  void Pause();
  // On return the client is no longer used.
  void Detach();
  // Gives the messages in flight a moment, and takes no more for good.
  void Close();
  // Whether messages are in flight, and none has been settled since the last call.
  bool Stalled();

 private:
  enum class Fate { kNotTaken, kInFlight, kDone, kLost, kRefusedForNow, kImpossible };
  struct Sent {
    Fate fate = Fate::kNotTaken;
    mqtt::delivery_token_ptr token;  // if it is in flight
  };
  // The first message that a broken connection left unacknowledged. MQTT 3.1.1 has no other way to refuse one, so it is
  // tried alone on the next connections, and given up if it ends those too.
  struct Suspect {
    std::string topic, payload;
    int strikes = 0;
    Fate verdict = Fate::kNotTaken;  // until it is done or impossible
  };

  // Waits for the message's turn and for room. With an `attachment`, only that one will do.
  Sent Send(const Outgoing& message, Handling handling, Nanos deadline, std::optional<uint64_t> attachment);
  // Gives Paho a message that has been counted as in flight. The caller of a `kept` one sends it again if it is lost.
  Sent Hand(const Outgoing& message, Handling handling, const BrokerTerms& terms, bool kept);
  bool TrySuspect(Suspect& suspect, const BrokerTerms& terms, absl::FunctionRef<bool(mqtt::token&)> await);
  // The verdict on a message that was a suspect, which it then no longer is, or else kNotTaken.
  Fate TakeVerdict(const Outgoing& message);
  void AddSuspect(const Outgoing& message);

  static Fate FateOf(const mqtt::token& complete);
  void on_success(const mqtt::token& token) override;
  void on_failure(const mqtt::token& token) override;
  void LogRefusal(std::string_view topic, const std::string& why);
  // `count` may be null.
  void Settle(uint64_t BrokerConnection::Counts::* count);
  int window() const { return std::min(terms_.receive_maximum, kMaxInFlight); }

  LimitedLog refusals_, no_retain_{3600 * kSecond}, no_qos_{3600 * kSecond};

  // Held while calling Paho, so never taken by its callbacks.
  std::mutex client_mutex_;
  mqtt::async_client* client_ = nullptr;

  // Taken by Paho's callbacks, so never held while calling it.
  mutable std::mutex mutex_;
  std::condition_variable room_;
  enum class State { kAway, kAttached, kOpen, kClosed } state_ = State::kAway;
  uint64_t attachment_ = 0;  // counts them
  BrokerTerms terms_;
  PublishPacer pacer_;
  int in_flight_ = 0;
  bool progressed_ = false;
  BrokerConnection::Counts counts_;
  std::list<Suspect> suspects_;
};

}  // namespace tidemill
