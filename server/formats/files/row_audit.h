#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/sample.h"
#include "base/schema.h"
#include "formats/source_options.h"

namespace tidemill {

// Follows the samples of some files, to tell if they would teach a model nothing, or the wrong thing, though each of
// them can be read. It keeps the times of up to 2^20 devices and series, in about 50 MB.
class RowAudit {
 public:
  RowAudit(const Schema& schema, const SourceOptions& source);

  void Observe(const Sample& sample);

  uint64_t rows() const { return rows_; }
  bool has_value() const { return has_value_; }
  // Whether it is a forecast's, and none of its targets has had a value.
  bool lacks_targets() const;

  // Each of these gives an error that names --sort.
  // If a long file is grouped by series. Unless it has `ended`, that takes more evidence.
  absl::Status CheckSeries(bool ended) const;
  // If nearly every row is older than its device's last.
  absl::Status CheckDirection() const;
  // If most rows were `late`, and the files' own order is why: rows that a model has had before are late too.
  absl::Status CheckLate(uint64_t late) const;

  // An error if there were rows that could be read, and none had a value, or if the targets have had none and
  // there are cells that hold no number. `numbers` is as from CheckNumbers.
  absl::Status CheckValues(const absl::Status& numbers) const;
  // All but CheckDirection, at the end of the files.
  absl::Status Verdict(uint64_t late, const absl::Status& numbers) const;
  // Lines on what is not bad enough for an error.
  std::string Warnings() const;

 private:
  struct Times {
    Nanos newest = kNoTime, last = kNoTime;
  };
  struct Series {
    uint64_t rows = 0;
    uint64_t displaced = 0;  // in order among its own rows, but behind its device's newest
    bool has_value = false;
  };

  void ObserveTime(const Sample& sample);
  void ObserveSeries(const Sample& sample, uint64_t device, bool behind);

  const std::vector<std::string> inputs_;
  const std::vector<size_t> targets_;  // among the inputs
  const bool ordered_, long_, needs_number_;
  std::vector<Series> series_;                  // by input
  absl::flat_hash_map<uint64_t, Times> times_;  // by the hash of a device, or of a device and an input
  size_t without_value_ = inputs_.size();
  uint64_t rows_ = 0, readable_ = 0, behind_ = 0, rises_ = 0, falls_ = 0;
  bool has_value_ = false, displaced_ = false;
};

// Reads ahead in those of `paths` that are plain files, so that RowAudit's errors come before anything is learnt: up to
// the first value, of a target if there are any, and at least 1,000 rows, or to the end of a long file. With `sorted`,
// their order is not judged. What cannot be read is left for the real reading to report.
absl::Status AuditAhead(const std::vector<std::string>& paths, const Schema& schema, const SourceOptions& source,
                        bool sorted);

}  // namespace tidemill
