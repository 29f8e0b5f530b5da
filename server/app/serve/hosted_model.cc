#include "app/serve/hosted_model.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

#include "base/log.h"
#include "base/status.h"
#include "cluster/averaging/averager.h"
#include "cluster/cluster_model.h"
#include "cluster/incidents/nats_ledger.h"
#include "incidents/ledger.h"

namespace tidemill {
namespace {

void WarnIfOverfull(const LearnerOptions& options, const Model& model) {
  const uint64_t devices = model.status().learner.devices;
  if (devices <= options.memory.devices) return;
  Log(Severity::kWarning,
      absl::StrCat("model ", options.schema.model, " keeps its ", devices, " devices, though max_memory has room for ",
                   options.memory.devices, "; the service may grow beyond it"));
}

absl::StatusOr<std::unique_ptr<Model>> OpenModelIn(ModelHome& home, const ModelConfig& config) {
  LearnerOptions learner = config.learner;
  learner.beside_transports = true;
  if (!home.nats) return Model::Open(learner, config.batch, *home.data_dir);
  return cluster::OpenModel(*home.nats, home.worker, cluster::ShareOf(learner, home.worker), config.batch,
                            config.source, *home.data_dir, [] { kill(getpid(), SIGTERM); });
}

struct NewLimits final : Command {
  void OnDone() override { delete this; }
};

}  // namespace

absl::StatusOr<std::unique_ptr<HostedModel>> HostedModel::Open(ModelHome& home, const ModelConfig& config,
                                                               const Setup& setup) {
  const std::string& name = config.learner.schema.model;
  std::unique_ptr<HostedModel> hosted(new HostedModel(home));
  TIDEMILL_ASSIGN_OR_RETURN(hosted->model_, OpenModelIn(home, config));
  TIDEMILL_ASSIGN_OR_RETURN(const Path folder, home.data_dir->FolderOf(name));
  Model& model = hosted->model();
  WarnIfOverfull(config.learner, model);

  std::unique_ptr<IncidentLedger> ledger = home.nats ? cluster::MakeNatsLedger(*home.nats, *setup.config.cluster, name)
                                                     : MakeDiskLedger(folder / "incidents");
  hosted->desk_ =
      IncidentDesk::Create(model, setup.config.incidents, std::move(ledger), std::max(home.worker.worker, 0));
  hosted->served_ = {.model = &model,
                     .source = config.source,
                     .resampled = config.learner.resample > 0,
                     .folder = folder.string(),
                     .traffic = setup.memory.of_each_model,
                     .incidents = hosted->desk_.get()};
  TIDEMILL_RETURN_IF_ERROR(hosted->PrepareFor(config.output));
  hosted->SetOutput(config.output);
  if (!home.tensorboard.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(hosted->board_, TensorBoardWriter::Start(home.tensorboard, {&model}));
  }
  return hosted;
}

HostedModel::~HostedModel() {
  if (model_) model_->Stop().IgnoreError();  // first, since its last checkpoint waits for the desk
  if (feed_) model_->Unwatch(*feed_);
}

absl::Status HostedModel::PrepareFor(const OutputOptions& output) {
  const std::string& name = model_->schema().model;
  if (output.alert_topic.empty() || home_.unsent_alerts.contains(name)) return absl::OkStatus();
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<UnsentAlerts> unsent, UnsentAlerts::Open(name, served_.folder));
  home_.unsent_alerts.emplace(name, std::move(unsent));
  return absl::OkStatus();
}

void HostedModel::SetOutput(const OutputOptions& output) {
  if (!feed_ || output.metric_devices != served_.output.metric_devices) {
    if (feed_) model_->Unwatch(*feed_);
    feed_ = std::make_unique<LiveFeed>(model_->schema(), served_.resampled, output.metric_devices);
    model_->WatchOwn(*feed_);
  }
  served_.feed = feed_.get();
  served_.output = output;
  served_.unsent_alerts = output.alert_topic.empty() ? nullptr : home_.unsent_alerts.at(model_->schema().model).get();
}

// As a command, so that a recovery takes and refuses the same devices.
absl::Status HostedModel::SetLimits(const DeviceLimits& limits) {
  auto command = std::make_unique<NewLimits>();
  command->kind = Command::Kind::kSetLimits;
  command->limits = limits;
  NewLimits* const sent = command.release();  // until OnDone
  absl::Status taken = model_->Submit(*sent).status();
  if (!taken.ok()) command.reset(sent);
  return taken;
}

void HostedModel::AwaitJoining() const {
  for (const Nanos deadline = SteadyTime() + home_.worker.answer_timeout; SteadyTime() < deadline;) {
    const ModelStatus status = model_->status();
    if (!status.cluster || status.cluster->obstacle.empty()) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace tidemill
