#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <span>

#include "base/fleet.h"
#include "learn/devices/device_table.h"
#include "learn/shards/batch.h"
#include "learn/shards/per_shard.h"
#include "learn/state/compatibility.h"
#include "learn/stats.h"

namespace tidemill {

class TokenPrior;

// An accepted sample, as a task sees it before the network has run.
struct Observation {
  const Sample& sample;
  const Result& result;  // with its id, time and inputs
  Window* window;        // whose last step it is; null in a query, which must change nothing but its own device
  bool training;         // false while paused, and in a query
  std::span<const int32_t> tokens;  // of a whole sequence
  bool scored = false;              // a query whose label is to be scored, though not learnt
  // Of a step: the task adds the places in windows for WriteTruth, which comes once the step has been encoded.
  std::vector<float*>* truths = nullptr;
};

// An accepted sample, once the network has run.
struct Answering {
  std::span<const float> outputs;
  DeviceState& device;
  Result& result;
  const StepFacts& facts;  // these two only of a step
  Readings readings;
  Seat seat;
  size_t slot;  // in its chunk
};

// The part of answering that changes only one device, for the devices of one shard. Shards run at once, so they only
// read what the fleet shares, and hand in what it is to learn for Task::Merge.
//
// A shard's samples come in chunks that have no device twice. Each of a chunk is prepared, and then each is answered.
class TaskShard {
 public:
  virtual ~TaskShard() = default;

  // As in prefetch.h.
  virtual void Prefetch(const DeviceState& /*device*/, int /*stage*/) const {}
  virtual size_t chunk_size() const { return 1; }
  virtual void Prepare(const Answering& /*answering*/) {}
  // The last two have a place for each input: it may unwind that input's value, and set the error of its forecast.
  virtual void Answer(const Answering& /*answering*/, std::span<double> /*values*/, std::span<double> /*errors*/) {}
  // Follows Answer at once, and makes `result`, which ends as it was, the device's latest. Its prediction may be kept
  // elsewhere, so that is read with Task::Recall.
  virtual void Remember(Result& result, DeviceState& device) { device.latest = result; }
};

// What a model is for: it says what the network's outputs should have been, and turns them into results.
//
// A sample is observed and later, once the network has run, answered, in the same order. Any number of other samples
// may be observed in between, so neither may read state that the other writes: results would then depend on how the
// batches were cut. Shards call its const members, all at once.
class Task {
 public:
  virtual ~Task() = default;

  // Of Window::truth.
  virtual size_t truth_size() const = 0;
  virtual std::unique_ptr<TaskState> NewDevice() const = 0;
  // Of what Observe needs, as in prefetch.h.
  virtual void Prefetch(const DeviceState& /*device*/, int /*stage*/) const {}
  virtual void Observe(const Observation& observation, DeviceState& device) = 0;
  virtual void WriteTruth(const Readings& /*readings*/, float* /*truth*/) const {}

  // If one answer bears on the next, Answer gives each on one thread, before the shards run.
  virtual bool answers_in_order() const { return true; }
  virtual void Answer(std::span<const float> /*outputs*/, DeviceState& /*device*/, Result& /*result*/) {}
  // Each shard calls it for itself, once.
  virtual std::unique_ptr<TaskShard> NewShard(size_t /*shard*/) { return std::make_unique<TaskShard>(); }
  // Learns what the first so many shards have handed in. They may see that only after the end of a round.
  virtual void Merge(size_t /*shards*/, bool /*ends_round*/) {}

  // Makes `result`'s prediction stale, if it has one that rests on an input that is overdue. `missed` gives for an
  // input how many samples it has missed, or 0.
  virtual void AllowForMissed(const DeviceState& /*device*/, absl::FunctionRef<double(size_t input)> /*missed*/,
                              Result& /*result*/) const {}
  // Sets the prediction of the device's latest result.
  virtual void Recall(const DeviceState& device, Result& result) const {
    result.values = device.latest.values;
    result.lower = device.latest.lower;
    result.upper = device.latest.upper;
    result.quantiles = device.latest.quantiles;
    result.forecast_times = device.latest.forecast_times;
    result.predicted_class = device.latest.predicted_class;
  }

  // `targets` is [window.length, outputs], and is NaN wherever nothing is written.
  virtual void WriteTargets(const Window& window, std::span<float> targets) const = 0;
  // May change a window on its way to training, so that it is not learnt by heart. `features` is [window, features].
  virtual void Vary(TrainingWindow& /*window*/, std::span<float> /*features*/) {}

  // Gives a window of one sequence its target, outside the schedule.
  virtual void SetTarget(Window& /*window*/, std::span<const double> /*label*/) {}

  // These three require that every observed sample has been answered. `device` is null if it is not known.
  virtual LabelAnswer ApplyLabel(const Label& label, DeviceState* device, bool training) = 0;
  virtual void EndWaits(DeviceState& /*device*/, bool /*training*/) {}  // as in Streaming
  virtual void Forget(DeviceState& device) = 0;

  // Of a task that takes values known ahead; these too require that every observed sample has been answered.
  // `device` is null for the fleet. Returns why they were rejected, or else nothing.
  virtual std::string SetKnownAhead(const KnownValues& /*known*/, DeviceState* /*device*/) { return {}; }
  // Until the next call, queries have `what_if`, and after that the values of `device`, which may be null.
  virtual void Suppose(const DeviceState* /*device*/, std::span<const KnownValues> /*what_if*/) {}
  // `result` is the device's latest. As a query, makes its prediction again if it has none or that may be out of date.
  virtual void Revise(const DeviceState& /*device*/, Result& /*result*/) {}

  // These are DeviceSummary's `error` and `mae_ratio`, and what it remembers of the device's targets.
  virtual double ErrorAgainstUsual(const DeviceState& device) const = 0;
  virtual double ErrorAgainstBaseline(const DeviceState& /*device*/) const { return kMissing; }
  virtual DeviceHistory Past(const DeviceState& /*device*/) const { return {}; }

  // As MemoryShare's. It requires that every observed sample has been answered.
  virtual void SetSpareBytes(uint64_t /*bytes*/) {}

  virtual void ReadStats(LearnerStats& stats) const = 0;
  // About how much it stores beyond what as many new devices would take.
  virtual uint64_t grown_bytes() const { return 0; }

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
  // How often each token has come, for a task that predicts them.
  virtual const TokenPrior* token_prior() const { return nullptr; }
  // Starts that from `counts`, one for each row in use. `seen` are the rows that have been trained.
  virtual void AssignTokenPrior(std::span<const int32_t> /*seen*/, std::span<const double> /*counts*/) {}
};

}  // namespace tidemill
