#include "transport/sinks/outbox.h"

#include <absl/strings/str_cat.h>

#include <chrono>
#include <utility>

#include "base/status.h"
#include "transport/sinks/unsent_alerts.h"

namespace tidemill {
namespace {

size_t BytesOf(const SinkRecord& record) { return record.address.size() + record.payload.size(); }

}  // namespace

Outbox::Outbox(std::unique_ptr<ResultSink> sink) : sink_(std::move(sink)), traits_(sink_->traits()) {
  if (!traits_.direct) thread_ = std::thread([this] { Run(); });
}

Outbox::~Outbox() {
  for (const Followed& each : followed_) each.model->Unwatch(*each.encoder);
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
  if (depth_ > 0) {
    Log(Severity::kWarning, absl::StrCat(traits_.receiver, " did not take the last ", depth(), " messages"));
  }
}

absl::Status Outbox::Follow(std::span<const ServedModel> models) {
  size_t bytes = 0;
  for (const ServedModel& served : models) bytes += served.traffic.outbox_bytes;
  if (bytes > 0) most_bytes_ = bytes;
  for (const ServedModel& served : models) {
    TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<Watcher> encoder, sink_->NewEncoder(served, *this));
    followed_.push_back({served.model, std::move(encoder)});
    served.model->WatchOwn(*followed_.back().encoder);
  }
  return absl::OkStatus();
}

uint64_t Outbox::Add(const SinkRecord& record) {
  if (traits_.direct) return sink_->Send({&record, 1}) == 1 ? ++acknowledged_ : Drop();
  std::unique_lock lock(mutex_);
  if (depth_ >= traits_.capacity || bytes_ >= most_bytes_) {
    lock.unlock();
    return Drop();
  }
  const bool first = waiting_.entries.empty();
  waiting_.entries.push_back({record.address.size(), record.payload.size(), record.tag});
  waiting_.text.append(record.address).append(record.payload);
  ++depth_;
  bytes_ += BytesOf(record);
  const uint64_t position = ++added_;
  lock.unlock();
  if (first) changed_.notify_one();
  return position;
}

void Outbox::Inform(UnsentAlerts& unsent) {
  const std::lock_guard lock(informed_mutex_);
  informed_.push_back(&unsent);
}

uint64_t Outbox::Drop() {
  ++dropped_;
  log_(Severity::kWarning, [this] {
    if (traits_.direct) return absl::StrCat("dropped a result because ", traits_.receiver, " did not take it");
    return absl::StrCat("dropped a result because the ", traits_.name, " outbox is full: ", traits_.receiver,
                        " is away or slower than the samples; for bursts, raise ",
                        bytes_ >= most_bytes_ ? "`max_memory` under [server]" : traits_.capacity_key);
  });
  return 0;
}

void Outbox::Run() {
  Batch taken;
  std::vector<SinkRecord> records;
  do {
    taken.entries.clear();
    taken.text.clear();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closing_ || !waiting_.entries.empty(); });
    std::swap(taken, waiting_);
    lock.unlock();

    records.clear();
    std::string_view text = taken.text;
    for (const auto [address_size, payload_size, tag] : taken.entries) {
      records.push_back({text.substr(0, address_size), text.substr(address_size, payload_size), tag});
      text.remove_prefix(address_size + payload_size);
    }
  } while (!records.empty() && Send(records));
}

bool Outbox::Send(std::span<const SinkRecord> records) {
  while (!records.empty()) {
    const bool last_try = closing_;
    const auto began = std::chrono::steady_clock::now();
    const size_t count = sink_->Send(records);
    if (count == 0) {
      if (last_try) return false;
      std::unique_lock lock(mutex_);
      changed_.wait_until(lock, began + std::chrono::nanoseconds(traits_.retry_every),
                          [this] { return closing_.load(); });
      continue;
    }
    size_t bytes = 0;
    for (const SinkRecord& record : records.first(count)) bytes += BytesOf(record);
    records = records.subspan(count);
    bytes_ -= bytes;
    depth_ -= count;
    acknowledged_ += count;
    const std::lock_guard lock(informed_mutex_);
    for (UnsentAlerts* unsent : informed_) unsent->NoteAcknowledged(acknowledged_);
  }
  return true;
}

}  // namespace tidemill
