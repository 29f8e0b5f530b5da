#pragma once

#include <absl/status/status.h>

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "app/serve/database_sinks.h"
#include "app/serve/hosted_model.h"
#include "app/serve/incident_desks.h"
#include "transport/grpc/grpc_server.h"
#include "transport/http/http_server.h"
#include "transport/mqtt/mqtt_transport.h"
#include "transport/reloading.h"
#include "transport/service_state.h"
#include "transport/sinks/outbox.h"

namespace tidemill {

// All the parts of a service, and the steps that a start, a reload and a stop are made of. One thread at a time may use
// it. The members are in the order of their making, so the transports flush as they are destroyed, before the models.
struct RunningService {
  using Receivers = std::vector<IncidentDesk::NamedReceiver>;

  // With `setup`, `home.worker` and `home.tensorboard` set. Stop must follow, after an error too.
  absl::Status Start(Reloading& reloading);
  // Intake stops first, and then the models answer what they have taken. An error is that of a last checkpoint.
  absl::Status Stop();

  // Loads a model of `from` and makes ready its topics. It takes nothing and sends nothing until it is attached.
  absl::Status Open(const ModelConfig& model, const Setup& from);
  // Lets its results and incidents out. For one that is attached already, it applies a new output.
  absl::Status Attach(HostedModel& hosted);
  // For a model that nobody holds. It answers what it has taken, and writes a checkpoint, whose error is returned. Each
  // Watch then ends with `why`.
  absl::Status Close(const std::string& name, const absl::Status& why);

  // How incidents reach `incident_topic`. Null without a broker.
  AcknowledgedPublisher publisher() const;
  // In the order of `setup`.
  std::vector<ServedModel> served() const;

  Setup setup;
  ModelHome home;
  std::map<std::string, std::unique_ptr<HostedModel>> models;
  DatabaseSinks databases;
  std::list<Outbox> outboxes;  // apart from a broker's, which its transport has
  std::optional<ServiceState> state;
  std::unique_ptr<MqttTransport> mqtt;
  std::unique_ptr<HttpServer> http;
  std::unique_ptr<GrpcServer> grpc;
};

}  // namespace tidemill
