#include "cluster/partitions/partition_log.h"

#include <algorithm>

namespace tidemill::cluster {
namespace {

// For each partition, the file of answers has a place and a check of it, which also tells one cluster from another. It
// is never synced: a place that is old or unreadable only repeats results.
constexpr size_t kSlotBytes = 2 * sizeof(uint64_t) + sizeof(uint32_t);

constexpr size_t kMostIdleBytes = size_t{32} << 20;  // that commands keep for the next messages

uint64_t CheckOf(uint64_t cluster, const Place& place) { return Mix(Mix(cluster + place.first) + place.second); }

}  // namespace

PartitionLog::PartitionLog(const Member& member, size_t capacity, Doorbell& worker, File answered,
                           std::function<void(StreamCommand&)> answer)
    : member_(member),
      queue_(MakeMemoryLog(capacity, worker)),
      answer_(std::move(answer)),
      intake_{*queue_, [this](StreamCommand& command) { OnDone(command); },
              CommandPool<StreamCommand>(std::min(kMostIdleBytes, Footprint(member.learner.schema, capacity)))},
      taken_(member.fleet() + 1),
      answered_(std::move(answered)) {}

Place PartitionLog::ReadAnswered(uint32_t partition) const {
  std::string slot(kSlotBytes, '\0');
  Place place;
  uint64_t check = 0;
  if (answered_.ReadAt(kSlotBytes * partition, slot).ok()) Archive::Reading(slot)(place.first, place.second, check);
  return check == CheckOf(cluster_, place) ? place : Place();
}

void PartitionLog::OnDone(StreamCommand& command) {
  if (command.session != 0) answer_(command);
  // Only a model that has failed gives this code, and what it was sent is applied after a restart.
  if (command.repeated || absl::IsInternal(command.status)) return;
  const auto same = std::ranges::find(unwritten_, command.after.partition, &PartitionMark::partition);
  (same == unwritten_.end() ? unwritten_.emplace_back() : *same) = command.after;
}

void PartitionLog::NoteAnswered(uint64_t /*position*/) {
  for (PartitionMark& mark : unwritten_) {
    std::string slot;
    uint64_t check = CheckOf(cluster_, PlaceOf(mark));
    Archive::Writing(slot)(mark.sequence, mark.entry, check);
    answered_.WriteAt(kSlotBytes * mark.partition, slot).IgnoreError();
  }
  unwritten_.clear();
}

void PartitionLog::Open(uint64_t cluster, const PartitionMark& mark, bool recovery) {
  const auto partition = static_cast<int>(mark.partition);
  cluster_ = cluster;
  taken_[partition] = mark;
  const Place answered = ReadAnswered(mark.partition);
  const std::lock_guard lock(mutex_);
  readers_[partition] = std::make_unique<PartitionReader>(member_, intake_, mark, answered);
  if (recovery) recovering_.insert(partition);
}

void PartitionLog::OpenFleet(uint64_t cluster, const std::vector<PartitionMark>& marks) {
  if (read_fleet_ || member_.learner.schema.known_ahead.empty()) return;
  const auto fleet = static_cast<uint32_t>(member_.fleet());
  const auto mark = std::ranges::find(marks, fleet, &PartitionMark::partition);
  cluster_ = cluster;
  taken_[fleet] = mark == marks.end() ? PartitionMark{fleet} : *mark;
  fleet_ = std::make_unique<PartitionReader>(member_, intake_, taken_[fleet], ReadAnswered(fleet));
  read_fleet_ = true;
}

void PartitionLog::Shut(const std::vector<int>& partitions) {
  std::vector<std::unique_ptr<PartitionReader>> ending;  // destroyed without the lock, which the worker takes
  const std::lock_guard lock(mutex_);
  for (const int partition : partitions) {
    ending.push_back(std::move(readers_.extract(partition).mapped()));
    ending.back()->AskToStop();
    recovering_.erase(partition);
  }
}

std::vector<int> PartitionLog::open() const {
  const std::lock_guard lock(mutex_);
  std::vector<int> partitions;
  partitions.reserve(readers_.size());
  for (const auto& [partition, reader] : readers_) partitions.push_back(partition);
  return partitions;
}

bool PartitionLog::Serves(int partition) const {
  const std::lock_guard lock(mutex_);
  const auto found = readers_.find(partition);
  return found != readers_.end() && found->second->caught_up();
}

Command* PartitionLog::Take() {
  Command* const command = queue_->Take();
  if (command != nullptr && command->from_log) {
    const PartitionMark& mark = static_cast<StreamCommand*>(command)->after;
    taken_[mark.partition] = mark;
  }
  return command;
}

bool PartitionLog::recovering() const {
  const std::lock_guard lock(mutex_);
  std::erase_if(recovering_, [this](int partition) { return readers_.at(partition)->caught_up(); });
  return !recovering_.empty();
}

bool PartitionLog::open_to_broker() const {
  const std::lock_guard lock(mutex_);
  return !member_.adopting && std::ranges::all_of(readers_, [](const auto& each) { return each.second->current(); });
}

void PartitionLog::ReadStatus(ModelStatus& status) const {
  status.received += intake_.samples;
  status.storage.journal_lost = intake_.lost;
  status.storage.recovering = recovering();
  const std::lock_guard lock(mutex_);
  for (const auto& [partition, reader] : readers_) {
    status.cluster->owned.push_back({partition, reader->lag()});
    status.storage.backlog += status.cluster->owned.back().lag;
  }
}

}  // namespace tidemill::cluster
