#include "app/remote/reload_command.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "app/remote/remote.h"
#include "base/status.h"

namespace tidemill {

std::string ReloadReportText(const v1::ReloadReport& report) {
  std::string text;
  for (const v1::ConfigurationChange& change : report.changes()) {
    absl::StrAppend(&text, "[", Shown(change.table()), "]");
    for (int i = 0; i < change.keys_size(); ++i) absl::StrAppend(&text, i == 0 ? " " : ", ", Shown(change.keys(i)));
    absl::StrAppend(&text, ": ", change.effect(), "\n");
  }
  for (const std::string& warning : report.warnings()) absl::StrAppend(&text, "Warning: ", warning, "\n");
  return text;
}

absl::Status StatusOf(const v1::ReloadReport& report) {
  if (report.verdict() == v1::VERDICT_ACCEPTED) return absl::OkStatus();
  return report.verdict() == v1::VERDICT_INVALID ? absl::InvalidArgumentError(report.problem())
                                                 : absl::FailedPreconditionError(report.problem());
}

absl::Status RunReload(const RemoteArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args, Remote::Scope::kAllModels));
  TIDEMILL_ASSIGN_OR_RETURN(const v1::ReloadReport report, remote.client->Reload());
  const absl::Status status = StatusOf(report);
  if (args.json) {
    TIDEMILL_RETURN_IF_ERROR(Print(JsonLine(report)));
  } else if (status.ok()) {
    return Print(ReloadReportText(report) +
                 (report.changes().empty() ? "Reloaded; nothing differed.\n" : "Reloaded.\n"));
  }
  return status.ok() ? status : absl::Status(status.code(), "nothing was changed: " + report.problem());
}

}  // namespace tidemill
