#pragma once

#include <absl/status/status.h>

#include <memory>
#include <vector>

#include "app/config/config.h"
#include "incidents/desk.h"
#include "transport/service_state.h"
#include "transport/sinks/unsent_alerts.h"

namespace tidemill {

class MqttTransport;
namespace cluster {
class Nats;
}

// The desks of a service's models, with the receivers that the configuration gives them. The models must outlive it.
class IncidentDesks {
 public:
  // `nats` is null outside a cluster. It and `config` must outlive the desks.
  IncidentDesks(const Config& config, const cluster::Nats* nats, int worker)
      : config_(config), nats_(nats), worker_(worker) {}

  // Fills the `incidents` and `unsent_alerts` of each.
  absl::Status Open(std::vector<ServedModel>& models);
  // Before the models recover and `mqtt`, which may be null, connects. Stop must come before that is destroyed.
  absl::Status Start(const std::vector<ServedModel>& models, MqttTransport* mqtt);
  // After the models have stopped, since their last checkpoints wait for the desks.
  void Stop();

 private:
  absl::Status AddReceivers(const ServedModel& served, MqttTransport* mqtt) const;

  const Config& config_;
  const cluster::Nats* const nats_;
  const int worker_;
  std::vector<std::unique_ptr<IncidentDesk>> desks_;
  std::vector<std::unique_ptr<UnsentAlerts>> unsent_alerts_;
};

}  // namespace tidemill
