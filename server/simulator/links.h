// The ways from a fleet to the service. What a link is given by reference must outlive it.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "formats/source_options.h"
#include "simulator/fleet.h"
#include "simulator/simulation.h"
#include "transport/options.h"

namespace tidemill::client {
class Client;
}

namespace tidemill::simulator {

std::unique_ptr<Link> OpenGrpcLink(const client::Client& client, Fleet& fleet, Simulation& simulation);

// Publishes one message for each sample, as `source` would read it, and takes the results from `result_topic`. Results
// are matched to a device's samples by their order, so once one is lost, that device's latencies are too long.
absl::StatusOr<std::unique_ptr<Link>> OpenMqttLink(const MqttOptions& broker, const SourceOptions& source,
                                                   const std::string& result_topic, Fleet& fleet,
                                                   Simulation& simulation);

}  // namespace tidemill::simulator
