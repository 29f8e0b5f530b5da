#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/forecast_parts.h"
#include "base/result.h"

namespace tidemill {

// The plain forecasts that a model is held against. Only a device with seasons has a yesterday and a last week: for
// any other, all three are the last value.
enum class Baseline { kLastValue, kYesterday, kLastWeek };
inline constexpr std::array kBaselineNames = {"last_value", "yesterday", "last_week"};
constexpr const char* Name(Baseline baseline) { return kBaselineNames[static_cast<size_t>(baseline)]; }

// How a forecast compares with the best of the plain baselines. Every step ahead counts alike.
struct Skill {
  // In the devices' units, so these are known only for a single target.
  double mae = kMissing;  // of the median
  double quantile_loss =
      kMissing;  // twice the mean pinball loss at 0.1, 0.5 and 0.9, which for a baseline equals its MAE
  double baseline_mae = kMissing;  // of the best

  // Over the best baseline's MAE, with each device's errors in units of its own usual change.
  double mae_ratio = kMissing, quantile_loss_ratio = kMissing;
  Baseline best = Baseline::kLastValue;
  double coverage = kMissing;  // of the intervals
};

struct StepSkill {
  int first, last;  // steps ahead, from 1: 1, 2, 3 to 4, 5 to 8 and so on
  Skill skill;
};

struct DeviceSkill {
  std::string device;
  double mae_ratio;  // of late
  Baseline best;
};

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

  // Only of a forecast.
  Skill skill;
  std::vector<Skill> skill_by_target;
  std::vector<StepSkill> skill_by_step;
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
  // As DeviceMemory in status.proto.
  uint64_t device_bytes = 0, room_for_devices = 0, refused_for_memory = 0;
  Nanos next_row_due = kNever;    // by the wall clock; no `resample` row is to be closed before
  Nanos overdue_period = kNever;  // how often CheckOverdue is worth calling
  uint64_t snapshot_bytes = 0;    // about how large one would now be
  uint64_t waiting_samples = 0;   // for their labels
  bool training = true;           // false while paused

  uint64_t correctable_samples = 0;  // that have labels, and are kept for corrections
  // Since the start: samples whose labels were changed, and those that max_waiting pushed out before their time.
  uint64_t corrected_samples = 0, waiting_overflow = 0;

  Scores recent;  // over the last few thousand samples
  Scores lifetime;
  ByPart<PartStats> parts;
  std::vector<DeviceSkill> worst_devices;  // up to 10, the worst first
  uint64_t seasonal_devices = 0;           // whose forecasts use their seasons
  uint64_t season_bytes = 0;               // of all devices' seasonal memory
  uint64_t seasons_refused = 0;            // times since the start that a device was held to coarser ones
  double mixer_trust = kMissing;  // from 0 for the pretrained mixer to 1 for the one that has learnt from this fleet
  uint64_t known_ahead_taken = 0, known_ahead_rejected = 0;  // rows

  // Time spent other than on staging. An inline back end's is all `compute`.
  Nanos copy_time = 0, launch_time = 0, compute_time = 0, scoring_time = 0;
  // Of all its time, that in work which its threads can share, and how many they may be.
  Nanos parallel_time = 0;
  int threads = 1;
};

}  // namespace tidemill
