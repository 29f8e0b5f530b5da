#include "app/serve/check_command.h"

#include <absl/strings/str_cat.h>

#include <filesystem>
#include <set>

#include "app/cluster/commands.h"
#include "app/remote/reload_command.h"
#include "app/remote/remote.h"
#include "app/serve/incident_desks.h"
#include "app/serve/preflight.h"
#include "base/status.h"

namespace tidemill {
namespace {

absl::Status CheckSecrets(const Config& config) {
  TIDEMILL_RETURN_IF_ERROR(Credentials::Read(config).status());
  const AcknowledgedPublisher nowhere = [](std::span<const SinkRecord>) { return Acknowledged(); };
  for (const ModelConfig& model : config.models) {
    std::vector<IncidentDesk::NamedReceiver> receivers;
    TIDEMILL_RETURN_IF_ERROR(
        MakeReceivers(config, model, config.mqtt || config.cluster ? nowhere : nullptr, receivers));
  }
  if (!config.cluster) return absl::OkStatus();
  for (const Secret& secret : {config.cluster->password, config.cluster->token}) {
    if (secret.given()) TIDEMILL_RETURN_IF_ERROR(secret.Read().status());
  }
  return config.cluster->tls.Check();
}

// A line about what a start would make of the model's stored state.
absl::StatusOr<std::string> JudgeStoredModel(const StoreOptions& store, const LearnerOptions& options) {
  const std::string model = "Model " + options.schema.model;
  const std::optional<Checkpoint> stored = NewestCheckpoint(store, options.schema.model);
  if (!stored) return model + " has no checkpoint.\n";
  if (!stored->problem.empty())
    return absl::StrCat("Warning: ", stored->path.string(), " cannot be read: ", stored->problem, "\n");
  const CheckpointHeader& header = stored->header;
  TIDEMILL_RETURN_IF_ERROR(CheckFit(header.compatibility, options));
  std::string line = absl::StrCat(model, " keeps what it has learnt: checkpoint ", stored->id, " has ",
                                  Grouped(header.samples), " samples of ", Grouped(header.devices), " devices.\n");
  if (header.devices > options.memory.devices)
    absl::StrAppend(&line, "Warning: max_memory has room for only ", Grouped(options.memory.devices), " of them\n");
  return line;
}

// Prints a line for each model, stored or configured. The error names every one that would be refused.
absl::Status CheckStoredModels(const Config& config) {
  const Path folder = Path(config.store.data_dir) / "models";
  std::error_code error;
  std::set<std::string> stored;
  for (std::filesystem::directory_iterator entry(folder, error); entry != end(entry); entry.increment(error))
    stored.insert(entry->path().filename().string());
  if (error && error != std::errc::no_such_file_or_directory)
    return Print(absl::StrCat("Warning: no checkpoint is checked, since ", folder.string(),
                              " cannot be read: ", error.message(), "\n"));
  std::string lines, refusals;
  for (const ModelConfig& model : config.models) {
    const absl::StatusOr<std::string> line = JudgeStoredModel(config.store, model.learner);
    lines += line.value_or("");
    if (!line.ok()) absl::StrAppend(&refusals, refusals.empty() ? "" : "\n", line.status().message());
    stored.erase(model.learner.schema.model);
  }
  for (const std::string& name : stored)
    absl::StrAppend(&lines, "Model ", Shown(name), " is not in the file, and its stored state stays on disk.\n");
  TIDEMILL_RETURN_IF_ERROR(Print(lines));
  return refusals.empty() ? absl::OkStatus() : absl::InvalidArgumentError(refusals);
}

absl::Status CheckForStart(Config config) {
  if (config.cluster) {
    TIDEMILL_ASSIGN_OR_RETURN(const ClusterOptions worker, WorkerOptions(config, /*worker=*/0, std::nullopt));
    ShareAmongWorkers(config, worker);
  }
  TIDEMILL_ASSIGN_OR_RETURN(const MemoryPlan memory, MemoryPlan::Make(config, ReadMemoryLimits()));
  TIDEMILL_RETURN_IF_ERROR(CheckSecrets(config));
  for (const std::string& warning : memory.warnings) TIDEMILL_RETURN_IF_ERROR(Print("Warning: " + warning + "\n"));
  return CheckStoredModels(config);
}

absl::Status CheckForReload(const CheckArgs& args, const std::string& text) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args, Remote::Scope::kAllModels));
  const absl::StatusOr<v1::ReloadReport> report = remote.client->CheckConfiguration(text, args.config);
  if (!report.ok())
    return Print(absl::StrCat("It was not compared with a running service: ", report.status().message(), "\n"));
  absl::Status status = StatusOf(*report);
  const char* const heading = report->changes().empty() ? "The running service has this configuration.\n"
                                                        : "Compared with the running service:\n";
  TIDEMILL_RETURN_IF_ERROR(Print(heading + ReloadReportText(*report)));
  return status.ok() ? status : absl::Status(status.code(), "a reload would be refused: " + report->problem());
}

}  // namespace

absl::Status RunCheck(const CheckArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const std::string text, ReadConfigText(args.config));
  TIDEMILL_ASSIGN_OR_RETURN(Config config, ParseConfig(text, args.config));
  TIDEMILL_RETURN_IF_ERROR(CheckForStart(std::move(config)));
  TIDEMILL_RETURN_IF_ERROR(Print("The service can start with " + args.config + ".\n"));
  return args.offline ? absl::OkStatus() : CheckForReload(args, text);
}

}  // namespace tidemill
