// The uses of a learner, each as an interface of its own. A caller asks for the narrowest that will do.
// One thread at a time may use a learner, through whichever of them.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/incident.h"
#include "base/result.h"
#include "base/reusable.h"
#include "base/sample.h"
#include "learn/memory/device_limits.h"
#include "learn/state/compatibility.h"
#include "learn/state/named_weights.h"

namespace tidemill {

struct DeviceState;

// How far a prediction from a history has got. Only the learner changes it.
struct HistoryProgress {
  uint64_t learner = 0;  // that has read it; any other starts again
  size_t samples = 0;
  std::shared_ptr<DeviceState> device;
};

// Answers an ordered stream of samples and learns from it. Bad samples and labels are answered, and are never an error.
class Streaming {
 public:
  // Devices that one call of Expire forgets, at most, so that it holds nothing up.
  static constexpr size_t kMostExpired = 64;
  // Rows that one call of CloseRows closes, likewise.
  static constexpr size_t kMostClosed = 256;

  virtual ~Streaming() = default;

  // Sets the id, time and outcome of `result` at once. The rest is written later: `result` must stay where it is
  // until answered() has passed it.
  virtual absl::Status Feed(const Sample& sample, Result& result) = 0;
  // The same for each of `samples` in turn, which is quicker, since it can look ahead.
  virtual absl::Status FeedAll(std::span<const Sample> samples, std::span<Result> results) = 0;
  // Starts the work on all that was fed. A GPU goes on with it meanwhile.
  virtual absl::Status Flush() = 0;
  // Answers all that was fed.
  virtual absl::Status Drain() = 0;
  // How many samples, counted from the first one fed, have their whole result.
  virtual uint64_t answered() const = 0;

  // These drain first.
  virtual absl::StatusOr<LabelAnswer> ApplyLabel(const Label& label) = 0;
  // Notes that a device has stopped, so that its samples' waits for labels end as if their time were up. That does
  // nothing to an unknown device, or if waits have no limit.
  virtual absl::Status EndWaits(const std::string& device) = 0;
  // Replaces any that were given for the same device, column and time. Returns why they were rejected, or else nothing.
  virtual absl::StatusOr<std::string> SetKnownAhead(const KnownValues& known) = 0;
  // Forgets a device's state, scale and history. NotFound for an unknown device.
  virtual absl::Status ResetDevice(const std::string& device) = 0;
  virtual absl::Status SetTraining(bool on) = 0;
  // Notes that the service has run for `elapsed` more, and forgets devices that have been idle for `device_expiry`.
  // Returns how many. If that is kMostExpired, a call with 0 goes on with the rest.
  virtual absl::StatusOr<size_t> Expire(Nanos elapsed) = 0;
  // Closes the `resample` rows that are due by `now`, and sets `results` to one for each. If there are kMostClosed, a
  // call with the same time goes on with the rest.
  virtual absl::Status CloseRows(Nanos now, Reusable<Result>& results) = 0;
  // With no history, the device's latest accepted result (NotFound for an unknown device). Otherwise the result that
  // the last of `history` gets from a new device (InvalidArgument if one is unreadable). Neither changes anything.
  // `top_k` is for next_token, where 0 takes the model's own, or failing that a few.
  // `what_if` stands in for the values known ahead, in the columns and over the times that it covers; its devices are
  // not read.
  virtual absl::StatusOr<Result> Predict(const std::string& device, std::span<const Sample> history, int top_k,
                                         std::span<const KnownValues> what_if) = 0;
  absl::StatusOr<Result> Predict(const std::string& device, std::span<const Sample> history, int top_k = 0) {
    return Predict(device, history, top_k, {});
  }
  // The same for a history that is not empty, `count` samples at a time, with the result after the last. The learner
  // may go on with other work between the calls, which must not stop before a result or an error.
  virtual absl::StatusOr<std::optional<Result>> PredictInSteps(const std::string& device,
                                                               std::span<const Sample> history, int top_k,
                                                               std::span<const KnownValues> what_if, size_t count,
                                                               HistoryProgress& progress) = 0;

  // From now on, feeding takes only the steps that learn each sample once. Those due for rehearsal are owed, up to a
  // bound, and past it shed.
  virtual void PutOffRehearsal() = 0;
  virtual bool owes_rehearsal() const = 0;
  // Takes one owed step.
  virtual absl::Status Rehearse() = 0;
};

// Watches the stream for trouble. Resetting or expiring a device resolves its incidents; moving it does not.
class Watching {
 public:
  virtual ~Watching() = default;

  // Appends the records that have come about since the last call, in order. They include all those of answered samples.
  virtual void TakeIncidents(std::vector<Incident>& records) = 0;

  // These drain first.
  virtual absl::StatusOr<std::vector<Incident>> OpenIncidents() = 0;
  // Notes that the service has listened for `elapsed` more, until `now`, and looks for devices that have fallen silent.
  // Samples that have no arrival are a file's, and need no such calls: their own times are the clock.
  virtual absl::Status CheckOverdue(Nanos elapsed, Nanos now) = 0;
  // Resolves `incident`, given as it opened, and makes its like less likely for its device. Marking it again, or one of
  // a device that is gone, does nothing.
  virtual absl::Status MarkFalse(const Incident& incident) = 0;
};

// For ModelKind::sequence_network(). Each sample stands alone: it has no device, and is never a duplicate. One that is
// unreadable makes the whole call InvalidArgument.
class Batches {
 public:
  virtual ~Batches() = default;

  // The error that PredictBatch would refuse them with, if any.
  virtual absl::Status CheckBatch(std::span<const Sample> samples, int top_k) const = 0;
  // Changes nothing.
  virtual absl::Status PredictBatch(std::span<const Sample> samples, int top_k, Reusable<Result>& results) = 0;
  // Gives the same results, with each sample's loss, and then takes one update on exactly these samples, unless
  // training is paused. Returns their mean loss. They count as accepted, or all as rejected, and not in answered().
  virtual absl::StatusOr<double> TrainBatch(std::span<const Sample> samples, Reusable<Result>& results) = 0;
};

// The network's weights, for workers that average theirs and for other tools.
class Weights {
 public:
  virtual ~Weights() = default;

  // The dense weights that answers use, which leaves out tables of tokens, the ridge and scales.
  virtual absl::Status ReadWeights(std::vector<float>& weights) = 0;
  // To those, and to the ones being trained. InvalidArgument unless `change` has their size and is finite.
  virtual absl::Status AddToWeights(std::span<const float> change) = 0;
  // Likewise, in place of both.
  virtual absl::Status SetWeights(std::span<const float> weights) = 0;

  virtual absl::StatusOr<NamedWeights> Export() = 0;
  // Into a new learner. InvalidArgument names a tensor that is missing, unknown, of the wrong shape or not finite,
  // after which the learner is of no use. A table may have fewer rows than the vocabulary.
  virtual absl::Status Import(const NamedWeights& weights) = 0;
};

// Bounds how many devices a learner takes. It starts with LimitsOf its options, whatever a snapshot says.
class Limited {
 public:
  virtual ~Limited() = default;

  // Drains first. Devices that it has already stay.
  virtual absl::Status SetLimits(const DeviceLimits& limits) = 0;
  // Those that held when the snapshot that it was restored from was taken. With none, only its `max_devices`.
  virtual DeviceLimits stored_limits() const = 0;
};

struct SurveyProgress;

// Answers questions about all of its devices, a little at a time. It changes nothing.
class Surveying {
 public:
  virtual ~Surveying() = default;

  // Goes on until about the SteadyTime `until`, and returns whether the findings are whole. The learner may do other
  // work between the calls. A device that is there throughout counts once. Another learner starts again.
  virtual absl::StatusOr<bool> ContinueSurvey(Nanos until, SurveyProgress& progress) = 0;
};

// Chooses devices by name.
using DeviceFilter = std::function<bool(const std::string&)>;
struct Donation;

// For models that share a fleet. Their options may differ only as a checkpoint allows, and not in their columns
// or horizon.
class MovingDevices {
 public:
  virtual ~MovingDevices() = default;

  // Returns how many. What they sent and is not yet learnt will be.
  virtual absl::StatusOr<size_t> ForgetDevices(const DeviceFilter& chosen) = 0;
  // Copies the chosen devices of `donor`, in place of any of their names, and returns how many. They go on here as they
  // would have there, with their waiting samples and what tells their duplicates. It takes about as long as a
  // checkpoint of them, and may exceed the limits on devices.
  virtual absl::StatusOr<size_t> AdoptDevices(MovingDevices& donor, const DeviceFilter& chosen) = 0;
  // Zeroes the counts of samples, labels and alerts, for one that starts from another's checkpoint.
  virtual void ClearCounts() = 0;
  // The donor's side of AdoptDevices. The learner must not change while `donation` is in use.
  virtual absl::Status Donate(const DeviceFilter& chosen, Donation& donation) = 0;
};

// Gives the next piece of a snapshot, or false after the last.
using NextPiece = std::function<absl::StatusOr<bool>(std::string& piece)>;

// Turns a learner into bytes, a piece at a time while it goes on working, and back.
class Snapshots {
 public:
  virtual ~Snapshots() = default;

  // Begins a snapshot of the learner as it now is, which nothing that it is given meanwhile gets into. Drains first.
  virtual absl::Status BeginSnapshot() = 0;
  // Sets `piece` to what had to be written since the last call, and about `bytes` more. False once that was the last
  // piece; until then no other snapshot may begin.
  virtual absl::StatusOr<bool> ContinueSnapshot(size_t bytes, std::string& piece) = 0;
  // Fills a new learner from the snapshot of one that `stored` describes. InvalidArgument if the two do not match, and
  // DataLoss for pieces that make no sense. After an error it is of no use.
  virtual absl::Status Restore(const Compatibility& stored, const NextPiece& next) = 0;
};

}  // namespace tidemill
