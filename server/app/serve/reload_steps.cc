#include "app/serve/reload_steps.h"

#include <absl/strings/str_cat.h>

#include <future>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "pipeline/checkpoint/checkpointer.h"

namespace tidemill {
namespace {

// For the requests that a model has in hand, such as an upload, or samples behind a long backlog.
constexpr Nanos kTimeToLetGo = 60 * kSecond;

// All that can fail comes before Commit, and until then no model that has been opened has taken or sent anything.
class ReloadSteps {
 public:
  ReloadSteps(RunningService& service, ReloadPlan& plan, ReloadReport& report)
      : service_(service), plan_(plan), report_(report), mqtt_(service.mqtt.get()) {}

  // While the models still run.
  absl::Status Prepare() {
    for (const std::string& name : plan_.rewired)
      TIDEMILL_RETURN_IF_ERROR(hosted(name).PrepareFor(ModelNamed(plan_.next.config, name)->output));
    TIDEMILL_ASSIGN_OR_RETURN(databases_, service_.databases.OpenNew(plan_.next.config.sinks, *service_.home.data_dir));
    if (plan_.leaving.empty() && plan_.coming.empty()) return absl::OkStatus();
    TIDEMILL_RETURN_IF_ERROR(service_.home.data_dir->CheckRoom());
    if (service_.setup.config.store.journal || service_.home.nats) return absl::OkStatus();
    // With no journal, a last checkpoint that failed would lose what has been learnt.
    for (const std::string& name : plan_.leaving) {
      const auto written = std::make_shared<std::promise<absl::Status>>();
      hosted(name).model().checkpointer()->Write(
          [written](const absl::StatusOr<Checkpoint>& checkpoint) { written->set_value(checkpoint.status()); });
      TIDEMILL_RETURN_IF_ERROR(written->get_future().get());
    }
    return absl::OkStatus();
  }

  // Each model is cut off from its samples as late as can be. Until it is closed its clock runs, and would close rows
  // whose readings wait.
  absl::Status Exchange() {
    for (const std::string& name : plan_.coming) TIDEMILL_RETURN_IF_ERROR(Expect(name));
    for (const std::string& name : plan_.leaving) {
      TIDEMILL_RETURN_IF_ERROR(Withdraw({name}));
      if (mqtt_ != nullptr) TIDEMILL_RETURN_IF_ERROR(mqtt_->Hold(hosted(name).model()));
      Close(name);
      closed_.push_back(name);
    }
    for (const std::string& name : plan_.coming) {
      TIDEMILL_RETURN_IF_ERROR(service_.Open(*ModelNamed(plan_.next.config, name), plan_.next));
      opened_.push_back(name);
    }
    TIDEMILL_RETURN_IF_ERROR(Withdraw({plan_.rewired.begin(), plan_.rewired.end()}));
    return TellBroker();  // last, since an old topic that has been left cannot be made up for
  }

  absl::Status Undo() {
    const Setup& now = service_.setup;
    for (const std::string& name : opened_) Close(name);
    absl::Status reopened;
    for (const std::string& name : closed_) reopened.Update(service_.Open(*ModelNamed(now.config, name), now));
    if (!reopened.ok()) {
      for (const std::string& name : closed_) {
        if (service_.models.contains(name)) Close(name);
      }
      service_.state->model_set().Publish(service_.served());
      return reopened;
    }
    if (mqtt_ != nullptr) {
      Warn(mqtt_->UseCredentials(*now.config.mqtt));
      Warn(mqtt_->Resubscribe());
    }
    for (const std::string& name : closed_) {
      RunningService::Receivers receivers;
      Warn(MakeReceivers(now.config, *ModelNamed(now.config, name), service_.publisher(), receivers));
      hosted(name).desk().Configure(now.config.incidents, std::move(receivers));
    }
    Run(closed_);
    return absl::OkStatus();
  }

  void Commit() {
    const Setup before = std::exchange(service_.setup, std::move(plan_.next));
    const Setup& now = service_.setup;
    for (const std::string& note : now.memory.notes) Log(Severity::kInfo, note);
    service_.state->SetAccess(now.credentials.access);
    service_.grpc->CheckTokens();
    service_.grpc->UseCertificates(now.credentials.tls);
    service_.http->UseCertificate(now.credentials.https);
    Warn(service_.databases.Adopt(now.config.sinks, std::move(databases_), service_.served()));
    for (const ModelConfig& model : now.config.models) {
      const std::string& name = model.learner.schema.model;
      if (!plan_.coming.contains(name)) Adjust(*ModelNamed(before.config, name), model);
      hosted(name).desk().Configure(now.config.incidents, std::move(plan_.receivers.at(name)));
    }
    Run(opened_);
  }

 private:
  HostedModel& hosted(const std::string& name) const { return *service_.models.at(name); }

  void Warn(const absl::Status& status) {
    if (!status.ok()) report_.warnings.push_back(Message(status));
  }

  absl::Status Withdraw(const std::vector<std::string>& names) {
    if (service_.state->model_set().Withdraw(names, SteadyTime() + kTimeToLetGo)) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat("a model that is to change was still busy with requests after ",
                                               kTimeToLetGo / kSecond, " s; try again when its backlog is gone"));
  }

  absl::Status TellBroker() {
    if (mqtt_ == nullptr) return absl::OkStatus();
    for (const ModelConfig& model : plan_.next.config.models) mqtt_->WillPublish(model.output);
    TIDEMILL_RETURN_IF_ERROR(mqtt_->UseCredentials(*plan_.next.config.mqtt));
    return mqtt_->Resubscribe();
  }

  absl::Status Expect(const std::string& name) {
    if (mqtt_ == nullptr) return absl::OkStatus();
    const ModelConfig& model = *ModelNamed(plan_.next.config, name);
    TIDEMILL_ASSIGN_OR_RETURN(const Path folder, service_.home.data_dir->FolderOf(name));
    return mqtt_->Expect(model.learner.schema, model.source, folder.string());
  }

  void Close(const std::string& name) {
    const std::string model = "model " + Quoted(name);
    const absl::Status why = plan_.coming.contains(name)
                                 ? absl::UnavailableError(model + " was changed by a reload; watch it again")
                                 : absl::NotFoundError(model + " was removed by a reload");
    const absl::Status stored = service_.Close(name, why);
    if (!stored.ok()) report_.warnings.push_back(absl::StrCat(model, " left no last checkpoint: ", stored.message()));
  }

  // For a model that goes on.
  void Adjust(const ModelConfig& before, const ModelConfig& model) {
    const std::string& name = model.learner.schema.model;
    HostedModel& running = hosted(name);
    if (plan_.rewired.contains(name)) running.SetOutput(model.output);
    running.SetOutboxBytes(service_.setup.memory.of_each_model.outbox_bytes);
    Warn(service_.Attach(running));
    // In a cluster no model comes or goes, so the shares hardly move.
    if (!service_.home.nats && LimitsOf(model.learner) != LimitsOf(before.learner))
      Warn(running.SetLimits(LimitsOf(model.learner)));
  }

  // Starts the models that have been opened, and lets in what has waited for them.
  void Run(const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      Warn(service_.Attach(hosted(name)));
      hosted(name).desk().Start();
    }
    if (mqtt_ != nullptr) mqtt_->Release();  // before the clocks start, which would close rows that lack those readings
    for (const std::string& name : names) hosted(name).model().Recover();
    for (const std::string& name : names) hosted(name).AwaitJoining();
    service_.state->model_set().Publish(service_.served());
  }

  RunningService& service_;
  ReloadPlan& plan_;
  ReloadReport& report_;
  MqttTransport* const mqtt_;
  std::vector<std::string> closed_, opened_;
  DatabaseSinks::Opened databases_;  // that are new
};

}  // namespace

absl::Status ApplyReload(RunningService& service, ReloadPlan& plan, ReloadReport& report, absl::Status& lost) {
  ReloadSteps steps(service, plan, report);
  TIDEMILL_RETURN_IF_ERROR(steps.Prepare());
  absl::Status exchanged = steps.Exchange();
  if (exchanged.ok()) {
    steps.Commit();
  } else {
    report.warnings.clear();  // they were about a change that is not made
    lost = steps.Undo();
  }
  return exchanged;
}

}  // namespace tidemill
