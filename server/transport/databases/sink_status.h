#pragma once

#include <cstdint>
#include <string>

#include "base/clock.h"

namespace tidemill {

// As the message of this name in status.proto has it. The counts are of rows.
struct SinkStatus {
  std::string name;
  uint64_t written = 0, waiting = 0, lost = 0, refused = 0;
  uint64_t backlog_bytes = 0, max_backlog_bytes = 0;
  Nanos waited = 0;  // by the oldest
  uint64_t failures = 0;
  std::string failure;
};

}  // namespace tidemill
