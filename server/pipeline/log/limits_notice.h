#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <mutex>
#include <optional>

#include "base/status.h"
#include "pipeline/log/sample_log.h"
#include "pipeline/model_runtime.h"

namespace tidemill {

// Puts this run's limits on devices into a model's stream, ahead of its first sample. What an earlier run left in the
// journal is thereby applied under that run's limits, and takes and refuses the same devices. Thread-safe.
class LimitsNotice final : private Command {
 public:
  // With none, there is nothing to tell.
  explicit LimitsNotice(const std::optional<DeviceLimits>& news) : given_(!news) {
    kind = Kind::kSetLimits;
    limits = news.value_or(DeviceLimits());
  }

  // Must succeed before `next` is appended to `log`.
  absl::Status GiveBefore(const Command& next, SampleLog& log, ModelRuntime& runtime) {
    if (given_ || next.sample_count() + next.answer_count() == 0) return absl::OkStatus();
    const std::lock_guard lock(mutex_);
    if (given_) return absl::OkStatus();
    TIDEMILL_RETURN_IF_ERROR(runtime.Enter());
    from_broker = next.from_broker;  // so that it is taken whenever `next` would be
    submitted = SteadyTime();
    status = absl::OkStatus();
    in_queue = false;
    const absl::StatusOr<Admission> admission = log.Append(*this);
    if (!admission.ok() || *admission == Admission::kSpooled) runtime.Leave();
    given_ = admission.ok();
    return admission.status();
  }

  // For when newer limits are to be appended, which this must not follow.
  void Supersede() {
    const std::lock_guard lock(mutex_);
    given_ = superseded_ = true;
  }

 private:
  // If the journal failed, the next sample brings it again.
  void OnDone() override {
    if (status.ok()) return;
    const std::lock_guard lock(mutex_);  // or GiveBefore could set it afterwards
    given_ = superseded_;
  }

  std::mutex mutex_;
  std::atomic<bool> given_;
  bool superseded_ = false;
};

}  // namespace tidemill
