#pragma once

#include <memory>
#include <span>

#include "learn/devices/device_table.h"
#include "learn/state/compatibility.h"
#include "learn/stats.h"

namespace tidemill {

// An accepted sample, as a task sees it before the network has run.
struct Observation {
  const Sample& sample;
  const Result& result;  // with its id, time and inputs
  std::span<const InputReading> readings;
  Window* window;  // whose last step it is; null in a query, which must change nothing but its own device
  bool training;   // false while paused, and in a query
  std::span<const int32_t> tokens;  // of a whole sequence
  bool scored = false;              // a query whose label is to be scored, though not learnt
};

// What a model is for: it says what the network's outputs should have been, and turns them into results.
//
// A sample passes through Observe and later, once the network has run, through Answer, in the same order. Any number of
// other samples may be observed in between, so neither may read state that the other writes: results would then depend
// on how the batches were cut.
class Task {
 public:
  virtual ~Task() = default;

  // Of Window::truth.
  virtual size_t truth_size() const = 0;
  virtual std::unique_ptr<TaskState> NewDevice() const = 0;
  virtual void Observe(const Observation& observation, DeviceState& device) = 0;
  virtual void Answer(std::span<const float> outputs, DeviceState& device, Result& result) = 0;

  // `targets` is [window.length, outputs], and is NaN wherever nothing is written.
  virtual void WriteTargets(const Window& window, std::span<float> targets) const = 0;
  // May change a window on its way to training, so that it is not learnt by heart. `features` is [window, features].
  virtual void Vary(TrainingWindow& /*window*/, std::span<float> /*features*/) {}

  // Gives a window of one sequence its target, outside the schedule.
  virtual void SetTarget(Window& /*window*/, std::span<const double> /*label*/) {}

  // These two require that every observed sample has been answered. `device` is null if it is not known.
  virtual LabelAnswer ApplyLabel(const Label& label, DeviceState* device, bool training) = 0;
  virtual void Forget(DeviceState& device) = 0;

  virtual void ReadStats(LearnerStats& stats) const = 0;

  // What the task keeps for the whole fleet, which requires that every observed sample has been answered; for one
  // device, with the predictions of its latest result; and in one window.
  virtual void Transfer(Archive& archive, const Renamings& names, DeviceTable& devices) = 0;
  virtual void Transfer(Archive& archive, const Renamings& names, DeviceState& device) = 0;
  virtual void Transfer(Archive& archive, const Renamings& names, Window& window) const = 0;
  // What the part for the whole fleet has of one device, for when that moves to another learner.
  virtual void Move(Archive& /*archive*/, DeviceState& /*device*/) {}

  // The scales of regress's labels, one for each. Once set they stay so.
  virtual std::vector<Scale> LabelScales() const { return {}; }
  virtual void PinLabelScales(std::span<const Scale> /*scales*/) {}
};

}  // namespace tidemill
