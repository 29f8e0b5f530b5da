#pragma once

#include <vector>

#include "compute/step_plan.h"
#include "learn/shards/batch.h"
#include "learn/shards/shards.h"
#include "learn/tasks/task.h"

namespace tidemill {

// Turns the steps of a batch into the features of its plan, and keeps them in their windows, shard by shard.
class BatchEncoder {
 public:
  // The arguments must outlive it.
  BatchEncoder(InputEncoder& encoder, const Task& task, Shards& shards)
      : encoder_(encoder), task_(task), shards_(shards), own_(shards.size()), jumps_(shards.size()) {}

  // For Observation::truths, until the next AddRow.
  std::vector<float*>& truths() { return truths_; }
  // Notes the plan's next row. `kept` is its place in its window, or null for a query.
  void AddRow(int16_t* kept) { rows_.push_back({kept, static_cast<uint32_t>(truths_.size())}); }

  // Encodes the rows that were added, if any, each to `features` floats.
  void Encode(Batch& batch, size_t features, StepPlan& plan);

 private:
  struct Row {
    int16_t* kept;
    uint32_t truths_end;
  };
  struct Own {
    std::vector<uint32_t> entries;
    InputEncoder::Work work;
  };

  std::span<float* const> TruthsOf(size_t row) const;
  void Prefetch(const Batch::Entry& entry) const;
  void EncodeRow(Batch& batch, Seat seat, std::span<float> features);
  void KeepRow(Batch& batch, size_t row, std::span<const float> features) const;
  void TeachFleet(const Batch& batch, size_t shards);

  InputEncoder& encoder_;
  const Task& task_;
  Shards& shards_;
  std::vector<Row> rows_;
  std::vector<float*> truths_;
  std::vector<InputEncoder::Vote> votes_;  // [inputs, rows]
  PerShard<Own> own_;
  Inbox<InputEncoder::JumpOutcome> jumps_;
};

}  // namespace tidemill
