#pragma once

#include <absl/status/status.h>

#include <functional>
#include <utility>

#include "base/reusable.h"
#include "learn/devices/device_table.h"
#include "learn/devices/resampler.h"
#include "learn/training/step_runner.h"

namespace tidemill {

// With `resample`: has each device's rows stepped as readings or the clock close them, and keeps their deadlines.
class RowRunner {
 public:
  // Steps a row. `closer` is the result that is to tell of it, if any is.
  using StepRow = std::function<absl::Status(const Sample& row, DeviceState& device, Result* closer)>;

  // All must outlive it. `go_on` is called after each result that it gives `runner` itself.
  RowRunner(Resampler& resampler, DeviceTable& devices, StepRunner& runner, StepRow step,
            std::function<absl::Status()> go_on)
      : resampler_(resampler), devices_(devices), runner_(runner), step_(std::move(step)), go_on_(std::move(go_on)) {}

  // `result` tells of the row with readings that this closes, or failing that of the last quiet one.
  absl::Status Join(const Sample& sample, DeviceState& device, Result& result);
  // For a reading whose row has closed, and whose values may still hold from the next.
  void HoldLate(const Sample& sample, DeviceState& device, const Result& result);
  // As Streaming::CloseRows, for up to `most` rows. The results are whole once the runner has drained.
  absl::Status CloseDue(Nanos now, size_t most, Reusable<Result>& results);

 private:
  absl::Status CloseRow(DeviceState& device, Result& result);

  Resampler& resampler_;
  DeviceTable& devices_;
  StepRunner& runner_;
  const StepRow step_;
  const std::function<absl::Status()> go_on_;
};

}  // namespace tidemill
