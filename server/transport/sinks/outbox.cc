#include "transport/sinks/outbox.h"

#include <absl/strings/str_cat.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/status.h"
#include "transport/sinks/unsent_alerts.h"

namespace tidemill {
namespace {

// With this much waiting, the sending thread is woken before the round ends.
constexpr size_t kMostGathered = 64, kMostGatheredBytes = size_t{64} << 10;

size_t BytesOf(const SinkRecord& record) { return record.address.size() + record.payload.size(); }

}  // namespace

// Watches one model for an encoder that can be replaced meanwhile.
class Outbox::Followed final : private Watcher {
 public:
  Followed(Outbox& outbox, Model& model, std::unique_ptr<Watcher> encoder)
      : outbox_(outbox), model_(model), encoder_(std::move(encoder)) {
    model_.WatchOwn(*this);
  }
  ~Followed() override {
    model_.Unwatch(*this);
    OnRound(/*begun=*/false);
  }

  const Model* model() const { return &model_; }
  void Replace(std::unique_ptr<Watcher> encoder) {
    const std::lock_guard lock(mutex_);
    encoder_.swap(encoder);
  }

  size_t outbox_bytes = 0;

 private:
  void OnResults(std::span<const Result> results) override {
    const std::lock_guard lock(mutex_);
    encoder_->OnResults(results);
  }
  void OnIncidents(std::span<const Incident> records) override {
    const std::lock_guard lock(mutex_);
    encoder_->OnIncidents(records);
  }
  void OnBrokerCommand(const Command& command) override {
    const std::lock_guard lock(mutex_);
    encoder_->OnBrokerCommand(command);
  }
  void OnRound(bool begun) override {
    if (std::exchange(in_round_, begun) != begun) outbox_.NoteRound(begun);
  }

  Outbox& outbox_;
  Model& model_;
  bool in_round_ = false;
  std::mutex mutex_;
  std::unique_ptr<Watcher> encoder_;
};

Outbox::Outbox(std::unique_ptr<ResultSink> sink) : sink_(std::move(sink)), traits_(sink_->traits()) {
  if (!traits_.direct) thread_ = std::thread([this] { Run(); });
}

Outbox::~Outbox() {
  followed_.clear();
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
  for (const ServedModel& served : models) {
    TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<Watcher> encoder, sink_->NewEncoder(served, *this));
    auto found = std::ranges::find(followed_, served.model, &Followed::model);
    if (found == followed_.end()) {
      found = followed_.insert(found, std::make_unique<Followed>(*this, *served.model, std::move(encoder)));
    } else {
      (*found)->Replace(std::move(encoder));
    }
    (*found)->outbox_bytes = served.traffic.outbox_bytes;
  }
  size_t bytes = 0;
  for (const std::unique_ptr<Followed>& each : followed_) bytes += each->outbox_bytes;
  if (bytes > 0) most_bytes_ = bytes;
  return absl::OkStatus();
}

void Outbox::Leave(const Model& model) {
  std::erase_if(followed_, [&](const std::unique_ptr<Followed>& each) { return each->model() == &model; });
}

bool Outbox::plenty() const {
  return waiting_.entries.size() >= std::min(kMostGathered, traits_.capacity / 4) ||
         waiting_.text.size() >= kMostGatheredBytes;
}

uint64_t Outbox::Add(const SinkRecord& record) {
  if (traits_.direct) return sink_->Send({&record, 1}) == 1 ? ++acknowledged_ : Drop();
  std::unique_lock lock(mutex_);
  if (depth_ >= traits_.capacity || bytes_ >= most_bytes_) {
    lock.unlock();
    return Drop();
  }
  waiting_.entries.push_back({record.address.size(), record.payload.size(), record.tag});
  waiting_.text.append(record.address).append(record.payload);
  ++depth_;
  bytes_ += BytesOf(record);
  const uint64_t position = ++added_;
  const bool wakes = rounds_ == 0 || plenty();
  lock.unlock();
  if (wakes) changed_.notify_one();
  return position;
}

void Outbox::NoteRound(bool begun) {
  std::unique_lock lock(mutex_);
  rounds_ += begun ? 1 : -1;
  if (!begun && idle_ && !waiting_.entries.empty() && !plenty()) SendAtOnce();
  const bool wakes = !begun && !waiting_.entries.empty();
  lock.unlock();
  if (wakes) changed_.notify_one();
}

void Outbox::SendAtOnce() {
  waiting_.List(listed_);
  const size_t count = sink_->SendAtOnce(listed_);
  if (count == 0) return;
  waiting_.text.erase(0, NoteSent(std::span(listed_).first(count)));
  waiting_.entries.erase(waiting_.entries.begin(), waiting_.entries.begin() + static_cast<ptrdiff_t>(count));
}

void Outbox::Inform(UnsentAlerts& unsent) {
  const std::lock_guard lock(informed_mutex_);
  if (std::ranges::count(informed_, &unsent) == 0) informed_.push_back(&unsent);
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
  pthread_setname_np(pthread_self(), "outbox");
  Batch taken;
  std::vector<SinkRecord> records;
  do {
    taken.entries.clear();
    taken.text.clear();
    std::unique_lock lock(mutex_);
    idle_ = true;
    changed_.wait(lock, [this] { return closing_ || !waiting_.entries.empty(); });
    idle_ = false;
    std::swap(taken, waiting_);
    lock.unlock();
    taken.List(records);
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
    NoteSent(records.first(count));
    records = records.subspan(count);
  }
  return true;
}

size_t Outbox::NoteSent(std::span<const SinkRecord> records) {
  size_t bytes = 0;
  for (const SinkRecord& record : records) bytes += BytesOf(record);
  bytes_ -= bytes;
  depth_ -= records.size();
  acknowledged_ += records.size();
  const std::lock_guard lock(informed_mutex_);
  for (UnsentAlerts* unsent : informed_) unsent->NoteAcknowledged(acknowledged_);
  return bytes;
}

void Outbox::Batch::List(std::vector<SinkRecord>& records) const {
  records.clear();
  std::string_view rest = text;
  for (const auto [address_size, payload_size, tag] : entries) {
    records.push_back({rest.substr(0, address_size), rest.substr(address_size, payload_size), tag});
    rest.remove_prefix(address_size + payload_size);
  }
}

}  // namespace tidemill
