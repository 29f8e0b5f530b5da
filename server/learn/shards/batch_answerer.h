#pragma once

#include <memory>
#include <span>
#include <vector>

#include "learn/shards/batch.h"
#include "learn/shards/shards.h"
#include "learn/tasks/task.h"

namespace tidemill {

// Finishes the results of a batch from the network's outputs, shard by shard, and then lets the fleet learn from them.
class BatchAnswerer {
 public:
  // The last three must outlive it.
  BatchAnswerer(const LearnerOptions& options, Task& task, IncidentWatch& watch, Shards& shards);

  // `outputs` has `width` for each row. They are from weights that have had `updates`.
  void Answer(Batch& batch, std::span<const float> outputs, size_t width, int64_t updates);

  // Makes a forecast that `device` was given stale if an input is overdue, or if it has `missed` samples itself.
  void AllowForMissed(const DeviceState& device, Result& result, double missed = 0) const;

 private:
  struct Own {
    std::unique_ptr<TaskShard> task;
    std::vector<uint32_t> entries;
    std::vector<size_t> chunk_of;  // by Batch::place: the number of the last chunk that has the device
    size_t chunks = 0;
    std::vector<double> values, errors;  // of the step in hand
  };

  void AnswerShard(size_t shard, size_t shards);
  // Of the chunk that begins at that place in its list.
  size_t EndOfChunk(Own& own, size_t begin, size_t most) const;
  void Prefetch(const Own& own, size_t at) const;
  Answering AnsweringOf(Seat seat, size_t slot) const;
  void FinishStep(Seat seat, size_t slot);
  void FinishRepeat(const Batch::Entry& entry) const;

  bool repeats_;  // with `forecast_every`, each forecast is given out once
  Nanos entry_time_;
  Task& task_;
  IncidentWatch& watch_;
  Shards& shards_;
  PerShard<Own> own_;

  // As given to Answer.
  Batch* batch_ = nullptr;
  std::span<const float> outputs_;
  size_t width_ = 0;
  int64_t updates_ = 0;
};

}  // namespace tidemill
