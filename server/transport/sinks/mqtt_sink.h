#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "transport/mqtt/broker_connection.h"
#include "transport/routing/topics.h"
#include "transport/sinks/result_sink.h"

namespace tidemill {

// Publishes results, alerts and answers to labels on the models' output topics. It acknowledges a message once the
// connection has taken it; BrokerConnection::Counts::lost has those that then went down with the connection.
class MqttSink final : public ResultSink {
 public:
  // `connection` must outlive it.
  MqttSink(BrokerConnection& connection, size_t capacity) : connection_(&connection), capacity_(capacity) {}

  // Likewise. For when a reload gives publishing a connection of its own.
  void Use(BrokerConnection& connection) { connection_ = &connection; }

  SinkTraits traits() const override {
    return {
        .name = "MQTT", .receiver = "the broker", .capacity_key = "`max_outbox` under [mqtt]", .capacity = capacity_};
  }

  absl::StatusOr<std::unique_ptr<Watcher>> NewEncoder(const ServedModel& served, Outbox& outbox) override {
    return TopicWriter::Create(served, outbox);
  }

  // From that SteadyTime on it takes nothing, so that a full outbox and a low rate do not hold up a stop for minutes.
  void GiveUpAt(Nanos time) { give_up_at_ = time; }

  size_t Send(std::span<const SinkRecord> records) override { return Publish(records, kSecond); }
  size_t SendAtOnce(std::span<const SinkRecord> records) override { return Publish(records, /*patience=*/0); }

 private:
  static constexpr size_t kMostAtOnce = 64;

  size_t Publish(std::span<const SinkRecord> records, Nanos patience) {
    if (give_up_at_ != kNever && SteadyTime() > give_up_at_) return 0;
    messages_.clear();
    for (const auto& [topic, payload, tag] : records.first(std::min(records.size(), kMostAtOnce)))
      messages_.push_back({topic, payload, QosOfTag(tag), (tag & kRetainTag) != 0});
    return connection_.load()->Publish(messages_, patience);
  }

  std::atomic<BrokerConnection*> connection_;
  const size_t capacity_;
  std::atomic<Nanos> give_up_at_ = kNever;
  std::vector<BrokerConnection::Outgoing> messages_;
};

}  // namespace tidemill
