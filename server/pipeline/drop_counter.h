#pragma once

#include <atomic>
#include <cstdint>

#include "base/limits.h"
#include "base/result.h"
#include "base/sample.h"
#include "pipeline/model_status.h"

namespace tidemill {

// Answers and counts the samples that an overloaded model turns away before they reach its learner. Thread-safe.
class DropCounter {
 public:
  // `earlier` were dropped before the service last stopped.
  explicit DropCounter(uint64_t earlier = 0) : count_(earlier) {}

  void Drop(const Sample& sample, Result& result) {
    result.Clear();
    if (sample.device.size() <= kMaxNameBytes) result.device = sample.device;
    if (sample.id.size() <= kMaxNameBytes) result.id = sample.id;
    result.time = sample.when();
    result.outcome = Outcome::kDropped;
    result.reason = "the model is overloaded";
    ++count_;
  }

  // Adds them to the samples received and to the outcomes.
  void ReadStatus(ModelStatus& status) const {
    const uint64_t count = count_;
    status.received += count;
    status.learner.samples[static_cast<size_t>(Outcome::kDropped)] += count;
  }

 private:
  std::atomic<uint64_t> count_;
};

}  // namespace tidemill
