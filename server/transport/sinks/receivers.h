// The places that a model's incidents can be delivered to.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "incidents/receiver.h"
#include "transport/sinks/acknowledged.h"
#include "transport/sinks/options.h"
#include "transport/sinks/result_sink.h"

namespace tidemill {

// Posts each record as JSON.
absl::StatusOr<std::unique_ptr<IncidentReceiver>> MakeWebhook(const SinkOptions& options, std::string model);

// Gives Alertmanager an alert for each incident, which fires while that is open.
absl::StatusOr<std::unique_ptr<IncidentReceiver>> MakeAlertmanager(const SinkOptions& options, std::string model);

// As MqttTransport::PublishAcknowledged.
using AcknowledgedPublisher = std::function<Acknowledged(std::span<const SinkRecord>)>;
// Publishes each record as JSON, on `topic` as TopicTemplate takes it.
absl::StatusOr<std::unique_ptr<IncidentReceiver>> MakeTopicReceiver(const std::string& topic, std::string model,
                                                                    AcknowledgedPublisher publish);

}  // namespace tidemill
