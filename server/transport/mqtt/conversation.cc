#include "transport/mqtt/conversation.h"

#include <absl/strings/str_cat.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/status.h"

namespace tidemill {
namespace {

constexpr Nanos kAnswerTime = 10 * kSecond;
constexpr Nanos kGoodbyeTime = 500 * kMillisecond;
// The broker hears nothing while the receiver runs, and a slow model or disk may take long over each message.
constexpr size_t kMostMessagesAtOnce = 64;

}  // namespace

SocketWaiter::SocketWaiter() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

SocketWaiter::~SocketWaiter() {
  if (ok()) close(event_);
}

void SocketWaiter::Wake() const { eventfd_write(event_, 1); }

int SocketWaiter::Wait(int descriptor, int events, Nanos deadline) const {
  std::array<pollfd, 2> polled = {{{event_, POLLIN}, {descriptor, static_cast<int16_t>(events)}}};
  const Nanos length = std::max<Nanos>(0, deadline - SteadyTime());
  const timespec timeout{length / kSecond, length % kSecond};
  ppoll(polled.data(), polled.size(), &timeout, nullptr);
  if (eventfd_t count = 0; polled[0].revents != 0) eventfd_read(event_, &count);
  return polled[1].revents;
}

// Closing a socket that has unread bytes resets the connection, and the broker might then miss our last words.
Conversation::~Conversation() {
  publisher_.Detach();
  if (!health_.ok()) return;
  mqtt::AppendEmpty(mqtt::PacketType::kDisconnect, out_);
  Send();
  for (const Nanos deadline = SteadyTime() + kGoodbyeTime; SteadyTime() < deadline && socket_->Receive(in_).ok();) {
    in_.clear();
    socket_->Flush();
    if (!socket_->blocked()) shutdown(socket_->descriptor(), SHUT_WR);
    waiter_.Wait(socket_->descriptor(), POLLIN | (socket_->blocked() ? POLLOUT : 0), deadline);
  }
}

bool Conversation::WaitToConnect(int descriptor, int events, Nanos deadline) {
  while (go_on_() && SteadyTime() < deadline) {
    if (waiter_.Wait(descriptor, events, deadline) != 0) return true;
  }
  return false;
}

absl::Status Conversation::Begin(const MqttOptions& options, const std::string& password) {
  const Nanos deadline = SteadyTime() + kAnswerTime;
  const auto wait = [&](int descriptor, int events) { return WaitToConnect(descriptor, events, deadline); };
  TIDEMILL_ASSIGN_OR_RETURN(socket_, mqtt::BrokerSocket::Connect(options, wait));
  terms_ = BrokerTerms::Of(options, {});
  mqtt::AppendConnect({options.client_id, options.username, password, options.keep_alive, options.session_expiry},
                      terms_.five, out_);
  Send();
  const absl::Status greeted = AwaitConnack(options, deadline);
  if (absl::IsCancelled(greeted)) return absl::UnavailableError(Message(greeted) + HintAtHangUp(options));
  TIDEMILL_RETURN_IF_ERROR(greeted);
  keep_alive_ = std::min(options.keep_alive, terms_.keep_alive.value_or(kNever));
  ping_due_ = SteadyTime() + keep_alive_;
  return health_ = absl::OkStatus();
}

absl::Status Conversation::AwaitConnack(const MqttOptions& options, Nanos deadline) {
  while (WaitToConnect(socket_->descriptor(), POLLIN | (socket_->blocked() ? POLLOUT : 0), deadline)) {
    socket_->Flush();
    const absl::Status received = socket_->Receive(in_);
    if (!in_.empty() && in_.front() >> 4 != static_cast<int>(mqtt::PacketType::kConnack))
      return absl::UnavailableError("its answer is not MQTT; check the port, and whether it wants ssl, ws or wss");
    std::string_view rest = in_;
    mqtt::Packet connack;
    TIDEMILL_ASSIGN_OR_RETURN(const bool whole, mqtt::TakePacket(rest, terms_.five, connack));
    if (!whole) {
      TIDEMILL_RETURN_IF_ERROR(received);
      continue;
    }
    if (connack.code != 0) return absl::UnavailableError(DescribeRefusal(connack));
    terms_ = BrokerTerms::Of(options, connack.properties);
    session_present_ = connack.session_present;
    in_.erase(0, in_.size() - rest.size());
    return absl::OkStatus();
  }
  return absl::DeadlineExceededError("no answer");
}

void Conversation::Turn(Nanos deadline, Nanos gathering) {
  if (std::exchange(unhandled_, false)) return HandlePackets(gathering);
  const bool blocked = socket_->blocked();
  deadline = std::min(deadline, ping_due_);
  int events = POLLIN;
  if (resting_since_ && !blocked) {
    waiter_.Wait(-1, 0, std::min(deadline, rest_until_));
  } else {
    events = waiter_.Wait(socket_->descriptor(), POLLIN | (blocked ? POLLOUT : 0), deadline);
  }
  if (blocked) {
    socket_->Flush();
    publisher_.OnFlushed();
  }
  if ((events & ~POLLOUT) != 0) {
    const size_t before = in_.size();
    const absl::Status received = socket_->Receive(in_);
    heard_ |= in_.size() > before;
    HandlePackets(gathering);
    Lose(received);
  }
  KeepAlive();
}

void Conversation::HandlePackets(Nanos gathering) {
  const Nanos now = SteadyTime();
  std::string_view rest = in_;
  size_t packets = 0, acknowledged = 0;
  for (mqtt::Packet packet; health_.ok(); ++packets) {
    if (messages_.size() == kMostMessagesAtOnce) HandOver();
    const absl::StatusOr<bool> whole = mqtt::TakePacket(rest, terms_.five, packet);
    Lose(whole.status());
    if (!whole.value_or(false)) break;
    if (packet.type != mqtt::PacketType::kPublish) {
      Handle(packet);
      continue;
    }
    messages_.push_back({.topic = packet.topic,
                         .payload = packet.payload,
                         .retained = packet.retained,
                         .waited = now - resting_since_.value_or(now)});
    if (packet.qos == 0) continue;
    // We never ask for QoS 2, but a session that another client began may hold such messages.
    mqtt::AppendAcknowledgement(packet.qos == 1 ? mqtt::PacketType::kPuback : mqtt::PacketType::kPubrec, packet.id,
                                out_);
    ++acknowledged;
  }
  HandOver();
  rest.empty() ? mqtt::Recycle(in_) : void(in_.erase(0, in_.size() - rest.size()));

  rest_until_ = now + pacer_.After(now, packets, acknowledged, gathering);
  const bool rests = rest_until_ > now && in_.empty() && !publisher_.crowded();
  resting_since_ = rests ? std::optional(now) : std::nullopt;
}

void Conversation::HandOver() {
  if (messages_.empty()) return Send();
  receive_(messages_);
  arrivals_ += messages_.size();
  messages_.clear();
  Send();
  heard_ = true;  // the answer to a ping may wait behind the rest of this read
  KeepAlive();
}

void Conversation::Handle(const mqtt::Packet& packet) {
  using enum mqtt::PacketType;
  if (packet.type == kPuback) {
    publisher_.OnPuback(packet);
  } else if (packet.type == kPubrel) {
    mqtt::AppendAcknowledgement(kPubcomp, packet.id, out_);
  } else if (packet.type == kDisconnect) {
    Lose(absl::UnavailableError("it said " + DescribeReason(packet.code, packet.properties.reason)));
  } else if ((packet.type == kSuback || packet.type == kUnsuback) && packet.id == request_id_) {
    answer_ = {packet.code, DescribeReason(packet.code, packet.properties.reason)};
  }
}

void Conversation::KeepAlive() {
  const Nanos now = SteadyTime();
  if (now < ping_due_) return;
  if (!std::exchange(heard_, false)) return Lose(absl::UnavailableError("it answers no ping"));
  ping_due_ = now + keep_alive_;
  mqtt::AppendEmpty(mqtt::PacketType::kPingreq, out_);
  Send();
}

void Conversation::Send() {
  if (!out_.empty()) socket_->Send(out_);
  out_.clear();
}

bool Conversation::Await(absl::FunctionRef<bool()> done) {
  for (Nanos deadline = SteadyTime() + kAnswerTime; !done();) {
    if (!health_.ok() || !go_on_() || SteadyTime() >= deadline) return false;
    const uint64_t before = arrivals_;
    Turn(deadline);
    // The answer comes behind all the messages of QoS 0 that the session has kept, which leaving would lose.
    if (arrivals_ != before) deadline = SteadyTime() + kAnswerTime;
  }
  return true;
}

uint16_t Conversation::NextRequestId() {
  return request_id_ = request_id_ == UINT16_MAX ? Publisher::kLastId + 1 : request_id_ + 1;
}

std::optional<Conversation::Answer> Conversation::AwaitAnswer() {
  answer_.reset();
  Send();
  Await([this] { return answer_.has_value(); });
  return answer_;
}

std::optional<Conversation::Answer> Conversation::Subscribe(const Subscription& subscription) {
  if (subscription.filter.size() > mqtt::kMostStringBytes) return Answer{mqtt::kFirstFailure, "it is too long"};
  mqtt::AppendSubscribe(NextRequestId(), subscription.filter, subscription.qos, terms_.five, out_);
  return AwaitAnswer();
}

std::optional<Conversation::Answer> Conversation::Unsubscribe(const Subscription& subscription) {
  if (subscription.filter.size() > mqtt::kMostStringBytes) return Answer();  // so it was never made
  mqtt::AppendUnsubscribe(NextRequestId(), subscription.filter, terms_.five, out_);
  return AwaitAnswer();
}

}  // namespace tidemill
