#include "transport/mqtt/publisher.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "base/utf8.h"

namespace tidemill {
namespace {

// Of one call of PublishAcknowledged: for sending, and as long again for the acknowledgements.
constexpr Nanos kSendingTime = 2 * kSecond;
constexpr Nanos kClosingTime = 2 * kSecond;
constexpr int kMostStrikes = 3;
constexpr size_t kMostSuspects = 16;
// A write ends with the message that reaches this.
constexpr size_t kWriteBytes = size_t{64} << 10;

std::chrono::nanoseconds Until(Nanos deadline) { return std::chrono::nanoseconds(deadline - SteadyTime()); }

// The broker's answer is about this very message, and not about its own state.
bool IsFinal(int reason) {
  constexpr int kTopicNameInvalid = 0x90, kPacketTooLarge = 0x95, kPayloadFormatInvalid = 0x99;
  return reason == kTopicNameInvalid || reason == kPacketTooLarge || reason == kPayloadFormatInvalid;
}

}  // namespace

size_t Publisher::Publish(std::span<const Outgoing> messages, Nanos patience) {
  std::unique_lock lock(mutex_);
  if (patience == 0 && pacer_.in_use()) return 0;  // it would use up a turn, or wait for one
  if (messages.empty() || !AwaitRoom(lock, messages.front().qos, SteadyTime() + patience, std::nullopt)) return 0;
  size_t count = 0;
  do {
    Add(messages[count++], nullptr);
  } while (count < messages.size() && !pacer_.in_use() && bytes_.size() < kWriteBytes && has_room(messages[count].qos));
  Write();
  return count;
}

Acknowledged Publisher::PublishAcknowledged(std::span<const Outgoing> messages) {
  std::unique_lock lock(mutex_);
  if (!open_) return {};
  const uint64_t attachment = attachment_;  // on a later one, messages would get ahead of those that were lost
  const Nanos deadline = SteadyTime() + kSendingTime;
  std::vector<Fate> fates(messages.size(), Fate::kNotTaken);
  for (size_t i = 0; i < messages.size() && SteadyTime() <= deadline; ++i) {
    fates[i] = TakeVerdict(messages[i]);
    if (fates[i] == Fate::kNotTaken) {
      if (!AwaitRoom(lock, /*qos=*/1, deadline, attachment)) break;
      Add(messages[i], &fates[i]);
      Write();
    }
    if (fates[i] == Fate::kImpossible) break;
  }
  size_t done = 0;
  changed_.wait_for(lock, Until(deadline + kSendingTime), [&] {
    while (done < fates.size() && fates[done] == Fate::kDone) ++done;
    return done == fates.size() || fates[done] != Fate::kInFlight;
  });
  Disown(fates);
  const Fate next = done < fates.size() ? fates[done] : Fate::kNotTaken;
  if (next == Fate::kRefusedForNow) return {done, Acknowledged::Next::kDenied};
  if (next == Fate::kImpossible) return {done, Acknowledged::Next::kImpossible};
  if (next == Fate::kLost) {
    if (suspects_.size() >= kMostSuspects) suspects_.pop_front();
    suspects_.push_back({std::string(messages[done].topic), std::string(messages[done].payload)});
  }
  return {done};
}

BrokerConnection::Counts Publisher::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

bool Publisher::has_room(int qos) const { return open_ && !socket_->blocked() && (qos == 0 || in_flight_ < window()); }

bool Publisher::AwaitRoom(std::unique_lock<std::mutex>& lock, int qos, Nanos deadline,
                          std::optional<uint64_t> attachment) {
  const auto hopeless = [&] { return closed_ || (attachment && (!open_ || attachment != attachment_)); };
  if (pacer_.in_use()) changed_.wait_for(lock, std::chrono::nanoseconds(pacer_.Reserve(SteadyTime())), hopeless);
  if (open_ && !has_room(qos)) wake_();  // it may be letting acknowledgements gather
  return changed_.wait_for(lock, Until(deadline), [&] { return hopeless() || has_room(qos); }) && !hopeless();
}

// A broker ends the connection at a message that goes beyond its terms.
void Publisher::Add(const Outgoing& message, Fate* fate) {
  auto [topic, payload, qos, retain] = message;
  if (fate != nullptr) qos = 1;
  if (retain && !terms_.retains) {
    retain = false;
    no_retain_(Severity::kWarning, [] { return "the MQTT broker retains no messages, so `retain` has no effect"; });
  }
  if (qos > terms_.max_qos) {
    qos = terms_.max_qos;
    no_qos_(Severity::kWarning, [] { return "the MQTT broker takes only QoS 0, so what is published may be lost"; });
  }
  if (fate != nullptr) *fate = Fate::kImpossible;
  if (!terms_.Fits(topic, payload, qos)) {
    return Refuse(topic, absl::StrCat("it has ", topic.size() + payload.size(), " bytes, and a packet may have ",
                                      terms_.max_packet_size,
                                      " with its header; publish fewer `fields` under [output], or raise the broker's "
                                      "limit"));
  }
  if (!IsUtf8(topic) || topic.find('\0') != std::string_view::npos)
    return Refuse(topic, "its topic is not text that MQTT allows");
  if (fate != nullptr) *fate = qos > 0 ? Fate::kInFlight : Fate::kDone;

  if (in_flight_ == 0 && unwritten_ == 0) progressed_ = true;
  if (qos == 0) {
    ++unwritten_;
  } else {
    do {
      last_id_ = last_id_ % kLastId + 1;
    } while (flights_[last_id_ % kMaxInFlight].id != 0);
    Flight& flight = flights_[last_id_ % kMaxInFlight];
    flight.id = last_id_;
    flight.kept = fate != nullptr;
    flight.fate = fate;
    flight.topic = topic;
    ++in_flight_;
  }
  mqtt::AppendPublish({topic, payload, qos > 0 ? last_id_ : uint16_t{0}, retain}, terms_.five, bytes_);
}

void Publisher::Write() {
  socket_->Send(bytes_);
  mqtt::Recycle(bytes_);
  if (socket_->blocked()) return wake_();
  counts_.published += std::exchange(unwritten_, 0);
}

void Publisher::Refuse(std::string_view topic, const std::string& why) {
  ++counts_.refused;
  refusals_(Severity::kWarning, [&] { return absl::StrCat("cannot publish a message on ", Quoted(topic), ": ", why); });
}

void Publisher::Disown(std::span<const Fate> fates) {
  for (Flight& flight : flights_) {
    const std::less<const Fate*> before;
    if (!before(flight.fate, fates.data()) && before(flight.fate, fates.data() + fates.size())) flight.fate = nullptr;
  }
}

void Publisher::OnPuback(const mqtt::Packet& puback) {
  const std::lock_guard lock(mutex_);
  Flight& flight = flights_[puback.id % kMaxInFlight];
  if (flight.id == 0 || flight.id != puback.id) return;
  const bool taken = puback.code < mqtt::kFirstFailure;
  if (taken) {
    ++counts_.published;
  } else {
    Refuse(flight.topic, "the broker said " + DescribeReason(puback.code, puback.properties.reason));
  }
  Fate* const fate = std::exchange(flight.fate, nullptr);
  if (fate != nullptr) *fate = taken ? Fate::kDone : IsFinal(puback.code) ? Fate::kImpossible : Fate::kRefusedForNow;
  flight.id = 0;
  --in_flight_;
  progressed_ = true;
  // A publisher that waits for room is woken for many messages at once, not for each.
  if (in_flight_ == 0 || in_flight_ == window() / 2 || fate != nullptr) changed_.notify_all();
}

void Publisher::OnFlushed() {
  const std::lock_guard lock(mutex_);
  if (socket_ == nullptr || socket_->blocked()) return;  // another message has got in meanwhile
  progressed_ |= unwritten_ > 0;
  counts_.published += std::exchange(unwritten_, 0);
  changed_.notify_all();
}

bool Publisher::Attach(mqtt::BrokerSocket& socket, const BrokerTerms& terms, Await await, const absl::Status& health) {
  std::list<Suspect> suspects;
  {
    const std::lock_guard lock(mutex_);
    if (closed_) return true;
    socket_ = &socket;
    ++attachment_;
    terms_ = terms;
    suspects.swap(suspects_);
  }
  const bool cleared = std::ranges::all_of(
      suspects, [&](Suspect& each) { return each.verdict != Fate::kNotTaken || TrySuspect(each, await, health); });
  const std::lock_guard lock(mutex_);
  suspects_.splice(suspects_.begin(), suspects);
  return cleared;
}

bool Publisher::TrySuspect(Suspect& suspect, Await await, const absl::Status& health) {
  Fate fate = Fate::kNotTaken;  // which only this thread writes
  std::unique_lock lock(mutex_);
  if (in_flight_ >= window()) return true;
  Add({suspect.topic, suspect.payload}, &fate);
  Write();
  lock.unlock();
  await([&] { return fate != Fate::kInFlight; });
  lock.lock();
  Disown({&fate, 1});
  if (fate == Fate::kDone || fate == Fate::kImpossible) suspect.verdict = fate;
  if (fate != Fate::kInFlight || health.ok()) return true;  // a slow broker says nothing against it
  if (++suspect.strikes < kMostStrikes) return false;
  suspect.verdict = Fate::kImpossible;
  Refuse(suspect.topic,
         "the broker ends each connection at it; check its access rules, and give its limit as `max_packet_size` "
         "under [mqtt]");
  return false;
}

Publisher::Fate Publisher::TakeVerdict(const Outgoing& message) {
  const auto found = std::ranges::find_if(
      suspects_, [&](const Suspect& each) { return each.topic == message.topic && each.payload == message.payload; });
  if (found == suspects_.end()) return Fate::kNotTaken;
  const Fate verdict = found->verdict;
  suspects_.erase(found);
  return verdict;
}

void Publisher::Resume() {
  const std::lock_guard lock(mutex_);
  open_ = socket_ != nullptr && !closed_;
  changed_.notify_all();
}

void Publisher::Detach() {
  const std::lock_guard lock(mutex_);
  open_ = false;
  socket_ = nullptr;
  counts_.lost += std::exchange(unwritten_, 0);
  for (Flight& flight : flights_) {
    if (std::exchange(flight.id, 0) != 0 && !flight.kept) ++counts_.lost;
    if (flight.fate != nullptr) *std::exchange(flight.fate, nullptr) = Fate::kLost;
  }
  in_flight_ = 0;
  changed_.notify_all();
}

void Publisher::Close() {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::nanoseconds(kClosingTime),
                    [this] { return (in_flight_ == 0 && unwritten_ == 0) || !open_; });
  open_ = false;
  closed_ = true;
  changed_.notify_all();
}

bool Publisher::Stalled() {
  const std::lock_guard lock(mutex_);
  return !std::exchange(progressed_, false) && (in_flight_ > 0 || unwritten_ > 0);
}

bool Publisher::crowded() const {
  const std::lock_guard lock(mutex_);
  return 2 * in_flight_ > window();
}

}  // namespace tidemill
