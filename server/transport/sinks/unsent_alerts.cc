#include "transport/sinks/unsent_alerts.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>

#include <algorithm>

#include "base/archive.h"
#include "base/status.h"

namespace tidemill {

absl::StatusOr<std::unique_ptr<UnsentAlerts>> UnsentAlerts::Open(const std::string& model, const Path& folder) {
  TIDEMILL_ASSIGN_OR_RETURN(File file, File::Open(folder / "unsent-alerts", O_RDWR | O_CREAT));
  std::string bytes(3 * sizeof(uint64_t), '\0');
  uint64_t waiting = 0, lost = 0, check = 0;
  if (file.ReadAt(0, bytes).ok()) Archive::Reading(bytes)(waiting, lost, check);
  std::unique_ptr<UnsentAlerts> unsent(new UnsentAlerts(model, std::move(file)));
  if (check != ~(waiting + lost)) return unsent;
  unsent->lost_ = lost + waiting;
  if (waiting == 0) return unsent;
  Log(Severity::kError, absl::StrCat("model ", model, " has lost ", waiting, " alerts that waited for the broker when ",
                                     "the service last stopped; `incident_topic` loses nothing"));
  unsent->Write();
  return unsent;
}

void UnsentAlerts::NoteAdded(uint64_t position, uint64_t acknowledged) {
  const std::lock_guard lock(mutex_);
  if (position == 0) {
    ++lost_;
    log_(Severity::kError, [this] { return "model " + model_ + " has lost an alert, for lack of room in the outbox"; });
  } else if (position > std::max(acknowledged, acknowledged_)) {
    waiting_.push_back(position);
  } else {
    return;
  }
  Write();
}

void UnsentAlerts::NoteAcknowledged(uint64_t position) {
  const std::lock_guard lock(mutex_);
  acknowledged_ = position;
  if (waiting_.empty() || waiting_.front() > position) return;
  waiting_.erase(waiting_.begin(), std::ranges::upper_bound(waiting_, position));
  Write();
}

uint64_t UnsentAlerts::lost() const {
  const std::lock_guard lock(mutex_);
  return lost_;
}

void UnsentAlerts::Write() {
  uint64_t waiting = waiting_.size(), check = ~(waiting + lost_);
  std::string bytes;
  Archive::Writing(bytes)(waiting, lost_, check);
  file_.WriteAt(0, bytes).IgnoreError();
}

}  // namespace tidemill
