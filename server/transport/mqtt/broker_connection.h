#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "transport/mqtt/subscriptions.h"
#include "transport/options.h"
#include "transport/sinks/acknowledged.h"

namespace tidemill {

// One connection to a broker. It waits for a broker that is down, and connects and subscribes again whenever the
// connection is lost. Where the broker allows it, use one to receive and another to publish, so that results still
// leave while no samples are wanted. Thread-safe.
class BrokerConnection {
 public:
  struct Message {
    std::string_view topic, payload;
    bool replayed = false;  // a retained message, sent because of a subscription other than the session's first
    bool retained = false;  // it was stored by the broker before the subscription
    Nanos waited = 0;       // at most, since it was left to gather
  };
  struct Outgoing {
    std::string_view topic, payload;
    int qos = 0;
    bool retain = false;
  };
  // Given the messages that have come together, which are acknowledged on return. While it runs, the connection
  // receives nothing and does not ping, and it must not call the connection.
  using Handler = std::function<void(std::span<const Message>)>;

  // Whether to be connected. It is asked after each call of the handler and twice a second, and must be quick.
  using Wanted = std::function<bool()>;

  struct Counts {
    uint64_t disconnects = 0;
    uint64_t published = 0;
    uint64_t lost = 0;     // taken by Publish and not known to have reached the broker
    uint64_t refused = 0;  // by the broker, or held back since it would have refused them
    uint64_t sessions_lost = 0;
  };

  // Returns without waiting for the broker. `options.client_id` must be set.
  static absl::StatusOr<std::unique_ptr<BrokerConnection>> Open(const MqttOptions& options,
                                                                std::vector<Subscription> subscriptions = {},
                                                                Handler handler = nullptr, Wanted wanted = nullptr);
  virtual ~BrokerConnection() = default;

  // Connected and subscribed, to a broker that answers pings and acknowledges what is published.
  virtual bool ready() const = 0;
  virtual Counts counts() const = 0;

  // From now on, while messages come close together, it may let them gather for so long and read them at once.
  virtual void GatherFor(Nanos length) = 0;

  // Waits up to `patience` for the connection and for room among the messages in flight. Returns how many of the first
  // it took, in one write: 0 if the time was too short.
  virtual size_t Publish(std::span<const Outgoing> messages, Nanos patience) = 0;
  // Publishes at QoS 1, in order, and waits a few seconds at most. Returns how many of the first the broker
  // acknowledged, which is 0 while it is away.
  virtual Acknowledged PublishAcknowledged(std::span<const Outgoing> messages) = 0;
  // Changes the subscriptions of the connection as it stands, the new ones first. It waits for the broker's answer,
  // unless that is away. After an error it has the old ones, and perhaps some of the new.
  virtual absl::Status Resubscribe(std::vector<Subscription> subscriptions) = 0;
  // Takes the user name, the password and the files for TLS of `options`, for when it next connects.
  virtual absl::Status UseCredentials(const MqttOptions& options) = 0;
  // Gives the messages in flight a moment, and disconnects. On return the handler is not running and never will be.
  virtual void Close() = 0;
};

}  // namespace tidemill
