#pragma once

#include <absl/status/status.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/fleet.h"
#include "base/incident.h"
#include "base/result.h"
#include "learn/options.h"
#include "learn/shards/per_shard.h"

namespace tidemill {

class Renaming;
struct DeviceState;
struct LearnerStats;

// What is kept of one device in order to watch it.
struct WatchState {
  virtual ~WatchState() = default;
  // Reads what the tasks of versions 1 and 2 stored, for the `columns` that are now these `inputs`.
  virtual void ReadEnvelopes(Archive& archive, const Renaming& columns, std::span<const size_t> inputs) = 0;

  DeviceState* device = nullptr;  // null for that of a query, which gets anomaly scores and no incidents
  std::vector<Incident> open;
  bool lacks_input = false;  // whether one was overdue at its last step
};

// What a watch needs of its learner.
class WatchHost {
 public:
  virtual ~WatchHost() = default;

  // Has every step judged that was fed, so that a device's records come in order.
  virtual absl::Status Drain() = 0;
  // Before a change to a device other than the one in hand.
  virtual void WillChange(WatchState& state) = 0;
  virtual const std::string& NameOf(const WatchState& state) const = 0;
};

// Gives samples their anomaly scores, and opens and resolves incidents.
class IncidentWatch {
 public:
  // One step of a device, once it has been answered.
  struct Step {
    Result& result;
    // For each input: its value, which for a cyclic one may be unwound, and the error of its forecast or kMissing.
    std::span<const double> values, errors;
    bool empty = false;  // a `resample` row in which nothing came, and no value was held
    bool quiet = false;  // one in which nothing came, but a value was held
    Seat seat;
  };

  // `options` and `host` must outlive it.
  static std::unique_ptr<IncidentWatch> Create(const LearnerOptions& options, size_t shards, WatchHost& host);
  // What a device's state can grow to, with a few incidents open.
  static size_t MostDeviceBytes(const LearnerOptions& options);
  virtual ~IncidentWatch() = default;

  virtual std::unique_ptr<WatchState> NewDevice() const = 0;
  // For each readable sample, as it is fed.
  virtual absl::Status Hear(const Sample& sample, WatchState& state) = 0;
  // Shards call these two at once, for different devices. The first sets the result's anomaly score and alert.
  virtual void Score(const Step& step, WatchState& state) = 0;
  // The second follows, once the result is whole.
  virtual void HoldToLimits(const Result& result, WatchState& state, Seat seat) = 0;
  // Takes up the records and counts of the first so many shards.
  virtual void Merge(size_t shards) = 0;
  // As in prefetch.h.
  virtual void PrefetchToHear(const WatchState& state, int stage) const = 0;
  virtual void PrefetchToScore(const WatchState& state, int stage) const = 0;
  // How many samples the input, or the whole device, has missed if it is overdue, and otherwise 0.
  virtual double Overdue(const WatchState& state, size_t input) const = 0;
  virtual double Overdue(const WatchState& state) const = 0;
  // The hourly means of these inputs in the device's last week, as far as they are watched for anomalies.
  virtual DeviceHistory PastHours(const WatchState& state, std::span<const size_t> inputs) const = 0;

  // These are as in Watching. `state` is null if the device is not known.
  virtual absl::Status CheckOverdue(Nanos elapsed, Nanos now) = 0;
  virtual void MarkFalse(const Incident& incident, WatchState* state) = 0;
  virtual std::span<const Incident> fleet_incidents() const = 0;
  // Those that have not been taken yet.
  virtual std::vector<Incident>& records() = 0;

  // Of a device that is gone for good, and has not just moved. Forget follows.
  virtual void ResolveAll(WatchState& state, const char* why) = 0;
  virtual void Forget(WatchState& state) = 0;

  // Adds its alerts, and sets `overdue_period`.
  virtual void ReadStats(LearnerStats& stats) const = 0;
  // About how much it stores beyond what as many new devices would take.
  virtual uint64_t grown_bytes() const = 0;

  virtual void Transfer(Archive& archive) = 0;
  virtual void Transfer(Archive& archive, const Renaming& inputs, WatchState& state) = 0;
  // After reading one that another learner wrote.
  virtual void Adopt(WatchState& state) = 0;
};

}  // namespace tidemill
