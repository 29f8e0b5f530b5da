#include "learn/tasks/label/waiting_samples.h"

#include <algorithm>

namespace tidemill {

uint64_t WaitingSamples::InTheWay() const { return next_ - oldest_ == capacity_ ? oldest_ : kNone; }

uint64_t WaitingSamples::Add(const Entry& entry) {
  const uint64_t number = next_++;
  if (entries_.size() < capacity_) entries_.emplace_back();
  List& list = *entry.list;
  Entry& added = At(number) = entry;
  added.older = list.newest;
  added.newer = kNone;
  (list.newest == kNone ? list.oldest : At(list.newest).newer) = number;
  list.newest = number;
  by_key_[entry.key] = number;
  ++size_;
  return number;
}

void WaitingSamples::Remove(uint64_t number) {
  Entry& entry = At(number);
  (entry.older == kNone ? entry.list->oldest : At(entry.older).newer) = entry.newer;
  (entry.newer == kNone ? entry.list->newest : At(entry.newer).older) = entry.older;
  if (Find(entry.key) == number) by_key_.erase(entry.key);  // a device may have used the id again
  entry.list = nullptr;
  --size_;
  while (oldest_ < next_ && At(oldest_).list == nullptr) ++oldest_;
}

void WaitingSamples::Skip(uint64_t count) {
  next_ += count;
  entries_.resize(std::min<uint64_t>(capacity_, next_ - 1));
}

uint64_t WaitingSamples::Find(uint64_t key) const {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? kNone : found->second;
}

}  // namespace tidemill
