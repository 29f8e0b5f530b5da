#include "transport/sinks/outbox.h"

#include <absl/strings/str_cat.h>

namespace tidemill {
namespace {

// A long horizon makes large results, so their number alone is no bound.
constexpr size_t kMaxBytes = size_t{256} << 20;

}  // namespace

Outbox::Outbox(BrokerConnection& connection, size_t capacity)
    : connection_(connection), capacity_(capacity), thread_([this] { Run(); }) {}

Outbox::~Outbox() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  added_.notify_one();
  thread_.join();
  if (depth_ > 0) Log(Severity::kWarning, absl::StrCat("the broker did not take the last ", depth(), " messages"));
}

void Outbox::Add(std::string_view topic, std::string_view payload, int qos) {
  std::unique_lock lock(mutex_);
  if (depth_ >= capacity_ || bytes_ >= kMaxBytes) {
    lock.unlock();
    ++dropped_;
    log_(Severity::kWarning, [] {
      return std::string(
          "dropped a result because the MQTT outbox is full: the broker is away or slower than the "
          "samples; for bursts, raise `max_outbox` under [mqtt]");
    });
    return;
  }
  const bool first = waiting_.entries.empty();
  waiting_.entries.push_back({topic.size(), payload.size(), qos});
  waiting_.text.append(topic).append(payload);
  ++depth_;
  bytes_ += topic.size() + payload.size();
  lock.unlock();
  if (first) added_.notify_one();
}

void Outbox::Run() {
  Messages taken;
  do {
    taken.entries.clear();
    taken.text.clear();
    std::unique_lock lock(mutex_);
    added_.wait(lock, [this] { return closing_ || !waiting_.entries.empty(); });
    std::swap(taken, waiting_);
  } while (!taken.entries.empty() && Publish(taken));
}

bool Outbox::Publish(const Messages& messages) {
  std::string_view text = messages.text;
  for (const auto [topic_size, payload_size, qos] : messages.entries) {
    for (bool taken = false; !taken;) {
      const bool last_try = closing_;
      taken = connection_.Publish(text.substr(0, topic_size), text.substr(topic_size, payload_size), qos, kSecond);
      if (!taken && last_try) return false;
    }
    text.remove_prefix(topic_size + payload_size);
    bytes_ -= topic_size + payload_size;
    --depth_;
  }
  return true;
}

}  // namespace tidemill
