#include "cluster/partitions/relay.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <pthread.h>

#include <algorithm>

#include "cluster/messages.h"
#include "cluster/nats/replies.h"

namespace tidemill::cluster {
namespace {

constexpr int kMostHeld = 1024;
constexpr Nanos kPause = 500 * kMillisecond;
constexpr Nanos kInspectEvery = 5 * kSecond;

// The number of a subject's next message in kMqttStream, or 0. libnats would put the subject in its JSON unescaped.
uint64_t NextOf(const Nats& nats, std::string_view subject, uint64_t after) {
  std::string request = absl::StrCat(R"({"seq":)", after + 1, R"(,"next_by_subj":")");
  for (const unsigned char byte : subject) {
    request += byte < ' ' || byte == '"' || byte == '\\' ? absl::StrFormat("\\u%04x", byte)
                                                         : std::string(1, static_cast<char>(byte));
  }
  const absl::StatusOr<NatsMessage> reply =
      nats.Request(absl::StrCat("$JS.API.STREAM.MSG.GET.", kMqttStream), request + R"("})", 2 * kSecond);
  return reply.ok() ? SequenceOfMessage(reply->data()) : 0;
}

}  // namespace

absl::StatusOr<bool> AddRelayConsumer(const Nats& nats, const Names& names, int partition) {
  const std::string name = names.Stream(partition), filter = kMqttPrefix + names.In(partition, "mqtt.>");
  jsConsumerInfo* info = nullptr;
  natsStatus status = js_GetConsumerInfo(&info, nats.jetstream(), kMqttStream, name.c_str(), nullptr, nullptr);
  const Owned<jsConsumerInfo, jsConsumerInfo_Destroy> owned(info);
  const bool absent = status == NATS_NOT_FOUND;
  if (absent) {
    jsConsumerConfig config;
    jsConsumerConfig_Init(&config);
    config.Durable = name.c_str();
    config.FilterSubject = filter.c_str();
    config.DeliverPolicy = js_DeliverAll;
    config.AckPolicy = js_AckExplicit;
    config.AckWait = 2 * kSecond;
    config.MaxAckPending = kMostHeld;
    status = js_AddConsumer(nullptr, nats.jetstream(), kMqttStream, &config, nullptr, nullptr);
  }
  TIDEMILL_RETURN_IF_ERROR(Checked(status, "make the consumer " + name + " of " + kMqttStream));
  return absent;
}

Relay::Relay(const Member& member, int partition, std::atomic<uint64_t>& lost)
    : member_(member),
      lost_(lost),
      partition_(partition),
      consumer_(member.names.Stream(partition)),
      puller_(member.nats, kMqttStream, consumer_),
      thread_([this] { Run(); }) {}

Relay::~Relay() {
  AskToStop();
  thread_.join();
}

bool Relay::Gather(Nanos patience) {
  for (int count = 0; count < kMostHeld; ++count) {
    absl::StatusOr<Delivered> got = puller_.Next(count == 0 ? patience : 0, /*redeliveries=*/!whole_);
    if (!got.ok()) return absl::IsDeadlineExceeded(got.status());
    const bool gap = got->turn != turn_ + 1;
    gaps_ += gap;
    if (gap || got->again) whole_ = false;
    turn_ = got->turn;
    backlog_ = got->pending;
    if (got->sequence <= moved_ && got->time <= moved_time_) {
      member_.nats.Publish(got->message.reply(), "");  // its acknowledgement was lost
    } else {
      const uint64_t sequence = got->sequence;
      held_.insert_or_assign(sequence, *std::move(got));
    }
  }
  return true;
}

// A delivery that was lost comes again after a while. Until all that the consumer waits to hear of are here, to move
// the others would put them out of order.
void Relay::Verify() {
  jsConsumerInfo* info = nullptr;
  js_GetConsumerInfo(&info, member_.nats.jetstream(), kMqttStream, consumer_.c_str(), nullptr, nullptr);
  const Owned<jsConsumerInfo, jsConsumerInfo_Destroy> owned(info);
  const uint64_t gaps = gaps_;
  if (info == nullptr || !Gather(0) || gaps_ != gaps) return;
  if (info->Cluster != nullptr && info->Cluster->ReplicasLen > 0 && info->Cluster->Leader == nullptr) return;
  const auto here = std::ranges::count_if(held_, [&](const auto& each) {
    return each.first > info->AckFloor.Stream && each.first <= info->Delivered.Stream;
  });
  whole_ = here >= info->NumAckPending && info->Delivered.Consumer > 0;
}

void Relay::Move() {
  constexpr size_t kEntryBytes = 64;
  const size_t room = member_.nats.room() - kEntryBytes;
  Relayed relayed;
  size_t bytes = 0;
  for (const auto& [sequence, got] : held_) {
    const std::string_view subject = got.message.subject().substr(std::string_view(kMqttPrefix).size());
    const size_t size = kEntryBytes + subject.size() + got.message.data().size();
    if (bytes > 0 && bytes + size > room) break;
    bytes += size;
    relayed.entries.push_back(
        {sequence, got.time, size > room, std::string(subject), std::string(size > room ? "" : got.message.data())});
  }
  const absl::Status stored = member_.nats.Store(member_.names.In(partition_, "relayed"), Encode(relayed)).status();
  if (!stored.ok()) {
    log_(Severity::kWarning, [&] { return Message(stored); });
    return Rest(kPause / 2);
  }
  for (const Relayed::Entry& entry : relayed.entries) {
    member_.nats.Publish(held_.extract(entry.sequence).mapped().message.reply(), "");
    moved_ = entry.sequence;
    moved_time_ = std::max(moved_time_, entry.time);
  }
}

// nats-server 2.9 takes an MQTT topic with a tab or a line end, and then breaks each connection that it delivers the
// message on, again and again until the message is acknowledged.
void Relay::DropUndeliverable() {
  jsConsumerInfo* consumer = nullptr;
  js_GetConsumerInfo(&consumer, member_.nats.jetstream(), kMqttStream, consumer_.c_str(), nullptr, nullptr);
  const Owned<jsConsumerInfo, jsConsumerInfo_Destroy> owned_consumer(consumer);
  if (consumer == nullptr || consumer->NumAckPending == 0 || consumer->NumRedelivered == 0) return;
  jsOptions options{};
  options.Stream.Info.SubjectsFilter = consumer->Config->FilterSubject;
  jsStreamInfo* stream = nullptr;
  js_GetStreamInfo(&stream, member_.nats.jetstream(), kMqttStream, &options, nullptr);
  const Owned<jsStreamInfo, jsStreamInfo_Destroy> owned_stream(stream);
  if (stream == nullptr || stream->State.Subjects == nullptr) return;
  for (const jsStreamStateSubject& each : std::span(stream->State.Subjects->List, stream->State.Subjects->Count)) {
    const std::string_view subject = each.Subject;
    if (subject.find_first_of("\t\r\n") == std::string_view::npos) continue;
    uint64_t sequence = consumer->AckFloor.Stream, dropped = 0;
    for (; dropped < each.Msgs && !stopping_; ++dropped) {
      sequence = NextOf(member_.nats, subject, sequence);
      if (sequence == 0) break;
      const std::string ack = absl::StrCat("$JS.ACK.", kMqttStream, ".", consumer_, ".1.", sequence, ".",
                                           consumer->Delivered.Consumer, ".0.0");
      if (!member_.nats.Request(ack, "", 2 * kSecond).ok()) break;
    }
    if (dropped == 0) continue;
    lost_ += dropped;
    member_.Say(Severity::kError, "drops the messages of " + Quoted(subject) +
                                      ", since NATS cannot deliver a topic with a tab or a line end");
  }
}

void Relay::Run() {
  pthread_setname_np(pthread_self(), "relay");
  while (!stopping_) {
    if (!member_.seated() || !member_.nats.connected()) {
      Rest(kPause / 4);
    } else if (SteadyTime() - inspected_ > kInspectEvery) {
      DropUndeliverable();
      inspected_ = SteadyTime();
    } else if (whole_ && !held_.empty()) {
      Move();
    } else if (!Gather(kPause)) {
      const absl::StatusOr<bool> added = AddRelayConsumer(member_.nats, member_.names, partition_);
      if (!added.ok()) log_(Severity::kWarning, [&] { return Message(added.status()); });
      if (added.value_or(false)) {
        ++lost_;  // nobody can tell how many
        member_.Say(Severity::kError, "found no consumer " + consumer_ +
                                          " and has made one; any messages of QoS 1 that came meanwhile are lost");
      }
      Rest(kPause);
    } else if (!whole_ && !held_.empty()) {
      Verify();
    } else if (backlog_ == 0) {
      empty_at_ = SteadyTime();
    }
  }
}

}  // namespace tidemill::cluster
