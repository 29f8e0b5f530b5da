#include "transport/mqtt/publisher.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

namespace tidemill {
namespace {

using Counts = BrokerConnection::Counts;

// Of one call of PublishAcknowledged: for sending, and as long again for the acknowledgements.
constexpr Nanos kSendingTime = 2 * kSecond;
constexpr Nanos kClosingTime = 2 * kSecond;
constexpr int kMostStrikes = 3;
constexpr size_t kMostSuspects = 16;

std::chrono::nanoseconds Until(Nanos deadline) { return std::chrono::nanoseconds(deadline - SteadyTime()); }

// The broker's answer is about this very message, and not about its own state.
bool IsFinal(int reason) {
  return reason == MQTTREASONCODE_TOPIC_NAME_INVALID || reason == MQTTREASONCODE_PAYLOAD_FORMAT_INVALID ||
         reason == MQTTREASONCODE_PACKET_TOO_LARGE;
}

bool IsComplete(mqtt::token& token, Nanos deadline) {
  try {
    return token.wait_until(std::chrono::steady_clock::now() + Until(deadline));
  } catch (const mqtt::exception&) {  // also for "no matching subscribers", which is a success
    return true;
  }
}

}  // namespace

bool Publisher::Publish(const Outgoing& message, Handling handling, Nanos patience) {
  return Send(message, handling, SteadyTime() + patience, std::nullopt).fate != Fate::kNotTaken;
}

Acknowledged Publisher::PublishAcknowledged(std::span<const Outgoing> messages) {
  std::unique_lock lock(mutex_);
  if (state_ != State::kOpen) return {};
  const uint64_t attachment = attachment_;  // on a later one, messages would get ahead of those that were lost
  lock.unlock();

  const Nanos deadline = SteadyTime() + kSendingTime;
  std::vector<Sent> sent;
  for (const Outgoing& message : messages) {
    if (SteadyTime() > deadline) break;
    Sent next{TakeVerdict(message)};
    if (next.fate == Fate::kNotTaken) next = Send(message, {.qos = 1}, deadline, attachment);
    if (next.fate == Fate::kNotTaken) break;
    if (sent.emplace_back(std::move(next)).fate == Fate::kImpossible) break;
  }
  size_t done = 0;
  for (auto& [fate, token] : sent) {
    if (fate == Fate::kInFlight && IsComplete(*token, deadline + kSendingTime)) fate = FateOf(*token);
    if (fate == Fate::kLost) AddSuspect(messages[done]);
    if (fate == Fate::kRefusedForNow) return {done, Acknowledged::Next::kDenied};
    if (fate == Fate::kImpossible) return {done, Acknowledged::Next::kImpossible};
    if (fate != Fate::kDone) break;
    ++done;
  }
  return {done};
}

Counts Publisher::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

Publisher::Sent Publisher::Send(const Outgoing& message, Handling handling, Nanos deadline,
                                std::optional<uint64_t> attachment) {
  std::unique_lock lock(mutex_);
  const auto hopeless = [&] {
    return state_ == State::kClosed || (attachment && (state_ != State::kOpen || attachment != attachment_));
  };
  // Given more than the broker takes at once, Paho holds them back and then sleeps for a second.
  const auto has_room = [&] {
    return state_ == State::kOpen && in_flight_ < (handling.qos > 0 ? window() : kMaxInFlight);
  };
  if (pacer_.in_use()) room_.wait_for(lock, std::chrono::nanoseconds(pacer_.Reserve(SteadyTime())), hopeless);
  if (!room_.wait_for(lock, Until(deadline), [&] { return hopeless() || has_room(); }) || hopeless()) return {};
  if (in_flight_++ == 0) progressed_ = true;
  const BrokerTerms terms = terms_;
  lock.unlock();
  return Hand(message, handling, terms, /*kept=*/attachment.has_value());
}

// A broker ends the connection at a message that goes beyond its terms.
Publisher::Sent Publisher::Hand(const Outgoing& message, Handling handling, const BrokerTerms& terms, bool kept) {
  const auto& [topic, payload] = message;
  if (handling.retain && !terms.retains) {
    handling.retain = false;
    no_retain_(Severity::kWarning, [] { return "the MQTT broker retains no messages, so `retain` has no effect"; });
  }
  if (handling.qos > terms.max_qos) {
    handling.qos = terms.max_qos;
    no_qos_(Severity::kWarning, [] { return "the MQTT broker takes only QoS 0, so what is published may be lost"; });
  }
  if (!terms.Fits(topic, payload, handling.qos)) {
    LogRefusal(
        topic,
        absl::StrCat("it has ", topic.size() + payload.size(), " bytes, and a packet may have ", terms.max_packet_size,
                     " with its header; publish fewer `fields` under [output], or raise the broker's limit"));
    Settle(&Counts::refused);
    return {Fate::kImpossible};
  }
  try {
    const std::lock_guard lock(client_mutex_);
    if (client_ != nullptr) {
      return {Fate::kInFlight, client_->publish(std::string(topic), payload.data(), payload.size(), handling.qos,
                                                handling.retain, kept ? this : nullptr, *this)};
    }
  } catch (const mqtt::exception& error) {
    if (error.get_return_code() == MQTTASYNC_BAD_UTF8_STRING) {
      LogRefusal(topic, "its topic is not text that MQTT allows");
      Settle(&Counts::refused);
      return {Fate::kImpossible};
    }
  }
  Settle(nullptr);
  return {};
}

bool Publisher::Attach(mqtt::async_client& client, const BrokerTerms& terms,
                       absl::FunctionRef<bool(mqtt::token&)> await) {
  std::list<Suspect> suspects;
  {
    const std::scoped_lock lock(client_mutex_, mutex_);
    if (state_ == State::kClosed) return true;
    client_ = &client;
    state_ = State::kAttached;
    ++attachment_;
    terms_ = terms;
    in_flight_ = 0;  // Paho does not report every message that a broken connection took with it
    suspects.swap(suspects_);
  }
  const bool cleared = std::ranges::all_of(
      suspects, [&](Suspect& each) { return each.verdict != Fate::kNotTaken || TrySuspect(each, terms, await); });
  const std::lock_guard lock(mutex_);
  suspects_.splice(suspects_.begin(), suspects);
  return cleared;
}

bool Publisher::TrySuspect(Suspect& suspect, const BrokerTerms& terms, absl::FunctionRef<bool(mqtt::token&)> await) {
  std::unique_lock lock(mutex_);
  ++in_flight_;
  lock.unlock();
  auto [fate, token] = Hand({suspect.topic, suspect.payload}, {.qos = 1}, terms, /*kept=*/true);
  if (fate == Fate::kNotTaken) return false;
  try {
    if (fate == Fate::kInFlight && await(*token)) fate = Fate::kDone;
  } catch (const mqtt::exception&) {
    fate = FateOf(*token);
  }
  if (fate == Fate::kDone || fate == Fate::kImpossible) suspect.verdict = fate;
  if (suspect.verdict == fate || fate == Fate::kRefusedForNow) return true;
  lock.lock();
  if (fate == Fate::kInFlight && state_ != State::kAway) return true;  // a slow broker says nothing against it
  if (++suspect.strikes < kMostStrikes) return false;
  suspect.verdict = Fate::kImpossible;
  ++counts_.refused;
  LogRefusal(suspect.topic,
             "the broker ends each connection at it; check its access rules, and give its limit as `max_packet_size` "
             "under [mqtt]");
  return false;
}

Publisher::Fate Publisher::TakeVerdict(const Outgoing& message) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(
      suspects_, [&](const Suspect& each) { return each.topic == message.topic && each.payload == message.payload; });
  if (found == suspects_.end()) return Fate::kNotTaken;
  const Fate verdict = found->verdict;
  suspects_.erase(found);
  return verdict;
}

void Publisher::AddSuspect(const Outgoing& message) {
  const std::lock_guard lock(mutex_);
  if (suspects_.size() >= kMostSuspects) suspects_.pop_front();
  suspects_.push_back({std::string(message.topic), std::string(message.payload)});
}

void Publisher::Resume() {
  const std::lock_guard lock(mutex_);
  if (state_ == State::kAttached) state_ = State::kOpen;
  room_.notify_all();
}

void Publisher::Pause() {
  const std::lock_guard lock(mutex_);
  if (state_ != State::kClosed) state_ = State::kAway;
  room_.notify_all();
}

void Publisher::Detach() {
  Pause();
  const std::lock_guard lock(client_mutex_);
  client_ = nullptr;
}

void Publisher::Close() {
  std::unique_lock lock(mutex_);
  room_.wait_for(lock, std::chrono::nanoseconds(kClosingTime),
                 [this] { return in_flight_ == 0 || state_ != State::kOpen; });
  state_ = State::kClosed;
  lock.unlock();
  Detach();
}

bool Publisher::Stalled() {
  const std::lock_guard lock(mutex_);
  return !std::exchange(progressed_, false) && in_flight_ > 0;
}

Publisher::Fate Publisher::FateOf(const mqtt::token& complete) {
  if (complete.get_return_code() != MQTTASYNC_SUCCESS) return Fate::kLost;
  const int reason = complete.get_reason_code();
  if (reason < MQTTREASONCODE_UNSPECIFIED_ERROR) return Fate::kDone;
  return IsFinal(reason) ? Fate::kImpossible : Fate::kRefusedForNow;
}

void Publisher::on_success(const mqtt::token&) { Settle(&Counts::published); }

void Publisher::on_failure(const mqtt::token& token) {
  if (FateOf(token) == Fate::kLost) return Settle(token.get_user_context() == nullptr ? &Counts::lost : nullptr);
  const mqtt::const_message_ptr message = static_cast<const mqtt::delivery_token&>(token).get_message();
  LogRefusal(message->get_topic(), "the broker said " + DescribeReason(token.get_reason_code()));
  Settle(&Counts::refused);
}

void Publisher::LogRefusal(std::string_view topic, const std::string& why) {
  refusals_(Severity::kWarning, [&] { return absl::StrCat("cannot publish a message on ", Quoted(topic), ": ", why); });
}

void Publisher::Settle(uint64_t Counts::* count) {
  const std::lock_guard lock(mutex_);
  if (count != nullptr) ++(counts_.*count);
  progressed_ = true;
  // A publisher that waits is woken for many messages at once, not for each.
  in_flight_ = std::max(0, in_flight_ - 1);
  if (in_flight_ == 0 || in_flight_ == window() / 2) room_.notify_all();
}

}  // namespace tidemill
