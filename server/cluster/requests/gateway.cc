#include "cluster/requests/gateway.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <type_traits>

#include "base/limits.h"
#include "cluster/nats/replies.h"
#include "pipeline/log/command_record.h"
#include "pipeline/log/sample_log.h"

namespace tidemill::cluster {
namespace {

using Kind = Command::Kind;

constexpr Nanos kFirstRetry = kSecond, kLongestRetry = 4 * kSecond, kRetryRefused = 200 * kMillisecond;
constexpr Nanos kRecallEvery = kSecond;
constexpr size_t kMostRecalled = 1024;
constexpr Nanos kStoppingTime = 5 * kSecond;
constexpr Nanos kLongestStraggle = 2 * kSecond;
constexpr size_t kItemBytes = 64;  // besides its strings and lists

struct Scratch final : Command {
  void OnDone() override {}
};

size_t BytesOf(const Sample& sample) {
  size_t bytes = kItemBytes + sample.device.size() + sample.id.size() + sample.problem.size() + sample.text.size() +
                 sizeof(double) * (sample.values.size() + sample.label.size()) + sizeof(int32_t) * sample.tokens.size();
  for (const std::string& category : sample.categories) bytes += sizeof(uint32_t) + category.size();
  return bytes;
}

size_t BytesOf(const Label& label) {
  return kItemBytes + label.device.size() + label.id.size() + label.problem.size() +
         sizeof(double) * label.values.size();
}

size_t BytesOf(const KnownValues& known) {
  return kItemBytes + known.device.size() + known.problem.size() + sizeof(double) * known.values.size();
}

std::string TooLarge(const char* what, size_t bytes, size_t room) {
  return absl::StrCat("the ", what, " takes ", bytes, " bytes, and one message of NATS has room for ", room);
}

// It still takes its turn, to be counted and answered.
template <typename Item>
void RejectIfTooLarge(Item& item, size_t room) {
  if (BytesOf(item) <= room) return;
  Item small;
  if (item.device.size() <= kMaxNameBytes) small.device = item.device;
  if constexpr (requires { item.id; }) {
    if (item.id.size() <= kMaxNameBytes) small.id = item.id;
  }
  small.time = item.time;
  small.problem = TooLarge("sample", BytesOf(item), room);
  item = std::move(small);
}

// Calls `add(partition, places)` for runs of each partition's items, in order, of at most `most` items and `room`
// bytes.
template <typename Item, typename Add>
void Group(Reusable<Item>& items, Placement placement, size_t most, size_t room, Add add) {
  std::vector<std::vector<uint32_t>> places(placement.partitions + 1);
  std::vector<size_t> bytes(places.size());
  for (uint32_t i = 0; i < items.size(); ++i) {
    RejectIfTooLarge(items[i], room);
    const int partition =
        std::is_same_v<Item, KnownValues> ? placement.OfKnown(items[i].device) : placement.Of(items[i].device);
    if (places[partition].size() == most || bytes[partition] + BytesOf(items[i]) > room) {
      add(partition, std::exchange(places[partition], {}));
      bytes[partition] = 0;
    }
    places[partition].push_back(i);
    bytes[partition] += BytesOf(items[i]);
  }
  for (int partition = 0; partition < std::ssize(places); ++partition) {
    if (!places[partition].empty()) add(partition, std::move(places[partition]));
  }
}

Calls EmptyCalls(const Member& member, bool known_ahead) {
  const Schema& schema = member.learner.schema;
  return {.session = member.session,
          .inputs = schema.inputs,
          .categories = schema.categories,
          .known_ahead = known_ahead ? schema.known_ahead : std::vector<std::string>()};
}

}  // namespace

Gateway::Gateway(const Member& member, const BatchOptions& batch)
    : member_(member),
      batch_(batch),
      shape_(AnswerShapeOf(member.learner)),
      names_bytes_(Encode(EmptyCalls(member, /*known_ahead=*/true)).size()),
      lanes_(member.fleet() + 1) {}

absl::StatusOr<std::vector<Gateway::Part>> Gateway::Cut(Command& command, int home) const {
  const Placement placement = member_.placement();
  const size_t whole = member_.nats.room();
  if (whole < 2 * (names_bytes_ + kItemBytes + ResultBytes(member_.learner))) {
    return absl::UnavailableError("NATS cannot be reached, or its `max_payload` is too small for this model");
  }
  const size_t room = whole - names_bytes_ - kItemBytes, most = whole / ResultBytes(member_.learner);
  std::vector<Part> parts;
  Scratch scratch;
  scratch.kind = command.kind;
  // Lends the part's items to `scratch`, and takes them back.
  const auto cut = [&](auto& items, auto& lent) {
    Group(items, placement, most, room, [&](int partition, std::vector<uint32_t> places) {
      Part& part = parts.emplace_back(Part{partition, std::move(places)});
      lent.Resize(part.places.size());
      for (size_t i = 0; i < lent.size(); ++i) std::swap(lent[i], items[part.places[i]]);
      WriteRecord(scratch, part.record);
      for (size_t i = 0; i < lent.size(); ++i) std::swap(lent[i], items[part.places[i]]);
    });
  };
  if (command.kind == Kind::kSamples) {
    cut(command.samples, scratch.samples);
  } else if (command.kind == Kind::kLabels) {
    cut(command.labels, scratch.labels);
  } else if (command.kind == Kind::kKnownAhead) {
    cut(command.known, scratch.known);
  } else {
    Part& part = parts.emplace_back();
    const bool of_device = command.kind == Kind::kResetDevice || command.kind == Kind::kMarkFalse;
    part.partition = of_device ? placement.Of(command.device) : home;
    for (uint32_t i = 0; i < command.sample_count(); ++i) part.places.push_back(i);
    WriteRecord(command, part.record);
    if (part.record.size() > room) return absl::InvalidArgumentError(TooLarge("request", part.record.size(), room));
  }
  return parts;
}

absl::Status Gateway::CheckRoom(const std::vector<Part>& parts) const {
  if (stopping_) return absl::UnavailableError("the service is stopping");
  for (const Part& part : parts) {
    const Lane& lane = lanes_[part.partition];
    if (SteadyTime() < lane.refusing_until) return absl::UnavailableError("NATS has not been storing messages");
    if (lane.weight >= batch_.max_queued + kMostWaitingSamples / member_.options.partitions) {
      return absl::ResourceExhaustedError(
          absl::StrCat("too many samples wait for partition ", part.partition, "; try again later"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Admission> Gateway::Submit(Command& command, int home, const std::vector<int>& workers) {
  TIDEMILL_ASSIGN_OR_RETURN(std::vector<Part> parts, Cut(command, home));
  command.status = absl::OkStatus();
  command.results.Resize(command.sample_count());
  command.answers.assign(command.answer_count(), {});
  const auto call = std::make_shared<Call>(Call{&command, SteadyTime() + member_.options.answer_timeout});
  const auto full = [&](const Part& part) {
    return std::cmp_greater_equal(lanes_[part.partition].weight, batch_.max_queued);
  };

  std::unique_lock lock(mutex_);
  if (batch_.overload == Overload::kDrop && command.kind == Kind::kSamples && !stopping_) {
    std::erase_if(parts, [&](const Part& part) {
      if (!full(part)) return false;
      for (const uint32_t place : part.places) dropped_.Drop(command.samples[place], command.results[place]);
      return true;
    });
  }
  TIDEMILL_RETURN_IF_ERROR(CheckRoom(parts));
  ++calls_;
  const bool waiting = call->waiting = std::ranges::any_of(parts, full);
  call->open = parts.size();
  for (Part& part : parts) {
    const int partition = part.partition;
    Lane& lane = lanes_[partition];
    if (lane.open.empty()) lane.recall_at = SteadyTime() + kRecallEvery;
    lane.weight += part.weight();
    part.call = call;
    if (partition == member_.fleet()) part.awaited = workers;
    lane.open.emplace(lane.next++, std::move(part));
    SendNext(partition);
  }
  lock.unlock();
  if (parts.empty()) Finish({call});
  return waiting ? Admission::kWaiting : Admission::kQueued;
}

void Gateway::SendNext(int partition) {
  Lane& lane = lanes_[partition];
  if (lane.stored < lane.sent || lane.sent == lane.next) return;
  const auto is_known = [](const Part& part) { return part.call->command->kind == Kind::kKnownAhead; };
  const bool known_ahead = is_known(lane.open.at(lane.sent));
  Calls calls = EmptyCalls(member_, known_ahead);
  calls.first = lane.sent;
  calls.settled = lane.open.begin()->first;
  size_t bytes = names_bytes_;
  const size_t room = member_.nats.room();
  for (auto part = lane.open.find(lane.sent); part != lane.open.end(); ++part, ++lane.sent) {
    bytes += sizeof(uint32_t) + part->second.record.size();
    if ((bytes > room || is_known(part->second) != known_ahead) && !calls.records.empty()) break;
    calls.records.push_back(std::move(part->second.record));
  }
  lane.message = Encode(calls);
  lane.sent_at = SteadyTime();
  lane.retry_after = kFirstRetry;
  Send(partition);
}

void Gateway::Send(int partition) {
  Lane& lane = lanes_[partition];
  // The library would keep it for the next connection, which may come after its sender was told to send it again.
  if (!member_.nats.connected()) return;
  lane.retry_at = SteadyTime() + lane.retry_after;
  member_.nats.Publish(member_.names.In(partition, "calls"), lane.message,
                       member_.names.To(member_.session, absl::StrCat("stored.", partition, ".", lane.stored)),
                       {"Nats-Msg-Id", absl::StrCat(member_.session, ".", lane.stored)});
}

void Gateway::OnStored(int partition, uint64_t first, std::string_view verdict) {
  const std::lock_guard lock(mutex_);
  if (partition < 0 || partition >= std::ssize(lanes_)) return;
  Lane& lane = lanes_[partition];
  if (first != lane.stored || lane.stored == lane.sent) return;
  // It is empty while the stream has no leader.
  if (!ConfirmsStored(verdict)) {
    lane.retry_at = SteadyTime() + kRetryRefused;
    if (!verdict.empty())
      log_(Severity::kWarning, [&] { return "NATS did not store samples: " + std::string(verdict); });
    return;
  }
  lane.stored = lane.sent;
  std::string().swap(lane.message);
  SendNext(partition);
}

void Gateway::OnAnswer(Answer& answer) {
  Finished finished;
  std::unique_lock lock(mutex_);
  const int partition = static_cast<int>(std::min<uint32_t>(answer.partition, member_.fleet()));
  Lane& lane = lanes_[partition];
  const auto found = lane.open.find(answer.number);
  if (found == lane.open.end() || answer.number >= lane.sent) return;
  const std::vector<uint32_t>& places = found->second.places;
  Command& command = *found->second.call->command;
  if (answer.status.ok() && (answer.shape != shape_ || answer.results.size() + answer.labels.size() != places.size())) {
    answer.status = absl::UnavailableError("it was applied by a worker with another configuration of the model");
  }
  if (answer.status.ok()) {
    for (size_t i = 0; i < answer.results.size(); ++i) std::swap(command.results[places[i]], answer.results[i]);
    for (size_t i = 0; i < answer.labels.size(); ++i) std::swap(command.answers[places[i]], answer.labels[i]);
    command.loss = answer.loss;
  }
  if (found == lane.open.begin()) lane.recall_at = SteadyTime() + kRecallEvery;
  Part& part = found->second;
  std::erase(part.awaited, static_cast<int>(answer.partition) - partition);
  if (part.awaited.empty() || !answer.status.ok()) {
    Close(lane, answer.number, answer.status, finished);
  } else {
    part.awaited_until = std::min(part.awaited_until, SteadyTime() + kLongestStraggle);
  }
  if (answer.number >= lane.stored) {  // the stream's word is late, or lost
    lane.stored = lane.sent;
    SendNext(partition);
  }
  lock.unlock();
  Finish(finished);
}

void Gateway::Close(Lane& lane, uint64_t number, const absl::Status& status, Finished& finished) {
  const Part part = std::move(lane.open.extract(number).mapped());
  lane.weight -= part.weight();
  part.call->command->status.Update(status);
  if (--part.call->open == 0) finished.push_back(part.call);
}

void Gateway::Finish(const Finished& finished) {
  for (const std::shared_ptr<Call>& call : finished) {
    Command& command = *call->command;
    if (!command.status.ok()) {
      command.results.Clear();
      command.answers.clear();
    }
    if (call->waiting) command.OnQueued();
    command.OnDone();
    --calls_;
  }
}

// A worker that is away will find the values in the stream.
void Gateway::StopAwaiting(Nanos now, Finished& finished) {
  Lane& lane = lanes_[member_.fleet()];
  for (auto next = lane.open.begin(); next != lane.open.end();) {
    const auto& [number, part] = *next++;
    if (part.awaited_until == kNever || std::min(part.awaited_until, part.call->deadline) > now) continue;
    Close(lane, number, absl::OkStatus(), finished);
  }
}

void Gateway::Expire(int partition, Nanos now, Finished& finished) {
  Lane& lane = lanes_[partition];
  while (!lane.open.empty() && lane.open.begin()->second.call->deadline <= now) {
    if (const uint64_t number = lane.open.begin()->first; number < lane.stored) {
      const auto why = absl::StrCat("partition ", member_.names.Partition(partition),
                                    " has stored it and will apply it, but its worker has not answered");
      Close(lane, number, absl::UnavailableError(why), finished);
      continue;
    }
    // Those behind it fail too, and for a moment new ones, or they would get ahead of it when it is sent again.
    const absl::Status why = absl::UnavailableError(
        absl::StrCat("NATS did not confirm that partition ", member_.names.Partition(partition),
                     " stored its part; send it again, though other parts may have been applied"));
    while (!lane.open.empty()) {
      lane.open.begin()->second.call->command->status = why;  // whatever was said of another part
      Close(lane, lane.open.begin()->first, why, finished);
    }
    lane.stored = lane.sent = lane.next;
    lane.refusing_until = SteadyTime() + kSecond;
  }
}

void Gateway::Tick() {
  Finished finished;
  std::unique_lock lock(mutex_);
  const Nanos now = SteadyTime();
  StopAwaiting(now, finished);
  for (int partition = 0; partition < std::ssize(lanes_); ++partition) {
    Expire(partition, now, finished);
    Lane& lane = lanes_[partition];
    if (lane.open.empty() || !member_.nats.connected()) continue;
    if (lane.stored < lane.sent && now >= lane.retry_at) {
      Send(partition);
      lane.retry_after = std::min(2 * lane.retry_after, kLongestRetry);
    }
    if (now < lane.recall_at) continue;
    lane.recall_at = now + kRecallEvery;
    Recall recall{member_.session, static_cast<uint32_t>(partition)};
    for (const auto& [number, part] : lane.open) {
      if (number >= lane.stored || recall.numbers.size() == kMostRecalled) break;
      recall.numbers.push_back(number);
    }
    if (!recall.numbers.empty()) member_.nats.Publish(member_.names.Subject("all.recall"), Encode(recall));
  }
  lock.unlock();
  Finish(finished);
}

Nanos Gateway::longest_unstored() {
  const std::lock_guard lock(mutex_);
  Nanos longest = 0;
  for (const Lane& lane : lanes_) {
    if (lane.stored < lane.sent) longest = std::max(longest, SteadyTime() - lane.sent_at);
  }
  return longest;
}

void Gateway::Stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  for (const Nanos deadline = SteadyTime() + kStoppingTime; calls_ > 0 && SteadyTime() < deadline;) Rest(kMillisecond);
  Finished finished;
  lock.lock();
  for (int partition = 0; partition < std::ssize(lanes_); ++partition) Expire(partition, kNever, finished);
  lock.unlock();
  Finish(finished);
  while (calls_ > 0) Rest(kMillisecond);
}

}  // namespace tidemill::cluster
