#pragma once

#include <absl/status/status.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "app/replay/replay_output.h"
#include "base/incident.h"
#include "learn/roles.h"

namespace tidemill {

// Takes a replay's incident records from its learner, counts them, and writes them as JSON Lines.
class ReplayIncidents {
 public:
  // `path` is empty for no file, and "-" for standard output. Records that `learner` holds already are of a service's
  // journal and not of the files, so they are left out.
  ReplayIncidents(const std::string& path, std::string model, Watching& learner, Console& console);

  // These are as in ReplayOutput.
  absl::Status Open(const std::optional<Bookmark>& resumed);
  absl::Status Mark(Bookmark& bookmark) const { return file_ ? file_->Mark(bookmark.incidents) : absl::OkStatus(); }
  absl::Status Close() { return file_ ? file_->Close() : absl::OkStatus(); }
  bool failed() const { return file_ && file_->failed(); }

  // Each deals with the records that have come about since the last call of either.
  absl::Status Write();
  void Discard() { Take(); }
  const std::vector<Incident>& records() const { return records_; }  // that the last call dealt with

  // A line on those that opened. It is empty if none did and no file was asked for.
  std::string Summary() const;

 private:
  void Take();

  const std::string model_;
  Watching& learner_;
  std::optional<ReplayOutput> file_;
  std::vector<Incident> records_;
  std::string text_;
  std::array<uint64_t, kIncidentKindNames.size()> opened_{};
};

}  // namespace tidemill
