#include "app/serve/running_service.h"

#include <absl/strings/str_cat.h>

#include <functional>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "cluster/incidents/nats_ledger.h"
#include "cluster/nats_sink.h"

namespace tidemill {
namespace {

// `address` with the port that was bound, which differs if it asked for any (0).
std::string Bound(const std::string& address, int port) {
  return address.ends_with(":0") ? absl::StrCat(address.substr(0, address.size() - 1), port) : address;
}

// The places that results go to, apart from an MQTT broker, whose transport owns its connection and so its sink.
std::vector<std::unique_ptr<ResultSink>> MakeSinks(const cluster::Nats* nats) {
  std::vector<std::unique_ptr<ResultSink>> sinks;
  if (nats != nullptr) sinks.push_back(std::make_unique<cluster::NatsSink>(*nats));
  return sinks;
}

absl::Status StartDesks(RunningService& service) {
  const Config& config = service.setup.config;
  for (const ModelConfig& model : config.models) {
    RunningService::Receivers receivers;
    TIDEMILL_RETURN_IF_ERROR(MakeReceivers(config, model, service.publisher(), receivers));
    service.models.at(model.learner.schema.model)->desk().Configure(config.incidents, std::move(receivers));
  }
  for (const auto& [name, hosted] : service.models) hosted->desk().Start();
  return absl::OkStatus();
}

}  // namespace

absl::Status RunningService::Start(Reloading& reloading) {
  const Config& config = setup.config;
  TIDEMILL_ASSIGN_OR_RETURN(home.data_dir, DataDir::Open(config.store));
  if (config.cluster) {
    const ClusterOptions& worker = home.worker;
    TIDEMILL_ASSIGN_OR_RETURN(home.nats, cluster::Nats::Connect(worker, absl::StrCat(worker.name, "-", worker.worker)));
  }
  if (config.mqtt) mqtt = MqttTransport::Create(config.store);
  for (const ModelConfig& model : config.models) TIDEMILL_RETURN_IF_ERROR(Open(model, setup));
  for (std::unique_ptr<ResultSink>& sink : MakeSinks(home.nats.get())) outboxes.emplace_back(std::move(sink));
  TIDEMILL_ASSIGN_OR_RETURN(DatabaseSinks::Opened opened, databases.OpenNew(config.sinks, *home.data_dir));
  TIDEMILL_RETURN_IF_ERROR(databases.Adopt(config.sinks, std::move(opened), served()));
  for (const auto& [name, hosted] : models) TIDEMILL_RETURN_IF_ERROR(Attach(*hosted));

  state.emplace(served(), setup.credentials.access, setup.memory.traffic);
  state->SetSinks([this] { return databases.status(); });
  if (mqtt) state->SetBroker([this] { return mqtt->status(); });
  TIDEMILL_ASSIGN_OR_RETURN(grpc, GrpcServer::Start(config.server, *state, &reloading));
  TIDEMILL_ASSIGN_OR_RETURN(http, HttpServer::Start(config.server, *state));
  TIDEMILL_RETURN_IF_ERROR(StartDesks(*this));
  // Last, so that a second service with the same configuration fails on its ports before it takes the first one's id.
  if (mqtt) {
    MqttOptions options = *config.mqtt;
    // A broker keeps a session under this id. With its "-out" it fits the 23 characters that every broker accepts.
    if (options.client_id.empty()) options.client_id = "tidemill-" + home.data_dir->id();
    options.session_file = (Path(config.store.data_dir) / "mqtt-session").string();
    TIDEMILL_RETURN_IF_ERROR(mqtt->Connect(options));
  }
  for (const auto& [name, hosted] : models) hosted->model().Recover();
  Log(Severity::kInfo, absl::StrCat("serving gRPC on ", Bound(config.server.grpc, grpc->port()), " and HTTP on ",
                                    Bound(config.server.http, http->port())));
  return absl::OkStatus();
}

absl::Status RunningService::Stop() {
  if (state) state->SetStopping();
  if (grpc) grpc->StopIntake();
  if (mqtt) mqtt->StopIntake();
  absl::Status stored;
  for (const auto& [name, hosted] : models) stored.Update(hosted->model().Stop());
  for (const auto& [name, hosted] : models) hosted->desk().BeginStop();
  for (const auto& [name, hosted] : models) hosted->desk().Stop();
  return stored;
}

absl::Status RunningService::Open(const ModelConfig& model, const Setup& from) {
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<HostedModel> hosted, HostedModel::Open(home, model, from));
  if (mqtt) TIDEMILL_RETURN_IF_ERROR(mqtt->Add(hosted->served(), model.batch));
  models.emplace(model.learner.schema.model, std::move(hosted));
  return absl::OkStatus();
}

absl::Status RunningService::Attach(HostedModel& hosted) {
  absl::Status attached;
  databases.Follow(hosted.served());
  for (Outbox& outbox : outboxes) attached.Update(outbox.Follow({&hosted.served(), 1}));
  if (mqtt) attached.Update(mqtt->Follow(hosted.served()));
  return attached;
}

absl::Status RunningService::Close(const std::string& name, const absl::Status& why) {
  const HostedModel& hosted = *models.at(name);
  absl::Status stored = hosted.model().Stop();
  hosted.desk().Stop();
  grpc->EndWatches(hosted.model(), why);
  databases.Leave(hosted.model());
  for (Outbox& outbox : outboxes) outbox.Leave(hosted.model());
  if (mqtt) mqtt->Leave(hosted.model());
  models.erase(name);
  return stored;
}

AcknowledgedPublisher RunningService::publisher() const {
  if (mqtt) return std::bind_front(&MqttTransport::PublishAcknowledged, mqtt.get());
  if (!home.nats) return nullptr;
  return [nats = home.nats.get()](std::span<const SinkRecord> records) {
    return Acknowledged{cluster::PublishAcknowledged(*nats, records)};
  };
}

std::vector<ServedModel> RunningService::served() const {
  std::vector<ServedModel> all;
  for (const ModelConfig& model : setup.config.models) {
    if (const auto found = models.find(model.learner.schema.model); found != models.end())
      all.push_back(found->second->served());
  }
  return all;
}

}  // namespace tidemill
