#pragma once

#include <future>
#include <span>
#include <vector>

#include "compute/gpu_backend.h"

namespace tidemill {

// The host's copy of what a GPU has learnt, from which the CPU can carry on. The weights and the tables are always
// those of one moment: a renewal that fails halfway changes nothing.
class SafetyCopy {
 public:
  // The tables must still hold their first values.
  SafetyCopy(const Network& network, TrainingState state);

  // Notes the table rows that `plan` changes.
  void WillTrain(const StepPlan& plan);
  size_t stale_floats() const;

  // Renews it while the caller waits. No plan may be outstanding.
  absl::Status Renew(Backend& gpu);

  // Or while plans go on, in three steps. Nothing below them, nor Renew, may be called while it is `fetching`.
  absl::Status SetAside(GpuBackend& gpu);
  void StartFetching(GpuBackend& gpu, std::launch how);
  bool fetching() const { return fetch_.valid(); }
  // Without `wait`, it leaves alone a thread that is still at work.
  absl::Status FinishFetching(bool wait);

  const TrainingState& state() const { return state_; }
  // For what the caller has written to the GPU.
  void Keep(const TrainingState& state) { state_ = state; }
  void Keep(Table table, std::span<const int32_t> rows, std::span<const float> values);
  absl::Status WriteTo(Backend& backend) const;

 private:
  // Of one table, the rows that may differ from their first values.
  struct Rows {
    size_t floats = 0;  // of one

    // The caller's, at all times.
    std::vector<bool> is_stale;  // by row
    std::vector<int32_t> stale;

    // The fetching thread's, while there is one.
    std::vector<int32_t> due;
    std::vector<float> fetched;   // of `due`
    std::vector<int32_t> places;  // by row: where it is in `kept`
    std::vector<int32_t> kept;
    std::vector<float> values;  // of `kept`
  };

  void MakeStaleRowsDue();
  void KeepFetched();

  TrainingState state_, incoming_;
  std::vector<Rows> tables_;         // by Table, for a sequence network
  std::future<absl::Status> fetch_;  // last, since destroying it waits for the thread
};

}  // namespace tidemill
