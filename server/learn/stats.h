#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/forecast_parts.h"
#include "base/result.h"

namespace tidemill {

// How good the predictions were that the model gave out before it knew the answers. What does not apply, or is not yet
// known, is kMissing. The baseline is the last value (forecast), the mean label (regress) or the commonest class.
struct Scores {
  struct Column {
    double rmse = kMissing;  // in the devices' units
    double baseline_rmse = kMissing;
  };
  struct Class {
    double precision = kMissing;
    double recall = kMissing;
  };

  double loss = kMissing;
  double error_ratio = kMissing;  // squared error, or share of wrong classes, over the baseline's
  double coverage = kMissing;     // share of values that fell within their interval
  double accuracy = kMissing;
  double baseline_accuracy = kMissing;
  std::vector<Column> columns;  // by target or label
  std::vector<Class> classes;
};

// One of the forecasters that are blended.
struct PartStats {
  double error_ratio = kMissing;
  double weight = kMissing;
};

// Counts are over the model's whole life.
struct LearnerStats {
  std::string backend;
  std::array<uint64_t, kOutcomeNames.size()> samples = {};      // by Outcome
  std::array<uint64_t, kLabelOutcomeNames.size()> labels = {};  // by LabelOutcome
  uint64_t missing_values = 0;
  uint64_t samples_trained = 0;  // learnt at least once
  uint64_t steps = 0;            // updates of the weights
  uint64_t steps_shed = 0;       // rehearsal steps given up under load
  uint64_t steps_skipped = 0;    // not applied, since their loss or gradient was not finite
  uint64_t divergences = 0;      // returns to the last good weights
  uint64_t alerts = 0;
  uint64_t drifts = 0;      // times that `drift` rose past its threshold
  double drift = kMissing;  // recent loss over its long-run level: about 1 on a steady stream
  uint64_t devices = 0;
  uint64_t devices_expired = 0;
  Nanos next_row_due = kNever;   // by the wall clock; no `resample` row is to be closed before
  uint64_t snapshot_bytes = 0;   // about how large one would now be
  uint64_t waiting_samples = 0;  // for their labels
  bool training = true;          // false while paused

  Scores recent;  // over the last few thousand samples
  Scores lifetime;
  ByPart<PartStats> parts;

  // Time spent other than on staging. An inline back end's is all `compute`.
  Nanos copy_time = 0, launch_time = 0, compute_time = 0, scoring_time = 0;
};

}  // namespace tidemill
