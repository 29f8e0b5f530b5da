#pragma once

#include <string>

#include "base/result.h"
#include "base/schema.h"
#include "learn/devices/device_state.h"
#include "learn/devices/recent_set.h"
#include "learn/options.h"

namespace tidemill {

// Why `sample` cannot be used by a model of `schema`; empty if it can, as far as a schema tells.
std::string ProblemWithSample(const Schema& schema, const Sample& sample);

// Keeps repeated and late samples out of a model.
class SampleGate {
 public:
  // After this many known ids in a row on samples that are otherwise new, the device's ids are a counter that has
  // wrapped or restarted, and from then on an id alone makes no duplicate.
  static constexpr uint8_t kReusedRun = 32;

  // How many fingerprints are remembered, at least. A sample leaves one, or with an id two.
  static size_t Remembered(const LearnerOptions& options) { return 2 * options.remembered_samples; }
  // The memory that they come to take.
  static size_t MostBytes(const LearnerOptions& options) { return RecentSet::MostBytes(Remembered(options)); }

  explicit SampleGate(const LearnerOptions& options);

  struct Fingerprints {
    bool any = false;  // if not, nothing could tell a duplicate of the sample
    uint64_t by_id = 0, by_content = 0;
  };

  // `values` are a step's, after UsableOrMissing; a sequence has none. Any thread may call it.
  Fingerprints FingerprintsOf(const Sample& sample, std::span<const double> values, const DeviceState& device) const;
  void Prefetch(const Fingerprints& prints) const {
    if (prints.any) recent_.Prefetch(prints.by_content);
    if (prints.by_id != 0) recent_.Prefetch(prints.by_id);
  }
  // Accepted, duplicate or late. `step_time` is what its lateness goes by: its own time, or the start of its row.
  Outcome Judge(const Sample& sample, const Fingerprints& prints, Nanos step_time, DeviceState& device);

  void Merge(const SampleGate& other) { recent_.Merge(other.recent_); }
  void Transfer(Archive& archive) { archive(recent_); }

 private:
  bool IsLate(const Sample& sample, Nanos step_time, DeviceState& device) const;

  DeviceClock::Rules clock_;
  bool holds_;      // whether any input is held, so that an unavailable value says more than a missing one
  bool sequences_;  // which stand alone, so that none is late
  bool events_;     // which may well come twice within one tick of a clock, so that only an id tells a duplicate
  std::vector<uint64_t> input_seeds_, category_seeds_;
  RecentSet recent_;
};

}  // namespace tidemill
