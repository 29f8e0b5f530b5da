#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/clock.h"

namespace tidemill {

// As the messages of these names in status.proto have them.
struct ReceiverStatus {
  std::string name;
  uint64_t delivered = 0, waiting = 0, lost = 0;
  Nanos waited = 0;  // by the oldest
  uint64_t failures = 0;
  std::string failure;
};

struct IncidentStatus {
  uint64_t open = 0, unacknowledged = 0, silenced = 0;
  uint64_t stored = 0, opened = 0, dropped = 0;
  uint64_t silences = 0;
  std::string failure;
  std::vector<ReceiverStatus> receivers;
};

}  // namespace tidemill
