#include "cluster/partitions/partition_reader.h"

#include <absl/strings/str_cat.h>
#include <pthread.h>

#include <algorithm>
#include <type_traits>

#include "pipeline/log/command_record.h"

namespace tidemill::cluster {
namespace {

constexpr Nanos kWait = 500 * kMillisecond;
constexpr Nanos kMoment = 3 * kSecond;

// A sample or label that NATS put in another partition than its device's would give the device a second state.
template <typename Items>
void CheckPlaces(Items& items, int partition, Placement placement, bool too_large) {
  for (auto& item : items) {
    const int place =
        std::is_same_v<Items, Reusable<KnownValues>> ? placement.OfKnown(item.device) : placement.Of(item.device);
    if (too_large) {
      item.problem = "the message leaves no room within the `max_payload` of NATS";
    } else if (!item.problem.empty() || place == partition) {
      continue;
    } else if (!placement.dots_as_nats && item.device.find('.') != std::string::npos) {
      item.problem =
          "this cluster was set up by a release that could not place a name with a dot that comes over MQTT; go on "
          "under a new `name` under [cluster]";
    } else {
      item.problem =
          "the message came through another partition than its device's: the topic must name the device, and NATS "
          "must have the mappings that `tidemill nats-config` prints";
    }
  }
}

bool IsStoredByListener(const NatsMessage& message) {
  const std::string_view qos = message.header(kMqttQosHeader);
  return qos.starts_with('1') || qos.starts_with('2');
}

}  // namespace

void StreamCommand::OnQueued() {
  reader->queued_ = true;
  reader->doorbell_.Ring();
}

void StreamCommand::OnDone() {
  PartitionReader& owner = *reader;
  owner.done_ = after.sequence - 1;
  owner.intake_.on_done(*this);
  size_t bytes = Footprint(owner.member_.learner.schema, weight());
  for (const Sample& sample : samples) {
    bytes += sizeof(double) * sample.values.size() + sample.text.size() + sizeof(int32_t) * sample.tokens.size();
  }
  owner.intake_.pool.Return(std::unique_ptr<StreamCommand>(this), bytes);
  --owner.open_;
}

PartitionReader::PartitionReader(const Member& member, Intake& intake, const PartitionMark& mark, Place answered)
    : member_(member),
      intake_(intake),
      partition_(static_cast<int>(mark.partition)),
      answered_(std::move(answered)),
      prefix_(member.names.In(partition_, "mqtt.")),
      mark_(mark),
      stream_(member.nats, member.names.Stream(partition_), mark.sequence),
      topics_(TopicReader::Create(member.learner.schema, member.source).value()),
      read_(mark.sequence - 1),
      done_(mark.sequence - 1) {
  if (Relays(member.source) && partition_ != member.fleet()) relay_.emplace(member, partition_, intake.lost);
  thread_ = std::thread([this] { Run(); });
}

PartitionReader::~PartitionReader() {
  AskToStop();
  thread_.join();
  while (open_ > 0) Rest(kMillisecond);
}

void PartitionReader::AskToStop() {
  stopping_ = true;
  if (relay_) relay_->AskToStop();
}

uint64_t PartitionReader::applied() const {
  const uint64_t read = read_;
  return open_ == 0 ? read : done_.load();
}

uint64_t PartitionReader::lag() const {
  const uint64_t done = applied();
  return std::max(end_.load(), done) - done + (relay_ ? relay_->backlog() : 0);
}

bool PartitionReader::current() const {
  // A hold-up must show before a row's `grace` is over, but an idle reader looks only every kWait.
  const Nanos moment =
      member_.learner.resample > 0 ? std::clamp(member_.learner.grace / 2, 2 * kWait, kMoment) : kMoment;
  return SteadyTime() - std::min(at_end_.load(), relay_ ? relay_->empty_at() : kNever) < moment;
}

void PartitionReader::Run() {
  pthread_setname_np(pthread_self(), "partition");
  while (!stopping_) {
    const std::optional<Delivered> got = stream_.Next(kWait);
    while (!member_.seated() && !stopping_) Rest(kWait / 8);
    if (stopping_) return;
    // Reading on would pass over messages for good.
    if (!stream_.failure().ok()) return member_.fail(stream_.failure());
    if (got && IsOfLaterRelease(got->message)) {
      return member_.fail(
          absl::FailedPreconditionError("a worker of a later release has written to the partitions; upgrade this one"));
    }
    if (got) Read(*got);
    read_ = stream_.next() - 1;
    NoteProgress();
  }
}

bool PartitionReader::IsOfLaterRelease(const NatsMessage& message) const {
  if (message.subject().starts_with(prefix_) || message.data().empty()) return false;
  const auto version = static_cast<uint8_t>(message.data().front());
  return version > kWireVersion && version <= kLastWireVersion;
}

void PartitionReader::NoteProgress() {
  const std::optional<uint64_t> end = stream_.end();
  if (!end) return;
  end_ = *end;
  if (first_end_ == UINT64_MAX) first_end_ = *end;
  if (stream_.open() && read_ >= *end) at_end_ = SteadyTime();
  if (const uint64_t lost = stream_.lost() - std::exchange(lost_, stream_.lost()); lost > 0) {
    intake_.lost += lost;
    member_.Say(Severity::kError,
                absl::StrCat("has lost ", lost, " messages of partition ", member_.names.Partition(partition_),
                             ", which NATS no longer had; raise `retention` under [cluster]"));
  }
}

bool PartitionReader::Advance(uint64_t sequence, size_t entry, size_t entries) {
  if (Place(sequence, entry) < PlaceOf(mark_)) return false;
  const bool last = entry + 1 == entries;
  mark_.sequence = last ? sequence + 1 : sequence;
  mark_.entry = last ? 0 : entry + 1;
  return true;
}

void PartitionReader::Read(const Delivered& got) {
  const std::string_view subject = got.message.subject(), data = got.message.data();
  if (open_ == 0) done_ = got.sequence - 1;
  if (subject.starts_with(prefix_)) {
    if (relay_ && IsStoredByListener(got.message)) return;  // the relay brings it
    if (Advance(got.sequence, 0, 1)) ReadMqtt(subject, data, got.time, /*too_large=*/false);
  } else if (Calls calls; subject.ends_with(".calls") && Decode(data, calls)) {
    ReadCalls(calls, got.sequence);
  } else if (Relayed relayed; subject.ends_with(".relayed") && Decode(data, relayed)) {
    for (size_t i = 0; i < relayed.entries.size(); ++i) {
      const Relayed::Entry& entry = relayed.entries[i];
      // Numbers start again if NATS's own stream is made anew, and times may go back when its leader changes.
      const bool copy = entry.sequence <= mark_.relayed && entry.time <= mark_.relayed_time;
      if (!Advance(got.sequence, i, relayed.entries.size()) || copy || !entry.subject.starts_with(prefix_)) continue;
      mark_.relayed = entry.sequence;
      mark_.relayed_time = std::max(mark_.relayed_time, entry.time);
      ReadMqtt(entry.subject, entry.payload, entry.time, entry.too_large);
    }
  } else {
    ++intake_.lost;
    log_(Severity::kError, [&] { return "passed over a message that cannot be read, on " + Quoted(subject); });
  }
}

void PartitionReader::ReadCalls(const Calls& calls, uint64_t sequence) {
  const Schema& schema = member_.learner.schema;
  Renamings names;
  if (calls.inputs != schema.inputs) names.inputs = Renaming(calls.inputs, schema.inputs);
  if (calls.categories != schema.categories) names.categories = Renaming(calls.categories, schema.categories);
  names.known_ahead = Renaming(calls.known_ahead, schema.known_ahead);
  for (size_t i = 0; i < calls.records.size(); ++i) {
    if (!Advance(sequence, i, calls.records.size())) continue;
    std::unique_ptr<StreamCommand> command = intake_.pool.Take();
    if (!ReadRecord(calls.records[i], names, *command)) {
      ++intake_.lost;
      continue;
    }
    command->session = calls.session;
    command->number = calls.first + i;
    command->settled = calls.settled;
    command->decode_time = 0;
    Append(std::move(command));
  }
}

void PartitionReader::ReadMqtt(std::string_view subject, std::string_view payload, Nanos time, bool too_large) {
  std::unique_ptr<StreamCommand> command = intake_.pool.Take();
  const std::string topic = TopicOfSubject(subject.substr(prefix_.size()));
  if (!topics_.Read(topic, payload, time, *command)) {
    return log_(Severity::kWarning, [&] { return "NATS sent the topic " + Quoted(topic) + ", which no model reads"; });
  }
  CheckPlaces(command->samples, partition_, member_.placement(), too_large);
  CheckPlaces(command->labels, partition_, member_.placement(), too_large);
  CheckPlaces(command->known, partition_, member_.placement(), too_large);
  command->session = 0;
  Append(std::move(command));
}

void PartitionReader::Append(std::unique_ptr<StreamCommand> command) {
  // The learner would number samples in the order that it met them, which after a restart is another, and a label
  // would then find the wrong one.
  for (size_t i = 0; command->kind == Command::Kind::kSamples && i < command->samples.size(); ++i) {
    std::string& id = command->samples[i].id;
    if (id.empty()) absl::StrAppend(&id, "#", partition_, ".", mark_.sequence, ".", mark_.entry, ".", i);
  }
  command->reader = this;
  command->after = mark_;
  command->from_log = true;
  command->repeated = PlaceOf(mark_) <= answered_;
  command->submitted = SteadyTime();
  intake_.samples += command->sample_count();
  ++open_;

  StreamCommand& sent = *command.release();  // until OnDone
  absl::StatusOr<Admission> admission;
  while (!(admission = intake_.queue.Append(sent)).ok()) Rest(10 * kMillisecond);
  for (Nanos survey = SteadyTime() + kMoment; *admission == Admission::kWaiting && !queued_.exchange(false);) {
    doorbell_.Wait(survey);
    if (SteadyTime() < survey) continue;
    if (stream_.Survey().ok()) NoteProgress();  // so that the lag grows while the model is stuck
    survey = SteadyTime() + kMoment;
  }
}

}  // namespace tidemill::cluster
