#include "transport/model_set.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "base/log.h"

namespace tidemill {

std::vector<HeldModel> ModelSet::All() const {
  std::vector<HeldModel> all;
  const std::lock_guard lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.held) all.push_back(entry.held);
  }
  return all;
}

absl::StatusOr<HeldModel> ModelSet::Find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found =
      name.empty() && entries_.size() == 1 ? entries_.begin() : std::ranges::find(entries_, name, &Entry::name);
  if (found != entries_.end()) {
    if (found->held) return found->held;
    return absl::UnavailableError(absl::StrCat("model ", Quoted(found->name), " is being reloaded; try again"));
  }
  std::string known;
  for (const Entry& entry : entries_) absl::StrAppend(&known, known.empty() ? "" : ", ", Quoted(entry.name));
  if (name.empty()) return absl::InvalidArgumentError(absl::StrCat("name a model; the service has ", known));
  return absl::NotFoundError(absl::StrCat("there is no model ", Quoted(name), "; the service has ", known));
}

void ModelSet::WhenSettled(std::function<void()> then) {
  std::unique_lock lock(mutex_);
  if (std::ranges::any_of(entries_, [](const Entry& entry) { return !entry.held; }))
    return waiting_.push_back(std::move(then));
  lock.unlock();
  then();
}

bool ModelSet::Withdraw(const std::vector<std::string>& names, Nanos deadline) {
  std::vector<std::shared_ptr<std::atomic<int>>> awaited;
  std::unique_lock lock(mutex_);
  for (Entry& entry : entries_) {
    if (std::ranges::count(names, entry.name) == 0) continue;
    entry.held.reset();
    awaited.push_back(entry.in_use);
  }
  lock.unlock();
  while (std::ranges::any_of(awaited, [](const auto& in_use) { return *in_use > 0; })) {
    if (SteadyTime() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

void ModelSet::Publish(const std::vector<ServedModel>& models) {
  std::vector<Entry> entries;
  std::unique_lock lock(mutex_);
  for (const ServedModel& served : models) {
    const std::string& name = served.model->schema().model;
    const auto before = std::ranges::find(entries_, name, &Entry::name);
    Entry& entry = entries.emplace_back(
        before != entries_.end() ? *before : Entry{name, nullptr, std::make_shared<std::atomic<int>>(0)});
    if (entry.held) continue;
    ++*entry.in_use;
    entry.held = HeldModel(new ServedModel(served), [in_use = entry.in_use](const ServedModel* dropped) {
      delete dropped;
      --*in_use;
    });
  }
  entries_ = std::move(entries);
  std::vector<std::function<void()>> waiting = std::exchange(waiting_, {});
  lock.unlock();
  for (std::function<void()>& then : waiting) std::exchange(then, nullptr)();
}

}  // namespace tidemill
