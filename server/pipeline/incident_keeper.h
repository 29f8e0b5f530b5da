// What a running model and the store of its incidents need of each other.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <functional>
#include <string>

namespace tidemill {

// Stores the records that it is given as a Watcher.
class IncidentKeeper {
 public:
  virtual ~IncidentKeeper() = default;
  // Waits until all records so far would outlast a crash. A recovery gives none from before its checkpoint, so no
  // checkpoint is written unless this succeeds.
  virtual absl::Status Secure() = 0;
};

// One process's part in a model's incidents, at one moment.
struct IncidentDuty {
  bool delivers = false;  // of a cluster's workers, one does
  // Whether this process has the last word on the incidents that `worker` opened for `device`. It is null while the
  // learner may be behind the store, as in a recovery.
  std::function<bool(const std::string& device, int worker)> answers_for;
  uint64_t epoch = 0;  // changes when those answers do, and when the learner is replaced
};

}  // namespace tidemill
