#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transport/mqtt/broker_connection.h"
#include "transport/mqtt/publisher.h"

namespace tidemill {

// Lets any thread end another's wait for a socket.
class SocketWaiter {
 public:
  SocketWaiter();
  SocketWaiter(const SocketWaiter&) = delete;
  ~SocketWaiter();

  bool ok() const { return event_ >= 0; }
  void Wake() const;
  // Returns the events of poll that have come about: none if it was woken, or at `deadline`, a SteadyTime. A negative
  // descriptor has none.
  int Wait(int descriptor, int events, Nanos deadline) const;

 private:
  const int event_;
};

// All that is said over one socket, from CONNECT to DISCONNECT. It goes on only while its one thread is in a call.
class Conversation {
 public:
  // Given messages that one read brought, which are acknowledged on return.
  using Receiver = std::function<void(std::span<BrokerConnection::Message>)>;
  // Asked whenever a wait is interrupted.
  using GoOn = std::function<bool()>;

  // Of a broker's answer to a request.
  struct Answer {
    int code = 0;
    std::string reason;  // in words
  };

  Conversation(Publisher& publisher, const SocketWaiter& waiter, Receiver receive, GoOn go_on)
      : publisher_(publisher), waiter_(waiter), receive_(std::move(receive)), go_on_(std::move(go_on)) {}
  // Takes the socket from the publisher, and says goodbye if the connection stands.
  ~Conversation();

  // Returns once the broker has accepted us. It delivers no message yet.
  absl::Status Begin(const MqttOptions& options, const std::string& password);
  // These require that.
  const BrokerTerms& terms() const { return terms_; }
  bool session_present() const { return session_present_; }
  Nanos keep_alive() const { return keep_alive_; }
  mqtt::BrokerSocket& socket() { return *socket_; }

  // Not ok once the connection is lost.
  const absl::Status& health() const { return health_; }
  void Lose(const absl::Status& why) { health_.Update(why); }

  // Waits for the socket, until `deadline` at most, and deals with what has come. While messages come close together,
  // they may first be left to gather for `gathering`.
  void Turn(Nanos deadline, Nanos gathering = 0);
  // Takes turns until `done`. False if the connection is lost or no longer wanted, or the broker takes too long.
  bool Await(absl::FunctionRef<bool()> done);
  // None if Await gives up.
  std::optional<Answer> Subscribe(const Subscription& subscription);
  std::optional<Answer> Unsubscribe(const Subscription& subscription);

 private:
  // As SocketWaiter::Wait, but it goes on when woken, if it is to.
  bool WaitToConnect(int descriptor, int events, Nanos deadline);
  absl::Status AwaitConnack(const MqttOptions& options, Nanos deadline);
  void HandlePackets(Nanos gathering);
  // Gives `messages_` to the receiver, and then sends what is due.
  void HandOver();
  void Handle(const mqtt::Packet& packet);
  void KeepAlive();
  uint16_t NextRequestId();
  std::optional<Answer> AwaitAnswer();
  void Send();

  Publisher& publisher_;
  const SocketWaiter& waiter_;
  const Receiver receive_;
  const GoOn go_on_;

  std::unique_ptr<mqtt::BrokerSocket> socket_;
  absl::Status health_ = absl::UnavailableError("it has not begun");
  BrokerTerms terms_;
  bool session_present_ = false;
  Nanos keep_alive_ = 0, ping_due_ = kNever;
  bool heard_ = true;  // since the last ping

  std::string in_, out_;
  bool unhandled_ = true;  // whether `in_` may hold whole packets
  std::vector<BrokerConnection::Message> messages_;
  uint64_t arrivals_ = 0;
  ReadPacer pacer_;
  Nanos rest_until_ = kNoTime;
  std::optional<Nanos> resting_since_;

  uint16_t request_id_ = Publisher::kLastId;
  std::optional<Answer> answer_;
};

}  // namespace tidemill
