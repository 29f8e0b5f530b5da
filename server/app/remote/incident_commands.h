// The commands that list a running service's incidents and act on them.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>

#include "app/remote/remote_commands.h"

namespace tidemill {

struct IncidentsArgs : RemoteArgs {
  std::string id, devices, state, kind;
  bool unacknowledged = false;
  std::string since, until;  // times, or lengths of time before now
  uint64_t count = 100;      // 0 for all
};
absl::Status RunIncidents(const IncidentsArgs& args);

struct RemarkArgs : RemoteArgs {
  std::string id;
  std::string by, note;
};
absl::Status RunAcknowledge(const RemarkArgs& args);
absl::Status RunMarkFalse(const RemarkArgs& args);

struct SilenceArgs : RemoteArgs {
  std::string devices, length;
  std::string by, note;
};
struct UnsilenceArgs : RemoteArgs {
  std::string id;
};
absl::Status RunSilence(const SilenceArgs& args);
absl::Status RunSilences(const RemoteArgs& args);
absl::Status RunUnsilence(const UnsilenceArgs& args);

}  // namespace tidemill
