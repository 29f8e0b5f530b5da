#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "transport/options.h"
#include "transport/service_state.h"

namespace tidemill {

// Feeds the models from their topics and publishes their answers. To stop without losing an answer: StopIntake, stop
// the models, destroy.
class MqttTransport {
 public:
  // `journalled` is whether what a model has taken outlasts a crash.
  static absl::StatusOr<std::unique_ptr<MqttTransport>> Create(const std::vector<ServedModel>& models, bool journalled);
  // Publishes what is left in the outbox.
  virtual ~MqttTransport() = default;

  // Returns without waiting for the broker. Call it once, with `options.client_id` set.
  virtual absl::Status Connect(const MqttOptions& options) = 0;
  // On return, every message that was acknowledged has been submitted.
  virtual void StopIntake() = 0;
  // Thread-safe.
  virtual BrokerStatus status() const = 0;
};

}  // namespace tidemill
