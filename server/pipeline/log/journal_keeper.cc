#include "pipeline/log/journal_keeper.h"

#include <absl/strings/str_cat.h>
#include <pthread.h>

#include <algorithm>

#include "base/log.h"

namespace tidemill {
namespace {

// The disk is looked at this often, and after this many bytes.
constexpr Nanos kInspectEvery = kSecond;
constexpr uint64_t kInspectBytes = uint64_t{4} << 20;

}  // namespace

JournalKeeper::JournalKeeper(std::string model, DataDir& data_dir, Journal& journal)
    : model_(std::move(model)), data_dir_(data_dir), journal_(journal) {
  Inspect();
  thread_ = std::thread([this] { Run(); });
}

JournalKeeper::~JournalKeeper() {
  stopping_ = true;
  doorbell_.Ring();
  thread_.join();
  if (!journal_.sound()) journal_.Rotate().IgnoreError();  // a last chance for what is in memory alone
  Sync();
}

void JournalKeeper::Note(size_t bytes, const absl::Status& appended) {
  if (!appended.ok()) {
    SetRefusal(appended);
  } else if ((bytes_.fetch_add(bytes) + bytes) % kInspectBytes < bytes) {
    doorbell_.Ring();
  }
}

absl::Status JournalKeeper::refusal() const {
  const std::lock_guard lock(mutex_);
  return refusal_;
}

void JournalKeeper::SetRefusal(const absl::Status& why) {
  const std::lock_guard lock(mutex_);
  if (why.ok() && !journal_.sound()) return;  // it has failed again since it was looked at
  refusal_ = why;
  if (refusing_.exchange(!why.ok()) != why.ok()) return;
  Log(why.ok() ? Severity::kInfo : Severity::kError,
      absl::StrCat("model ", model_, why.ok() ? " takes samples again" : " takes no samples for now: ", why.message()));
}

void JournalKeeper::Inspect() {
  absl::Status status = data_dir_.CheckRoom();
  if (!journal_.sound()) status.Update(journal_.Rotate());
  if (!has_reserve_) {
    const absl::Status prepared = journal_.PrepareReserve();
    has_reserve_ = prepared.ok();
    status.Update(prepared);
  }
  SetRefusal(status);
}

void JournalKeeper::Sync() {
  const uint64_t bytes = bytes_;
  if (std::exchange(synced_bytes_, bytes) != bytes) Note(0, journal_.Sync());
}

void JournalKeeper::Run() {
  pthread_setname_np(pthread_self(), "journal");
  const Nanos interval = data_dir_.options().sync_interval;
  Nanos sync_due = interval > 0 ? Later(SteadyTime(), interval) : kNever;
  while (!stopping_) {
    doorbell_.Wait(std::min(sync_due, SteadyTime() + kInspectEvery));
    Inspect();
    if (SteadyTime() < sync_due) continue;
    sync_due = Later(SteadyTime(), interval);
    Sync();
  }
}

}  // namespace tidemill
