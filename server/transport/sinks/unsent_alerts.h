#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "base/log.h"
#include "store/file.h"

namespace tidemill {

// Counts a model's alerts that never reach `alert_topic`. An outbox lives in memory, so a file says how many are in it,
// and the next process counts those as lost. The file is never synced. Thread-safe.
class UnsentAlerts {
 public:
  static absl::StatusOr<std::unique_ptr<UnsentAlerts>> Open(const std::string& model, const Path& folder);

  // With what Outbox::Add returned, and Outbox::acknowledged after that.
  void NoteAdded(uint64_t position, uint64_t acknowledged);
  void NoteAcknowledged(uint64_t position);
  // Over the model's life.
  uint64_t lost() const;

 private:
  UnsentAlerts(std::string model, File file) : model_(std::move(model)), file_(std::move(file)) {}
  void Write();

  const std::string model_;
  const File file_;
  LimitedLog log_;
  mutable std::mutex mutex_;
  std::deque<uint64_t> waiting_;  // positions
  uint64_t acknowledged_ = 0, lost_ = 0;
};

}  // namespace tidemill
