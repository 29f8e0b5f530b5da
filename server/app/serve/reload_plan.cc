#include "app/serve/reload_plan.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

#include "app/cluster/commands.h"
#include "app/config/config_changes.h"
#include "base/status.h"

namespace tidemill {
namespace {

using ChangeKind = TableChange::Kind;

constexpr const char* kNewCertificate = "used for new connections";
constexpr const char* kNewLogin = "used when the service next connects to the broker";

bool Reopens(const TableChange& change) { return std::ranges::any_of(change.keys, ReopensModel); }

std::string EffectOnModel(const TableChange& change, const Config& next) {
  if (change.kind == ChangeKind::kRemoved) return "removed, and its stored state stays on disk";
  if (change.kind == ChangeKind::kChanged)
    return Reopens(change) ? "opened again with what it has learnt, while its samples wait" : "changed while it runs";
  const std::optional<Checkpoint> stored = NewestCheckpoint(next.store, change.name);
  return stored ? absl::StrCat("added, from its checkpoint ", stored->id) : "added";
}

std::string EffectOf(const TableChange& change, const Config& next) {
  if (change.needs_restart) return "needs a restart";
  if (change.section == "models") return EffectOnModel(change, next);
  if (change.kind != ChangeKind::kChanged) return change.kind == ChangeKind::kAdded ? "added" : "removed";
  if (change.section == "mqtt") return kNewLogin;
  return change.section == "server" && change.keys.back().starts_with("tls.") ? kNewCertificate : "changed";
}

absl::Status RefuseIfRestartIsNeeded(const ReloadReport& report) {
  std::vector<std::string> named;
  for (const ReloadReport::Change& change : report.changes) {
    if (!change.needs_restart) continue;
    const std::string table = "[" + change.table + "]";
    named.push_back(change.keys.empty() ? "adding or removing " + table
                                        : absl::StrCat("`", absl::StrJoin(change.keys, "`, `"), "` under ", table));
  }
  if (named.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError("a restart is needed for " + absl::StrJoin(named, ", and for "));
}

void NoteChange(const TableChange& change, ReloadPlan& plan) {
  if (change.section == "sinks") plan.changed_sinks.insert(change.name);
  if (change.section != "models") return;
  if (change.kind == ChangeKind::kRemoved || Reopens(change)) plan.leaving.insert(change.name);
  if (change.kind == ChangeKind::kAdded || Reopens(change)) plan.coming.insert(change.name);
  if (change.kind == ChangeKind::kChanged && !Reopens(change)) plan.rewired.insert(change.name);
}

// Models that go on keep the bounds that they run with, but for their room for devices.
absl::Status PlanMemory(const RunningService& service, bool anew, ReloadPlan& plan, ReloadReport& report) {
  const Setup& now = service.setup;
  Config& config = plan.next.config;
  MemoryPlan::Kept kept;
  for (ModelConfig& model : config.models) {
    const std::string name = model.learner.schema.model;
    if (plan.coming.contains(name)) continue;
    model.learner = ModelNamed(now.config, name)->learner;
    model.batch = ModelNamed(now.config, name)->batch;
    kept.models.insert(name);
    const ModelTraffic& traffic = service.models.at(name)->served().traffic;
    kept.topic_bytes += traffic.idle_bytes + (model.source.format->sessions ? traffic.session_bytes : 0);
  }
  if (!anew) {
    config.incidents = now.config.incidents;
    plan.next.memory = now.memory;
    plan.next.memory.notes = plan.next.memory.warnings = {};
    return absl::OkStatus();
  }
  TIDEMILL_ASSIGN_OR_RETURN(plan.next.memory, now.memory.Revise(config, kept));
  report.warnings = std::exchange(plan.next.memory.warnings, {});
  return absl::OkStatus();
}

// Whether what the model has learnt and the devices that it has fit its new options.
absl::Status CheckStoredState(const RunningService& service, const ModelConfig& model, bool coming) {
  const LearnerOptions& options = model.learner;
  const std::string& name = options.schema.model;
  const ModelConfig* const before = ModelNamed(service.setup.config, name);
  const std::optional<Checkpoint> stored = coming ? NewestCheckpoint(service.setup.config.store, name) : std::nullopt;
  uint64_t devices = stored ? stored->header.devices : 0;
  if (before != nullptr) {
    const ModelStatus status = service.models.at(name)->model().status();
    devices = status.learner.devices;
    // Closing it writes a checkpoint, unless it has never had a command.
    if (coming && status.position > 0) TIDEMILL_RETURN_IF_ERROR(CheckFit(Compatibility::Of(before->learner), options));
  }
  if (stored && stored->problem.empty()) TIDEMILL_RETURN_IF_ERROR(CheckFit(stored->header.compatibility, options));
  const uint64_t room = options.memory.devices;
  if (devices <= room || (before != nullptr && room >= before->learner.memory.devices)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("model ", name, " has ", devices, " devices, and max_memory would leave it room for ", room,
                   ": have fewer or smaller models, lower another's max_devices, or raise max_memory and restart"));
}

bool TakesSequences(const Config& config) {
  return std::ranges::any_of(config.models,
                             [](const ModelConfig& model) { return model.learner.schema.kind().sequence_network(); });
}

void WarnOfSideEffects(const Setup& now, const Config& next, ReloadReport& report) {
  if (now.config.models.size() == 1 && next.models.size() > 1)
    report.warnings.emplace_back("with more than one model, a client that does not name its model is refused");
  if (!now.config.server.tokens.empty() && next.server.tokens.empty())
    report.warnings.emplace_back("with no token left, whoever gets a connection may do everything");
  if (!TakesSequences(now.config) && TakesSequences(next)) {
    report.warnings.push_back(absl::StrCat("until a restart, a gRPC request may still have only ",
                                           SizeText(now.memory.traffic.request_bytes)));
  }
}

// Unless the table has a change of its own, which says the same.
void NoteChangedFile(const std::string& table, const std::string& effect, ReloadReport& report) {
  if (std::ranges::count(report.changes, table, &ReloadReport::Change::table) == 0)
    report.changes.push_back({.table = table, .effect = effect});
}

}  // namespace

const ModelConfig* ModelNamed(const Config& config, const std::string& name) {
  const auto found =
      std::ranges::find_if(config.models, [&](const ModelConfig& model) { return model.learner.schema.model == name; });
  return found == config.models.end() ? nullptr : &*found;
}

absl::Status ReloadPlan::Make(const RunningService& service, std::string text, const std::string& name,
                              ReloadReport& report) {
  const Setup& now = service.setup;
  next.text = std::move(text);
  TIDEMILL_ASSIGN_OR_RETURN(next.config, ParseConfig(next.text, name));
  const auto databases = [](const Config& config) {
    return std::ranges::count_if(config.sinks, &SinkOptions::is_database);
  };
  bool takes_memory = databases(next.config) != databases(now.config);
  for (const TableChange& change : CompareConfigs({now.config, now.text}, {next.config, next.text})) {
    report.changes.push_back({change.table(), change.keys, EffectOf(change, next.config), change.needs_restart});
    NoteChange(change, *this);
    takes_memory |= change.section == "incidents";
  }
  TIDEMILL_RETURN_IF_ERROR(RefuseIfRestartIsNeeded(report));
  if (next.config.cluster) {
    const ClusterOptions& worker = service.home.worker;
    TIDEMILL_RETURN_IF_ERROR(WorkerOptions(next.config, worker.worker, worker.workers).status());  // for its topics
    ShareAmongWorkers(next.config, worker);
  }
  TIDEMILL_RETURN_IF_ERROR(PlanMemory(service, takes_memory || !leaving.empty() || !coming.empty(), *this, report));
  for (const ModelConfig& model : next.config.models)
    TIDEMILL_RETURN_IF_ERROR(CheckStoredState(service, model, coming.contains(model.learner.schema.model)));
  WarnOfSideEffects(now, next.config, report);
  return absl::OkStatus();
}

absl::Status ReloadPlan::ReadSecrets(const RunningService& service, ReloadReport& report) {
  const Credentials& before = service.setup.credentials;
  TIDEMILL_ASSIGN_OR_RETURN(next.credentials, Credentials::Read(next.config));
  const Credentials& read = next.credentials;
  for (const std::string& token : read.access.ReplacedSince(before.access))
    NoteChangedFile("tokens." + token, "replaced, and the old token no longer works", report);
  if (read.tls.certificate != before.tls.certificate || read.tls.ca != before.tls.ca)
    NoteChangedFile("server", absl::StrCat("new certificates, ", kNewCertificate), report);
  if (read.broker_login != before.broker_login)
    NoteChangedFile("mqtt", absl::StrCat("new credentials, ", kNewLogin), report);

  // A receiver reads its secrets for each request, but may keep a connection that was made with its old certificates.
  std::set<std::string> renewed = changed_sinks;
  for (const SinkOptions& sink : next.config.sinks) {
    if (!sink.tls.ca.empty() || !sink.tls.key.empty()) renewed.insert(sink.name);
  }
  for (const ModelConfig& model : next.config.models) {
    const std::string& name = model.learner.schema.model;
    TIDEMILL_RETURN_IF_ERROR(MakeReceivers(next.config, model, service.publisher(), receivers[name]));
    for (IncidentDesk::NamedReceiver& each : receivers[name])
      each.replaces = each.name == kTopicReceiver ? rewired.contains(name) : renewed.contains(each.name);
  }
  return absl::OkStatus();
}

}  // namespace tidemill
