#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>

#include "compute/gpu_backend.h"

namespace tidemill {

// A trip to the card takes about as long as the CPU does over somewhat less than these. They are estimates.
inline constexpr size_t kLeastStepsForGpu = 512, kLeastExamplesForGpu = 128;

// Whether a model has given up its card, which its back end and its mixers share. Thread-safe.
class CardFailure {
 public:
  // The first cause is kept.
  void Record(const absl::Status& cause) {
    std::call_once(once_, [&] { cause_ = cause; });
    happened_ = true;
  }
  bool happened() const { return happened_; }
  // Only once it has happened.
  const absl::Status& cause() const { return cause_; }

 private:
  std::once_flag once_;
  absl::Status cause_;
  std::atomic<bool> happened_ = false;
};

// Sends large calls to `gpu`, and small ones and the optimiser's updates to the CPU. A call that fails on the card runs
// again on the CPU and is recorded in `failure`, after which every mixer that shares it stays there.
std::unique_ptr<Mixer> MakeGuardedMixer(std::unique_ptr<GpuMixer> gpu, std::shared_ptr<CardFailure> failure);

}  // namespace tidemill
