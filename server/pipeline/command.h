#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "base/incident.h"
#include "base/result.h"
#include "base/reusable.h"
#include "base/sample.h"
#include "learn/memory/device_limits.h"

namespace tidemill {

// One entry of a model's ordered stream, usually the samples of one message. Its sender owns it, leaves it alone from
// Model::Submit until OnDone, and may then use it again.
class Command {
 public:
  // The journal stores these numbers.
  enum class Kind : uint8_t {
    kSamples,
    kLabels,
    kResetDevice,
    kPauseTraining,
    kResumeTraining,
    kExpire,
    kCloseRows,
    kTrainBatch,
    kKnownAhead,
    kCheckOverdue,
    kMarkFalse,
    kSetLimits
  };

  virtual ~Command() = default;

  // Called only if Submit answered kWaiting, when the command has entered the queue, and before OnDone. It may come
  // before Submit has returned. It must not block.
  virtual void OnQueued() {}
  // Called once for every command that Submit took, in the order of the stream, on the model's delivery thread, so
  // encoding the results here costs the worker nothing. It may come before Submit has returned. It must not block.
  virtual void OnDone() = 0;

  // Whether the model's own clock sent it.
  bool is_tick() const { return kind == Kind::kExpire || kind == Kind::kCloseRows || kind == Kind::kCheckOverdue; }

  // The room that it takes in the queue.
  size_t weight() const { return std::max<size_t>(1, kind == Kind::kSamples ? samples.size() : answer_count()); }

  // How far it goes towards closing a batch.
  size_t urgency() const { return kind == Kind::kSamples ? weight() : size_t{1} << 20; }
  size_t sample_count() const { return kind == Kind::kSamples || kind == Kind::kTrainBatch ? samples.size() : 0; }
  size_t answer_count() const {
    return kind == Kind::kLabels ? labels.size() : kind == Kind::kKnownAhead ? known.size() : 0;
  }

  // Set by the sender.
  Kind kind = Kind::kSamples;
  Reusable<Sample> samples;
  Reusable<Label> labels;
  Reusable<KnownValues> known;
  DeviceLimits limits;
  std::string device;     // to reset, or of the incident that is `marked`
  Incident marked;        // as false
  Nanos time = 0;         // as Learner::Expire, CloseRows or CheckOverdue takes it
  Nanos elapsed = 0;      // as Learner::CheckOverdue takes it
  Nanos decode_time = 0;  // spent on reading the message
  // Its sender cannot be made to wait, and is answered through a Watcher, after a restart too.
  bool from_broker = false;
  // Only if from_broker: its sender will call Model::AwaitStored, so that several messages can share one write.
  bool stored_later = false;
  Nanos waited = 0;  // for others already, which counts towards `max_delay`

  // Set by the model.
  uint64_t position = 0;  // in the stream
  Nanos submitted = 0;    // SteadyTime
  bool in_queue = false;  // whether it took room there, as all do that reach the worker
  bool from_log = false;  // the log owns it, and read it back from the journal
  bool repeated = false;  // it was answered before the service last stopped
  size_t expired = 0;
  double loss = kMissing;  // of kTrainBatch
  absl::Status status;     // unless it is ok, there are no results or answers
  Reusable<Result> results;
  std::vector<LabelAnswer> answers;  // of labels, or of known values, which are either matched or rejected
  // Records that it brought about. Some may be those of later commands in its batch.
  std::vector<Incident> incidents;
};

// What became of a command that was taken.
enum class Admission {
  kQueued,
  kWaiting,  // the queue is full: the sender must submit nothing more until OnQueued
  kSpooled,  // only from_broker: the queue is full and the journal has a copy, so it stays with the sender
};

}  // namespace tidemill
