#include <atomic>
#include <mutex>

#include "base/ring.h"
#include "base/status.h"
#include "pipeline/log/command_queue.h"
#include "pipeline/log/sample_log.h"

namespace tidemill {
namespace {

// The lock guards only the senders that wait for room; while there are none, nothing takes it.
class MemoryLog final : public SampleLog {
 public:
  MemoryLog(size_t capacity, Doorbell& worker, uint64_t position)
      : queue_(capacity), worker_(worker), position_(position) {}

  absl::StatusOr<Admission> Append(Command& command) override {
    const size_t weight = command.weight();
    if (waiting_samples_ == 0 && Push(command)) return Admission::kQueued;

    const std::lock_guard lock(mutex_);
    // A broker sends one message at a time, and cannot be refused.
    if (!command.from_broker) TIDEMILL_RETURN_IF_ERROR(CheckRoomToWait(waiting_.size(), waiting_samples_));
    // Counted before the second try, so that a Release either leaves room for that try or sees this sender.
    waiting_samples_ += weight;
    if (waiting_.empty() && Push(command)) {
      waiting_samples_ -= weight;
      return Admission::kQueued;
    }
    waiting_.Push() = &command;
    return Admission::kWaiting;
  }

  Command* Take() override {
    Command* const command = queue_.Pop();
    if (command != nullptr) command->position = ++position_;
    return command;
  }

  void Release(size_t weight) override {
    queue_.Release(weight);
    while (Command* const command = AdmitNext()) command->OnQueued();
  }

  size_t depth() const override { return queue_.used(); }
  bool full(bool /*from_broker*/) const override { return queue_.room() == 0; }

 private:
  bool Push(Command& command) {
    const size_t urgency = command.urgency();
    if (!queue_.TryPush(command)) return false;
    worker_.RingFor(urgency);
    return true;
  }

  Command* AdmitNext() {
    if (waiting_samples_ == 0) return nullptr;
    const std::lock_guard lock(mutex_);
    if (waiting_.empty() || !Push(*waiting_.front())) return nullptr;
    waiting_samples_ -= waiting_.front()->weight();
    return waiting_.Pop();
  }

  CommandQueue queue_;
  Doorbell& worker_;
  uint64_t position_;
  std::mutex mutex_;
  Ring<Command*> waiting_;
  std::atomic<size_t> waiting_samples_ = 0;
};

}  // namespace

std::unique_ptr<SampleLog> MakeMemoryLog(size_t capacity, Doorbell& worker, uint64_t position) {
  return std::make_unique<MemoryLog>(capacity, worker, position);
}

}  // namespace tidemill
