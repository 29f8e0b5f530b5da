#include "pipeline/log/journal_writer.h"

#include <pthread.h>

#include <utility>

#include "pipeline/log/command_record.h"

namespace tidemill {
namespace {

// A group ends with the record that reaches this.
constexpr size_t kGroupBytes = size_t{1} << 20;

}  // namespace

JournalWriter::JournalWriter(Store store) : store_(std::move(store)), thread_([this] { Run(); }) {}

uint64_t JournalWriter::Add(const Entry& entry) {
  const std::lock_guard lock(mutex_);
  added_.Push() = entry;
  if (!entry.command->from_broker && !storing_) work_.notify_one();
  return ++count_;
}

void JournalWriter::Await(uint64_t number) {
  std::unique_lock lock(mutex_);
  while (stored_ < number) {
    if (storing_) {
      progress_.wait(lock);
    } else {
      StoreSome(lock);
    }
  }
  if (!added_.empty() || stopping_) work_.notify_one();
}

void JournalWriter::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void JournalWriter::Run() {
  pthread_setname_np(pthread_self(), "append");
  std::unique_lock lock(mutex_);
  while (true) {
    work_.wait(lock, [this] { return !storing_ && (!added_.empty() || stopping_); });
    if (added_.empty()) return;
    StoreSome(lock);
  }
}

void JournalWriter::StoreSome(std::unique_lock<std::mutex>& lock) {
  storing_ = true;
  taken_.clear();
  while (!added_.empty()) taken_.push_back(added_.Pop());
  lock.unlock();

  for (std::span<const Entry> rest = taken_; !rest.empty(); rest = rest.subspan(records_.size())) {
    bytes_.clear();
    ends_.clear();
    while (ends_.size() < rest.size() && bytes_.size() < kGroupBytes) {
      AppendRecord(*rest[ends_.size()].command, bytes_);
      ends_.push_back(bytes_.size());
    }
    records_.clear();
    for (size_t begin = 0; const size_t end : ends_) {
      records_.emplace_back(bytes_.data() + begin, end - begin);
      begin = end;
    }
    store_(rest.first(records_.size()), records_);
  }
  if (bytes_.capacity() > 4 * kGroupBytes) std::string().swap(bytes_);

  lock.lock();
  stored_ += taken_.size();
  storing_ = false;
  progress_.notify_all();
}

}  // namespace tidemill
