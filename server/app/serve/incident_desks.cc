#include "app/serve/incident_desks.h"

#include <algorithm>
#include <functional>

#include "base/status.h"
#include "cluster/incidents/nats_ledger.h"
#include "incidents/ledger.h"
#include "transport/mqtt/mqtt_transport.h"
#include "transport/sinks/receivers.h"

namespace tidemill {
namespace {

absl::StatusOr<std::unique_ptr<IncidentReceiver>> MakeReceiver(const SinkOptions& sink, const std::string& model) {
  switch (sink.type) {
    case SinkOptions::Type::kWebhook:
      return MakeWebhook(sink, model);
    case SinkOptions::Type::kAlertmanager:
      return MakeAlertmanager(sink, model);
    case SinkOptions::Type::kPostgres:
    case SinkOptions::Type::kInflux:
      break;
  }
  return absl::InternalError("unknown type of sink");
}

}  // namespace

absl::Status IncidentDesks::Open(std::vector<ServedModel>& models) {
  for (ServedModel& served : models) {
    const std::string& name = served.model->schema().model;
    std::unique_ptr<Ledger> ledger = nats_ != nullptr ? cluster::MakeNatsLedger(*nats_, *config_.cluster, name)
                                                      : MakeDiskLedger(Path(served.folder) / "incidents");
    desks_.push_back(IncidentDesk::Create(*served.model, config_.incidents, std::move(ledger), std::max(worker_, 0)));
    served.incidents = desks_.back().get();
    if (served.output.alert_topic.empty()) continue;
    TIDEMILL_ASSIGN_OR_RETURN(unsent_alerts_.emplace_back(), UnsentAlerts::Open(name, served.folder));
    served.unsent_alerts = unsent_alerts_.back().get();
  }
  return absl::OkStatus();
}

absl::Status IncidentDesks::AddReceivers(const ServedModel& served, MqttTransport* mqtt) const {
  const std::string &model = served.model->schema().model, &topic = served.output.incident_topic;
  for (const SinkOptions& sink : config_.sinks) {
    if (!sink.models.empty() && std::ranges::count(sink.models, model) == 0) continue;
    TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<IncidentReceiver> receiver, MakeReceiver(sink, model));
    served.incidents->AddReceiver(sink.name, std::move(receiver));
  }
  if (topic.empty()) return absl::OkStatus();
  AcknowledgedPublisher publish;
  if (mqtt != nullptr) {
    mqtt->WillPublish();
    publish = std::bind_front(&MqttTransport::PublishAcknowledged, mqtt);
  } else if (nats_ != nullptr) {
    publish = [nats = nats_](std::span<const SinkRecord> records) {
      return Acknowledged{cluster::PublishAcknowledged(*nats, records)};
    };
  } else {
    Log(Severity::kWarning, "model " + model + " has an `incident_topic`, and there is no [mqtt] to publish it with");
    return absl::OkStatus();
  }
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<IncidentReceiver> receiver,
                            MakeTopicReceiver(topic, model, std::move(publish)));
  served.incidents->AddReceiver(kTopicReceiver, std::move(receiver));
  return absl::OkStatus();
}

absl::Status IncidentDesks::Start(const std::vector<ServedModel>& models, MqttTransport* mqtt) {
  for (const ServedModel& served : models) TIDEMILL_RETURN_IF_ERROR(AddReceivers(served, mqtt));
  for (const auto& desk : desks_) desk->Start();
  return absl::OkStatus();
}

void IncidentDesks::Stop() {
  for (const auto& desk : desks_) desk->BeginStop();
  for (const auto& desk : desks_) desk->Stop();
}

}  // namespace tidemill
