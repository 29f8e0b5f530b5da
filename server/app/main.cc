#include <absl/synchronization/mutex.h>

#include "app/flags/command_line.h"

int main(int argc, char** argv) {
  // Debian's Abseil keeps a graph of all locks, gRPC's included, which is a debugging aid and costs each message time.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  tidemill::CommandLine line;
  tidemill::AddLocalCommands(line);
  tidemill::AddRemoteCommands(line);
  return line.Run(argc, argv);
}
