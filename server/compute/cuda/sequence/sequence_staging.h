#pragma once

#include <absl/status/statusor.h>

#include "compute/backend.h"
#include "compute/cuda/sequence/sequence_kernels.h"
#include "compute/cuda/step/staging.h"

namespace tidemill::cuda {

// The sizes that a sequence network's graph was captured for: a plan's own, rounded up.
struct SequenceBucket {
  SequenceSizes rows, windows;

  bool operator==(const SequenceBucket& other) const;
};

// Fails for a plan that the kernels cannot index. `plan` must have passed CallChecker.
absl::StatusOr<SequenceBucket> BucketOf(const Network& network, const StepPlan& plan);

// How often windows of these sizes can use a row of `table`.
size_t MostUses(const Network& network, Table table, const SequenceSizes& windows);

// The one buffer that a step copies in, and the one that it copies out.
struct SequenceTransfer {
  struct Side {
    Field<SequenceSizes> real;
    Field<int32_t> skipped_steps, starts, next, shared;
  };

  SequenceTransfer(const Network& network, const SequenceBucket& bucket);

  SequenceBucket bucket;

  Field<Header> header;
  Side rows, windows;
  Field<Window> list;  // for the loss, to which each window is one step
  Field<float> targets;
  Field<int32_t> scored_count, scored;  // the uses of Table::kOutput: the windows' next tokens, then the negatives
  // The windows' follow the rows' with no gap, and the features come last, so that their padding is never copied.
  Field<int32_t> tokens;
  Field<float> features;
  size_t in_bytes = 0;

  Field<Outcome> outcome;
  Field<float> row_outputs, window_outputs;
  size_t out_bytes = 0;
};

// Writes `plan` into a pinned buffer.
void StageSequences(const Network& network, const StepPlan& plan, const SequenceTransfer& transfer, void* buffer);

}  // namespace tidemill::cuda
