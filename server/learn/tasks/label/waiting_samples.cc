#include "learn/tasks/label/waiting_samples.h"

#include <algorithm>
#include <cmath>

#include "learn/tasks/label/label_task.h"

namespace tidemill {
namespace {

constexpr uint64_t kSamplesPerPage = 256;

}  // namespace

WaitingSamples::WaitingSamples(const LearnerOptions& options, size_t prediction_size, TrainingSchedule& schedule)
    : options_(options),
      schedule_(schedule),
      capacity_(options.max_waiting),
      prediction_size_(prediction_size),
      numbers_size_(prediction_size + options.schema.labels.size()) {}

uint64_t WaitingSamples::Add(const Entry& entry) {
  if (entry.source == kWaiting) {
    TrainingSchedule::Await(*entry.window);
  } else {
    ++entry.window->references;
  }
  return Insert(entry);
}

uint64_t WaitingSamples::Insert(const Entry& entry) {
  const uint64_t number = next();
  List& list = *entry.list;
  Entry& added = entries_.emplace_back(entry);
  added.older = added.newer = 0;
  if (list.newest == kNone) {
    list.oldest = number;
  } else {
    At(list.newest).newer = added.older = static_cast<uint32_t>(number - list.newest);
  }
  list.steps_back += StepsBack(list.newest, number);
  list.newest = number;
  list.stopped = false;
  const auto low = static_cast<uint32_t>(number);
  if (const auto [namesake, is_new] = index_.insert(low); !is_new) {  // a device may use an id again
    index_.erase(namesake);
    index_.insert(low);
  }
  if (entry.source != kWaiting) {
    ++settled_;
    return number;
  }
  if (list.oldest_waiting == kNone) list.oldest_waiting = number;
  if (waiting_++ == 0) oldest_waiting_ = number;
  return number;
}

uint32_t WaitingSamples::StepsBack(uint64_t older, uint64_t newer) const {
  return older != kNone && newer != kNone && (*this)[newer].time < (*this)[older].time ? 1 : 0;
}

void WaitingSamples::EndWait(uint64_t number) {
  Entry& entry = At(number);
  entry.source = kDefault;
  ++entry.window->references;
  schedule_.StopAwaiting(*entry.window);
  ++settled_;
  --waiting_;
  uint64_t& first = entry.list->oldest_waiting;
  while (first != kNone && At(first).source != kWaiting) first = Newer(first);
  while (waiting_ > 0 && (At(oldest_waiting_).list == nullptr || At(oldest_waiting_).source != kWaiting)) {
    ++oldest_waiting_;
  }
}

void WaitingSamples::Settle(uint64_t number, uint16_t source, std::span<const double> label) {
  if (At(number).source == kWaiting) EndWait(number);
  At(number).source = source;
  std::ranges::copy(label, LabelOf(number).begin());
}

void WaitingSamples::NoteScored(uint64_t number, uint32_t age) {
  if (number >= oldest_) At(number).scored = age;
}

void WaitingSamples::Remove(uint64_t number) {
  if (At(number).source == kWaiting) EndWait(number);
  Entry& entry = At(number);
  List& list = *entry.list;
  const uint64_t older = Older(number), newer = Newer(number);
  const auto apart = static_cast<uint32_t>(older == kNone || newer == kNone ? 0 : newer - older);
  list.steps_back += StepsBack(older, newer) - StepsBack(older, number) - StepsBack(number, newer);
  if (older == kNone) list.oldest = newer;
  if (older != kNone) At(older).newer = apart;
  if (newer == kNone) list.newest = older;
  if (newer != kNone) At(newer).older = apart;
  if (const auto found = index_.find(Key{entry.key}); found != index_.end() && Whole(*found) == number) {
    index_.erase(found);
  }
  schedule_.pool().Release(*entry.window);
  entry.list = nullptr;
  --settled_;
  for (; !entries_.empty() && entries_.front().list == nullptr; ++oldest_) entries_.pop_front();
}

uint64_t WaitingSamples::Find(uint64_t key) const {
  const auto found = index_.find(Key{key});
  return found == index_.end() ? kNone : Whole(*found);
}

std::vector<uint64_t> WaitingSamples::During(const List& list, Nanos first, Nanos last) const {
  std::vector<uint64_t> found;
  uint32_t steps_back = list.steps_back;
  for (uint64_t number = list.newest; number != kNone; number = Older(number)) {
    const Nanos time = (*this)[number].time;
    if (time < first && steps_back == 0) break;  // the rest are in order
    if (time >= first && time <= last) found.push_back(number);
    steps_back -= StepsBack(Older(number), number);
  }
  return found;
}

std::span<double> WaitingSamples::NumbersOf(uint64_t number) {
  const size_t page = number / kSamplesPerPage - first_page_;
  if (pages_.size() <= page) pages_.resize(page + 1);
  pages_[page].resize(kSamplesPerPage * numbers_size_);
  return std::span(pages_[page]).subspan(number % kSamplesPerPage * numbers_size_, numbers_size_);
}

void WaitingSamples::FreeBefore(uint64_t horizon) {
  for (; first_page_ < horizon / kSamplesPerPage && !pages_.empty(); ++first_page_) pages_.pop_front();
}

void WaitingSamples::TransferLabel(Archive& archive, Entry& entry, std::span<double> label) const {
  if (archive.version() >= 3) archive(entry.source);
  if (entry.source == kWaiting) return;
  archive(entry.scored);
  archive.Each(label);
  if (!archive.reading()) return;
  archive.Require(ProblemWithLabel(options_.schema, label).empty() &&
                  !std::ranges::all_of(label, [](double value) { return std::isnan(value); }));
}

void WaitingSamples::LinkWindow(Archive& archive, Entry& entry) {
  if (entry.source == kWaiting) return schedule_.LinkAwaited(archive, entry.window);
  schedule_.pool().Link(archive, entry.window);
}

void WaitingSamples::Transfer(Archive& archive, const std::function<List&(uint64_t device)>& list_of) {
  const size_t count = archive.Count(waiting_ + settled_);
  if (archive.reading()) return Read(archive, count, list_of);
  for (uint64_t number = oldest_; number < next(); ++number) {
    Entry& entry = At(number);
    if (entry.list == nullptr) continue;
    uint64_t ago = next() - number;
    int step = entry.step;
    archive(ago, entry.key, entry.time, entry.arrival, step, entry.list->device);
    archive.Each(PredictionOf(number));
    TransferLabel(archive, entry, LabelOf(number));
    LinkWindow(archive, entry);
  }
}

void WaitingSamples::Read(Archive& archive, size_t count, const std::function<List&(uint64_t device)>& list_of) {
  std::vector<double> numbers(numbers_size_);
  uint64_t previous = UINT64_MAX;
  // Uses up numbers, as samples do that have come and been removed.
  const auto skip_to = [&](uint64_t ago) {
    if (!entries_.empty()) entries_.resize(entries_.size() + previous - ago - 1);
  };
  for (size_t i = 0; i < count; ++i) {
    Entry entry;
    uint64_t ago = 0, device = 0;
    int step = 0;
    archive(ago, entry.key, entry.time, entry.arrival, step, device);
    archive.Each(std::span(numbers).first(prediction_size_));
    TransferLabel(archive, entry, std::span(numbers).subspan(prediction_size_));
    if (!archive.Require(ago > 0 && ago < previous && step >= 0 && step < options_.training.window)) return;
    if (ago > capacity_) {
      WindowPool::SkipLink(archive);
    } else {
      LinkWindow(archive, entry);
      entry.step = static_cast<uint16_t>(step);
      entry.list = &list_of(device);
      entry.list->device = device;
      skip_to(ago);
      std::ranges::copy(numbers, NumbersOf(Insert(entry)).begin());
    }
    previous = ago;
  }
  skip_to(0);
}

void WaitingSamples::Move(Archive& archive, List& list) {
  std::vector<uint64_t> numbers;
  for (uint64_t number = list.oldest; number != kNone; number = Newer(number)) numbers.push_back(number);
  archive(numbers);
  std::vector<double> moved(numbers_size_);
  for (const uint64_t number : numbers) {
    Entry entry = archive.reading() ? Entry{.list = &list} : At(number);
    if (!archive.reading()) std::ranges::copy(NumbersOf(number), moved.begin());
    archive(entry.key, entry.time, entry.arrival, entry.step, entry.source);
    archive.Each(moved);
    LinkWindow(archive, entry);
    if (!archive.reading()) continue;
    // It stays unscored if it is settled, since its score is on the other learner's board.
    if (InTheWay() != kNone) Remove(oldest_);
    std::ranges::copy(moved, NumbersOf(Insert(entry)).begin());
  }
}

}  // namespace tidemill
