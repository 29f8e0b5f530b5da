#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <vector>

#include "transport/options.h"
#include "transport/service_state.h"
#include "transport/sinks/acknowledged.h"
#include "transport/sinks/result_sink.h"

namespace tidemill {

// Feeds the models from their topics and publishes their answers. To stop without losing an answer: StopIntake, stop
// the models, destroy.
class MqttTransport {
 public:
  // `journalled` is whether what a model has taken outlasts a crash.
  static absl::StatusOr<std::unique_ptr<MqttTransport>> Create(const std::vector<ServedModel>& models, bool journalled);
  // Publishes what is left in the outbox.
  virtual ~MqttTransport() = default;

  // Says that PublishAcknowledged will be used, so that a connection to publish on is needed even if no model has a
  // topic for results. Call it before Connect.
  virtual void WillPublish() = 0;
  // Returns without waiting for the broker. Call it once, with `options.client_id` set.
  virtual absl::Status Connect(const MqttOptions& options) = 0;
  // On return, every message that was acknowledged has been submitted.
  virtual void StopIntake() = 0;
  // Publishes each record's payload on the topic that is its address, at QoS 1 and in order, and waits a few seconds at
  // most. Returns how many of the first the broker acknowledged, which is 0 before Connect and while the broker is
  // away. Thread-safe, and it works after StopIntake too, unless `connections` is 1.
  virtual Acknowledged PublishAcknowledged(std::span<const SinkRecord> records) = 0;
  // Thread-safe.
  virtual BrokerStatus status() const = 0;
};

}  // namespace tidemill
