#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "base/log.h"
#include "incidents/receiver.h"
#include "incidents/store.h"
#include "pipeline/doorbell.h"

namespace tidemill {

// The thread that takes one receiver its backlog, in order, and tries again with growing pauses. A notice leaves the
// backlog only after the receiver has it, so it may get one twice. Thread-safe.
class Courier {
 public:
  Courier(std::string model, std::string name, std::unique_ptr<IncidentReceiver> receiver, IncidentStore& store);
  ~Courier();

  const std::string& name() const { return name_; }
  // Says whether this process delivers, and with `news` that the book has changed.
  void Wake(bool delivers, bool news);
  // It ends when it has nothing more to send, when an attempt fails, or in a moment.
  void BeginStop();
  // Fills the fields about failures.
  void ReadStatus(ReceiverStatus& status) const;

 private:
  void Run();
  // False if nothing waits.
  bool SendBacklog();
  void Resend();
  bool TakesOthers(Receipt::Failure failure);
  Receipt Send(std::span<const Notice> notices);
  void Settle(uint64_t position, bool refused);
  void NoteFailure(const Receipt& receipt);
  void NoteSuccess();
  bool cancelled() const { return SteadyTime() >= stop_at_; }

  const std::string model_, name_;
  const std::unique_ptr<IncidentReceiver> receiver_;
  const IncidentReceiver::Traits traits_;
  IncidentStore& store_;
  std::atomic<bool> delivers_ = false;
  std::atomic<Nanos> stop_at_ = kNever;

  // Of the first notice.
  uint64_t position_ = 0;
  int tries_ = 0;    // that failed
  int strikes_ = 0;  // times that it failed just before another was taken
  Nanos retry_at_ = 0, resend_at_ = 0;
  LimitedLog log_{60 * kSecond};

  mutable std::mutex mutex_;
  uint64_t failures_ = 0;
  std::string failure_;

  Doorbell doorbell_;
  std::thread thread_;
};

}  // namespace tidemill
