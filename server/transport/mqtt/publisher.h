#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "base/log.h"
#include "transport/mqtt/broker_connection.h"
#include "transport/mqtt/handshake.h"
#include "transport/mqtt/pacing.h"
#include "transport/mqtt/wire/broker_socket.h"

namespace tidemill {

// The publishing half of a BrokerConnection, which lends it one socket after another. It keeps within the broker's
// terms, and counts what becomes of each message. Callers write to the socket themselves. Thread-safe.
class Publisher {
 public:
  using Outgoing = BrokerConnection::Outgoing;
  // Has the connection read until the condition holds. False if it gives up first.
  using Await = absl::FunctionRef<bool(absl::FunctionRef<bool()>)>;

  // Its packet ids go up to this, and the rest are the connection's.
  static constexpr uint16_t kLastId = 0x7fff;

  // `wake` asks the connection's thread to attend to the socket.
  Publisher(int per_second, std::function<void()> wake) : wake_(std::move(wake)), pacer_(per_second) {}

  // As those of BrokerConnection.
  size_t Publish(std::span<const Outgoing> messages, Nanos patience);
  Acknowledged PublishAcknowledged(std::span<const Outgoing> messages);
  BrokerConnection::Counts counts() const;
  // Gives the messages in flight a moment, and takes no more for good.
  void Close();

  // The rest is for the connection's thread.

  // Takes a socket that has just connected, and first tries the suspects on it. False if it ended meanwhile.
  bool Attach(mqtt::BrokerSocket& socket, const BrokerTerms& terms, Await await, const absl::Status& health);
  // Lets messages through.
  void Resume();
  // The messages in flight are lost, and on return the socket is no longer used.
  void Detach();
  void OnPuback(const mqtt::Packet& puback);
  // The socket is no longer blocked.
  void OnFlushed();
  // Whether messages are in flight, and none has been settled since the last call.
  bool Stalled();
  // Whether acknowledgements should be read without delay.
  bool crowded() const;

 private:
  static constexpr int kMaxInFlight = 128;

  enum class Fate { kNotTaken, kInFlight, kDone, kLost, kRefusedForNow, kImpossible };
  // A message at QoS 1 that has been sent.
  struct Flight {
    uint16_t id = 0;    // 0 while the place is free
    bool kept = false;  // its caller sends it again if it is lost
    Fate* fate = nullptr;
    std::string topic;
  };
  // The first message that a broken connection left unacknowledged. MQTT 3.1.1 has no other way to refuse one, so it is
  // tried alone on the next connections, and given up if it ends those too.
  struct Suspect {
    std::string topic, payload;
    int strikes = 0;
    Fate verdict = Fate::kNotTaken;  // until it is done or impossible
  };

  // All of these require the lock.
  // Waits for a message's turn and for room. With an `attachment`, only that one will do.
  bool AwaitRoom(std::unique_lock<std::mutex>& lock, int qos, Nanos deadline, std::optional<uint64_t> attachment);
  bool has_room(int qos) const;
  // Adds a message to those that Write sends. With a `fate`, it goes at QoS 1, and is told what becomes of it.
  void Add(const Outgoing& message, Fate* fate);
  void Write();
  void Refuse(std::string_view topic, const std::string& why);
  // No fate in `fates` is written any more.
  void Disown(std::span<const Fate> fates);
  // The verdict on a message that was a suspect, which it then no longer is, or else kNotTaken.
  Fate TakeVerdict(const Outgoing& message);
  int window() const { return std::min(terms_.receive_maximum, kMaxInFlight); }

  bool TrySuspect(Suspect& suspect, Await await, const absl::Status& health);

  const std::function<void()> wake_;
  LimitedLog refusals_, no_retain_{3600 * kSecond}, no_qos_{3600 * kSecond};

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  mqtt::BrokerSocket* socket_ = nullptr;
  bool open_ = false, closed_ = false;
  uint64_t attachment_ = 0;  // counts them
  BrokerTerms terms_;
  PublishPacer pacer_;
  std::string bytes_;
  std::array<Flight, kMaxInFlight> flights_;  // by id, modulo their number
  uint16_t last_id_ = 0;
  int in_flight_ = 0;
  uint64_t unwritten_ = 0;  // messages at QoS 0 that the network has not taken
  bool progressed_ = false;
  BrokerConnection::Counts counts_;
  std::list<Suspect> suspects_;
};

}  // namespace tidemill
