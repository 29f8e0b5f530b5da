#include "app/serve/incident_desks.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "transport/databases/database.h"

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
      return MakeDatabaseReceiver(sink, model);
  }
  return absl::InternalError("unknown type of sink");
}

}  // namespace

absl::Status MakeReceivers(const Config& config, const ModelConfig& model, const AcknowledgedPublisher& publish,
                           std::vector<IncidentDesk::NamedReceiver>& out) {
  const std::string &name = model.learner.schema.model, &topic = model.output.incident_topic;
  absl::Status all;
  const auto add = [&](const std::string& called, absl::StatusOr<std::unique_ptr<IncidentReceiver>> receiver) {
    all.Update(receiver.status());
    out.push_back({called, receiver.ok() ? *std::move(receiver) : nullptr});
  };
  for (const SinkOptions& sink : config.sinks) {
    if (sink.covers(name) && sink.write.incidents) add(sink.name, MakeReceiver(sink, name));
  }
  if (topic.empty()) return all;
  if (publish) {
    add(kTopicReceiver, MakeTopicReceiver(topic, name, publish));
  } else {
    Log(Severity::kWarning, "model " + name + " has an `incident_topic`, and there is no [mqtt] to publish it with");
  }
  return all;
}

}  // namespace tidemill
