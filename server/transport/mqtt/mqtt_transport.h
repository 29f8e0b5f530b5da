#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "store/options.h"
#include "transport/options.h"
#include "transport/service_state.h"
#include "transport/sinks/acknowledged.h"
#include "transport/sinks/result_sink.h"

namespace tidemill {

// Feeds the models from their topics and publishes their answers. To stop without losing an answer: StopIntake, stop
// the models, destroy.
//
// To open a model anew and stay connected: Expect, Hold, stop it, Leave, Add the new one, Resubscribe, Follow, Release.
// Unless it says otherwise, a method is for one thread at a time.
class MqttTransport {
 public:
  // What it acknowledges is as safe as `store` makes the journal.
  static std::unique_ptr<MqttTransport> Create(const StoreOptions& store);
  // Publishes what is left in the outbox.
  virtual ~MqttTransport() = default;

  // Makes ready the model's source topics. After Connect, their messages are held until Release.
  virtual absl::Status Add(const ServedModel& served, const BatchOptions& batch) = 0;
  // Holds, in its `folder`, the messages of a model that is yet to be added, since it may take over another's topics.
  // One of its name goes on getting its own until Hold.
  virtual absl::Status Expect(const Schema& schema, const SourceOptions& source, const std::string& folder) = 0;
  // As Outbox::Follow, for a model that has been added.
  virtual absl::Status Follow(const ServedModel& served) = 0;
  // From its return, nothing more is submitted to `model`: its messages are acknowledged and held.
  virtual absl::Status Hold(const Model& model) = 0;
  // For a model that has stopped. Its messages are held for one of its name that may be added before Release.
  virtual void Leave(const Model& model) = 0;
  // Says what a model is to publish, so that Resubscribe opens a connection for that. Add does so itself.
  virtual void WillPublish(const OutputOptions& output) = 0;
  // Has the broker send what the models now read. An error is the broker's refusal.
  virtual absl::Status Resubscribe() = 0;
  // Gives the models the messages that were held, in order, and then those that come.
  virtual void Release() = 0;
  // As BrokerConnection's.
  virtual absl::Status UseCredentials(const MqttOptions& options) = 0;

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
