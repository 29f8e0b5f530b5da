#include "app/serve/preflight.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/status.h"
#include "cluster/nats/layout.h"
#include "store/checkpoint_folder.h"
#include "transport/databases/database_sink.h"

namespace tidemill {

absl::StatusOr<Credentials> Credentials::Read(const Config& config) {
  Credentials read;
  TIDEMILL_ASSIGN_OR_RETURN(read.access, Access::Create(config.server));
  TIDEMILL_ASSIGN_OR_RETURN(read.tls, TlsText::Read(config.server.tls));
  if (config.server.https) {
    TIDEMILL_ASSIGN_OR_RETURN(read.https, LoadHttpCertificate(read.tls));
  }
  for (const SinkOptions& sink : config.sinks) {
    if (sink.is_database()) TIDEMILL_RETURN_IF_ERROR(DatabaseSink::Check(sink));
  }
  if (!config.mqtt) return read;
  const Secret& secret = config.mqtt->password;
  TIDEMILL_RETURN_IF_ERROR(config.mqtt->tls.Check());
  TIDEMILL_ASSIGN_OR_RETURN(const TlsText tls, TlsText::Read(config.mqtt->tls));
  TIDEMILL_ASSIGN_OR_RETURN(const std::string password, secret.given() ? secret.Read() : "");
  read.broker_login = absl::StrCat(password, "\n", tls.ca, tls.certificate);
  return read;
}

void ShareAmongWorkers(Config& config, const ClusterOptions& worker) {
  for (ModelConfig& model : config.models) {
    model.learner.memory = {
        .partitions = worker.partitions,
        .own_partitions = (worker.partitions + worker.workers - 1) / worker.workers,
        .partition_of = cluster::JoinsLevels(model.source) ? cluster::PartitionOf<true> : cluster::PartitionOf<false>};
  }
}

std::optional<Checkpoint> NewestCheckpoint(const StoreOptions& store, const std::string& model) {
  std::vector<Checkpoint> all = CheckpointFolder(Path(store.data_dir) / "models" / model).List();
  if (all.empty()) return std::nullopt;
  const auto sound =
      std::find_if(all.rbegin(), all.rend(), [](const Checkpoint& each) { return each.problem.empty(); });
  return std::move(sound != all.rend() ? *sound : all.back());
}

absl::Status CheckFit(const Compatibility& stored, const LearnerOptions& options) {
  const absl::Status fit = Renamings::Between(stored, Compatibility::Of(options)).status();
  if (fit.ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("model ", options.schema.model, " cannot keep what it has learnt: ", fit.message(),
                   ". Change the configuration back, or to start afresh rename the model"));
}

}  // namespace tidemill
