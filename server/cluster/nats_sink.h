#pragma once

#include <memory>
#include <span>
#include <string>

#include "cluster/nats/confirmations.h"
#include "cluster/nats/layout.h"
#include "cluster/nats/nats.h"
#include "transport/routing/topics.h"
#include "transport/sinks/result_sink.h"

namespace tidemill::cluster {

// Publishes a worker's results on the models' output topics, for the MQTT clients of NATS. It is direct, so a result is
// in libnats's queue before its partition notes it as answered or is handed over.
class NatsSink final : public ResultSink {
 public:
  // `nats` must outlive it.
  explicit NatsSink(const Nats& nats) : nats_(nats), stored_(nats) {}

  SinkTraits traits() const override { return {.name = "NATS", .receiver = "NATS", .direct = true}; }

  absl::StatusOr<std::unique_ptr<Watcher>> NewEncoder(const ServedModel& served, Outbox& outbox) override {
    return TopicWriter::Create(served, outbox);
  }

  // At QoS 1, as NATS's listener itself passes a message on: to those who subscribed at QoS 0 directly, and to the
  // others through its stream. Nats::failures counts what does not get through.
  size_t Send(std::span<const SinkRecord> records) override {
    for (const auto& [topic, payload, tag] : records) {
      const std::string subject = SubjectOfTopic(topic);
      if (QosOfTag(tag) == 0) {
        nats_.Publish(subject, payload);
      } else {
        nats_.Publish(subject, payload, "", {kMqttQosHeader, "1"});
        stored_.Publish(kMqttPrefix + subject, payload, {kMqttQosHeader, "1"});
      }
    }
    return records.size();
  }

 private:
  const Nats& nats_;
  Confirmations stored_;
};

}  // namespace tidemill::cluster
