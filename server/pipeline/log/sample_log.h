#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "pipeline/command.h"
#include "pipeline/doorbell.h"
#include "pipeline/model_status.h"

namespace tidemill {

// A model's one ordered stream of commands, between its senders and its worker.
class SampleLog {
 public:
  virtual ~SampleLog() = default;

  // For any thread, as Model::Submit.
  virtual absl::StatusOr<Admission> Append(Command& command) = 0;
  // For the worker: the next command, with its position, or null.
  virtual Command* Take() = 0;
  // For the thread that calls OnDone: a command of this weight is done.
  virtual void Release(size_t weight) = 0;
  // Samples queued and not yet done.
  virtual size_t depth() const = 0;
  // Whether a command from a broker, or from another sender, would find no room.
  virtual bool full(bool from_broker) const = 0;

  // The rest is for a log that outlasts the process.

  // Before the first Append: what to do with a command that Append took and that then could not be stored. Its status
  // says why, and `waits` whether it was answered kWaiting.
  using Refusal = std::function<void(Command&, bool waits)>;
  virtual void RefuseWith(Refusal /*refuse*/) {}  // NOLINT(performance-unnecessary-value-param): overrides keep it.
  // For any thread, as that of Model.
  virtual void AwaitStored() {}
  // Starts on what was left from before.
  virtual void Recover() {}
  virtual bool recovering() const { return false; }
  // For the thread that calls OnDone: the results of this command have been handed over.
  virtual void NoteAnswered(uint64_t /*position*/) {}
  // False if it wants no more messages from a broker for now. It still takes those that are on their way.
  virtual bool open_to_broker() const { return true; }
  virtual void ReadStatus(ModelStatus& /*status*/) const {}
  // After the last Append: returns once the worker will be given nothing more that no sender waits for, with the
  // waiting commands that it will never be given.
  virtual std::vector<Command*> Close() { return {}; }
};

// Senders that may wait for room at once, and their samples. After a crash they send these again, so with the queue
// they must be fewer than the model remembers: see SamplesToRemember.
inline constexpr size_t kMostWaitingCommands = 4096;
inline constexpr size_t kMostWaitingSamples = size_t{1} << 18;

inline absl::Status CheckRoomToWait(size_t commands, size_t samples) {
  if (commands < kMostWaitingCommands && samples < kMostWaitingSamples) return absl::OkStatus();
  return absl::ResourceExhaustedError("the model's queue is full and too many senders are waiting; try again later");
}

// A log that lives in memory alone, with room for `capacity` samples. It rings `worker` for each command that it
// queues. Positions follow on from `position`.
std::unique_ptr<SampleLog> MakeMemoryLog(size_t capacity, Doorbell& worker, uint64_t position = 0);

}  // namespace tidemill
