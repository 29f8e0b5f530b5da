#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "app/config/config.h"
#include "app/replay/replay_command.h"
#include "base/result.h"

namespace tidemill {

// What a report is to draw, and how to read a result for it.
struct ReportPlan {
  static constexpr size_t kUsualDevices = 4, kMostDevices = 8, kMostSeries = 8, kMostTimes = 16;

  // InvalidArgument for a --report-at or a --report-device that cannot be followed.
  static absl::StatusOr<ReportPlan> From(const ReplayArgs& args, const ModelConfig& model);

  // Whether `result` moved its device on by a step. With `resample`, a forecast's steps are rows and not readings.
  bool IsStep(const Result& result) const {
    return result.outcome == Outcome::kAccepted && (!by_rows || result.row_time != kNoTime);
  }
  Nanos TimeOf(const Result& result) const { return by_rows ? result.row_time : result.time; }
  // Of a forecast's target, at that step.
  double ActualOf(const Result& result, size_t target) const {
    const std::vector<double>& inputs = by_rows ? result.row_inputs : result.inputs;
    return columns[target] < inputs.size() ? inputs[columns[target]] : kMissing;
  }
  // A cyclic target's `value`, moved by whole turns to lie nearest to `other`. Any other target's stays as it is.
  double Beside(double other, double value, size_t target) const {
    const double turn = turns[target];
    return turn > 0 && std::isfinite(other) ? other + std::remainder(value - other, turn) : value;
  }

  Schema schema;
  size_t series = 0;                           // how many of the schema's output columns are drawn
  std::vector<size_t> columns;                 // of the targets among the inputs
  std::array<double, kMostSeries> turns = {};  // by target; 0 unless it is cyclic
  bool by_rows = false, timed = false;
  double coverage = 0;
  absl::TimeZone zone;               // the files', in which times are chosen and shown
  absl::TimeZone season_zone;        // the source's, whose clock says what the same time yesterday is
  std::vector<Nanos> times;          // of the forecasts to draw, rising; none to spread a few over the run
  std::vector<std::string> devices;  // to draw; none for the first few
};

}  // namespace tidemill
