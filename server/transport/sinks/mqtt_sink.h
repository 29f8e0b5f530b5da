#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>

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

  // One at a time, so that each frees its room in the outbox at once.
  size_t Send(std::span<const SinkRecord> records) override {
    if (give_up_at_ != kNever && SteadyTime() > give_up_at_) return 0;
    const auto& [topic, payload, tag] = records.front();
    return connection_.load()->Publish(topic, payload, {QosOfTag(tag), (tag & kRetainTag) != 0}, kSecond) ? 1 : 0;
  }

 private:
  std::atomic<BrokerConnection*> connection_;
  const size_t capacity_;
  std::atomic<Nanos> give_up_at_ = kNever;
};

}  // namespace tidemill
