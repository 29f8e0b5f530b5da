#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <memory>
#include <string>

#include "app/serve/preflight.h"
#include "app/tensorboard.h"
#include "cluster/nats/nats.h"
#include "incidents/desk.h"
#include "store/data_dir.h"
#include "transport/http/live_feed.h"
#include "transport/served_model.h"
#include "transport/sinks/unsent_alerts.h"

namespace tidemill {

// What a service's models have in common. It outlives them all.
struct ModelHome {
  std::unique_ptr<DataDir> data_dir;
  std::unique_ptr<cluster::Nats> nats;  // null outside a cluster
  ClusterOptions worker;
  std::string tensorboard;
  // By model. An outbox may still hold the alerts of one that is gone.
  std::map<std::string, std::unique_ptr<UnsentAlerts>> unsent_alerts;
};

// A model, and all that lasts just as long: its desk of incidents, its live feed and its curves.
class HostedModel {
 public:
  // Its desk has not started, and the model has not recovered.
  static absl::StatusOr<std::unique_ptr<HostedModel>> Open(ModelHome& home, const ModelConfig& config,
                                                           const Setup& setup);
  ~HostedModel();

  const ServedModel& served() const { return served_; }
  Model& model() const { return *model_; }
  IncidentDesk& desk() const { return *desk_; }

  // Opens what SetOutput would need, so that it cannot fail.
  absl::Status PrepareFor(const OutputOptions& output);
  // Only while nobody holds the model.
  void SetOutput(const OutputOptions& output);
  // For a model that goes on while others come or go. It does not wait for the model to apply them.
  absl::Status SetLimits(const DeviceLimits& limits);
  void SetOutboxBytes(size_t bytes) { served_.traffic.outbox_bytes = bytes; }
  // Waits, for a time, until it takes commands. Outside a cluster it does so at once.
  void AwaitJoining() const;

 private:
  explicit HostedModel(ModelHome& home) : home_(home) {}

  ModelHome& home_;
  ServedModel served_{};
  std::unique_ptr<Model> model_;
  std::unique_ptr<IncidentDesk> desk_;
  std::unique_ptr<LiveFeed> feed_;
  std::unique_ptr<TensorBoardWriter> board_;
};

}  // namespace tidemill
