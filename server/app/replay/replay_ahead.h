#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/sample.h"
#include "base/schema.h"
#include "formats/source_options.h"
#include "learn/roles.h"

namespace tidemill {

// Holds the files of --ahead, and gives a learner their rows as the samples' times reach them: none before it was
// issued, and no more at once than the learner keeps. The samples may come in any order.
class AheadSchedule {
 public:
  AheadSchedule(const Schema& schema, Streaming& learner) : schema_(schema), learner_(learner) {}

  // Call it once, with any number of files. One with no usable row is an error.
  absl::Status Read(const std::vector<std::string>& paths, const SourceOptions& source);
  // The learner may hold any of the rows, or none, as after an epoch or a replay that was stopped.
  void Restart();
  absl::Status BeforeSample(const Sample& sample);

  // Lines about the files, each given once.
  std::string TakeWarnings() { return std::exchange(warnings_, {}); }
  // Lines about the rows that the samples so far had no use for.
  std::string Mismatches() const;

 private:
  struct Row {
    Nanos time, issued;
    Nanos due;     // the time of the first sample that may see it
    size_t first;  // in `values_`, which has the files' order
  };
  // The rows of one device, or of the fleet.
  struct Series {
    std::vector<Row> rows;  // by `due`, and so that each comes after those it replaces
    Nanos earliest = kNever, latest = kNoTime;
    size_t given = 0;       // of the rows
    bool met = false;       // by a sample, since the last restart
    bool outgrows = false;  // it has so many times that the learner may lack room for those that are due
  };

  absl::Status ReadFile(const std::string& path, const SourceOptions& source);
  void Arrange(Series& series, size_t capacity);
  absl::Status Advance(const std::string& device, Series& series, Nanos now);
  absl::Status GiveAfresh(const std::string& device, Series& series, Nanos now);
  // False if the row must wait until the learner has room.
  absl::StatusOr<bool> Give(const std::string& device, const Series& series, const Row& row, Nanos now);
  void NoteGoingBack(Nanos now);

  const Schema& schema_;
  Streaming& learner_;
  Series fleet_;
  absl::flat_hash_map<std::string, Series> devices_;
  std::vector<double> values_;
  KnownValues scratch_;
  bool restarted_ = false;
  Nanos fleet_issued_ = kNoTime;  // the latest issue of the fleet's rows that were given in the first pass
  bool saw_later_issues_ = false;

  std::string warnings_;
  uint64_t conflicts_ = 0, refused_ = 0, offered_ = 0;
  uint64_t samples_ = 0, with_series_ = 0, covered_ = 0;
};

}  // namespace tidemill
