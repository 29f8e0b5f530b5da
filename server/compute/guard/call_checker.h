#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "compute/backend.h"

namespace tidemill {

// Refuses a network, optimiser or plan size that makes no sense or that no machine could hold.
absl::Status Check(const BackendOptions& options);

// Holds the callers of a Backend to its contract, so that every back end refuses the same calls in the same words and
// its kernels can trust each index. A refused call counts for nothing. Allocates only when made and when it refuses.
class CallChecker {
 public:
  // `options` must have passed Check.
  explicit CallChecker(const BackendOptions& options);

  // Each returns which of the back end's two buffers, 0 or 1, the plan uses.
  absl::StatusOr<int> Submit(const StepPlan& plan);
  absl::StatusOr<int> Collect();

  absl::Status Snapshot() const;
  absl::Status Load(const TrainingState& state) const;
  // For ReadSlots and WriteSlots, given the size of their span.
  absl::Status Slots(int32_t first, size_t floats) const;
  // For GatherSlots.
  absl::Status Slots(std::span<const int32_t> slots, size_t floats) const;
  // For ReadRows and WriteRows, given the size of their span of values.
  absl::Status Rows(Table table, std::span<const int32_t> rows, size_t floats) const;

 private:
  // An entry of a small hash table: which run of which plan last used a slot.
  struct SlotUse {
    int64_t plan = -1;
    int32_t slot = 0;
    int32_t run = 0;
  };

  absl::Status CheckSlotCount(int64_t slots) const;
  absl::Status CheckRows(const StepPlan& plan);
  absl::Status CheckWindows(const StepPlan& plan) const;
  template <typename Sequence>
  absl::Status CheckSequences(const char* kind, const std::vector<Sequence>& sequences, std::span<const float> features,
                              std::span<const int32_t> tokens) const;
  absl::Status CheckSequenceTargets(const StepPlan& plan) const;
  absl::Status CheckTokens(std::span<const int32_t> tokens) const;
  // False if another run of this plan has the slot.
  bool Claim(int32_t slot, int32_t run);

  BackendOptions options_;
  size_t dense_size_;
  int64_t checked_ = 0;
  int64_t submitted_ = 0;
  int64_t collected_ = 0;
  std::vector<int32_t> run_of_;  // by row: its run's first row, or kNoRow once a later row has continued it
  std::vector<SlotUse> uses_;
};

}  // namespace tidemill
