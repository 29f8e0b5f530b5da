#pragma once

#include <absl/status/status.h>

#include <string>

#include "app/remote/remote_commands.h"

namespace tidemill {
namespace v1 {
class ReloadReport;
}

absl::Status RunReload(const RemoteArgs& args);

// A line for each change and each warning.
std::string ReloadReportText(const v1::ReloadReport& report);
// Ok if it is accepted, and InvalidArgument if the configuration is at fault.
absl::Status StatusOf(const v1::ReloadReport& report);

}  // namespace tidemill
