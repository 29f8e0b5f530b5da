#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <array>
#include <functional>
#include <span>
#include <vector>

#include "compute/backend.h"
#include "learn/shards/batch_answerer.h"
#include "learn/tasks/task.h"
#include "learn/training/table_rows.h"
#include "learn/training/weight_guard.h"

namespace tidemill {

// Gathers samples into plans, runs them on the back end, and finishes their results in order. With a back end that
// works in the background, one plan runs while the next is gathered.
class StepRunner {
 public:
  // Samples in one plan that are not `counted`, at most.
  static constexpr size_t kMostUncounted = 256;

  // All but `options` must outlive it.
  StepRunner(const LearnerOptions& options, Backend& backend, Shards& shards, Task& task, IncidentWatch& watch,
             WindowPool& pool, const DeviceTable& devices);

  const BackendOptions& shape() const { return shape_; }
  // The ones being gathered.
  StepPlan& plan() { return plan_; }
  Batch& batch() { return gathering().batch; }
  // `finish` is to complete each plan before it is submitted.
  void BeforeSubmit(std::function<void()> finish) { finish_ = std::move(finish); }

  // Adds a step of `device`, from its slot to `to`, which becomes its slot. Only a result that is `counted` adds to
  // answered(). The caller sets its facts and writes its inputs.
  Batch::Entry& AddRow(DeviceState& device, int32_t to, Result& result, bool counted);
  // Makes the step that was just added one of the stream, and not a query.
  void JoinStream(StepFacts& facts);
  // Adds a sample whose sequences are the last `rows` of plan().
  void AddSequences(DeviceState& device, size_t rows, Result& result, bool counted);
  // Adds a sample that is no step. If there is a `device`, its result repeats that device's newest prediction.
  void AddRepeat(DeviceState* device, Result& result, bool counted = true);
  // Whether it must be submitted before anything but an update is added.
  bool full() const {
    const Batch& batch = gathering().batch;
    const size_t entries = batch.entries().size();
    return batch.ends_round || std::max(entries, plan_.rows.size()) >= most_entries_ ||
           entries - batch.counted >= kMostUncounted || row_steps_ >= most_row_steps_;
  }
  size_t most_entries() const { return most_entries_; }

  // Gives plan() room for the features and targets of so many windows of steps, which holds anything at all.
  void SizeWindows(size_t windows);
  // Makes the windows of plan() an update. `trivial_loss` is what outputs of 0 would score on them. Unless it is
  // `averaged`, answers come from the very weights that it gives.
  void PlanUpdate(double trivial_loss, bool averaged);
  // Starts the plan.
  absl::Status Submit();
  // Submits, and finishes every result.
  absl::Status Drain();
  // Of the last plan that Drain finished, until the next Submit.
  const StepOutput& output() const { return output_; }

  const BatchAnswerer& answerer() const { return answerer_; }

  // These drain first.
  absl::Status ReadState(TrainingState& state);
  // With `trusted`, a divergence comes back to this.
  absl::Status WriteState(const TrainingState& state, bool trusted);
  absl::Status ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values);
  absl::Status WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values);

  uint64_t answered() const { return answered_; }
  bool failed() const { return failed_; }
  void ReadStats(LearnerStats& stats) const;

  // The weights, the optimiser and the rounds, of a model that has had so many `samples`. It requires a Drain just
  // before.
  absl::Status Transfer(Archive& archive, const Renamings& names, const LearnerOptions& options, uint64_t samples);
  // The LSTM state in `slot`, for which reading takes a new one. It is copied to or from the back end with others,
  // before the next plan runs or at FinishCopies, so writing only leaves room for it.
  void TransferState(Archive& archive, int32_t& slot);
  TableRows& table_rows() { return table_rows_; }
  const TableRows& table_rows() const { return table_rows_; }
  void ReadTableRecord(Archive& archive) { written_.Update(table_rows_.ReadRecord(archive, backend_)); }
  // Writes the table rows that are due as well. Fails too if a state that was read could not be given to the back end.
  absl::Status FinishCopies();

 private:
  struct Step {
    Batch batch;
    size_t rows = 0;
    bool trains = false;
    double trivial_loss = 0;
  };

  struct Copy {
    int32_t slot;
    std::string* bytes;
    size_t offset;
  };

  Step& gathering() { return steps_[submitted_ % 2]; }
  const Step& gathering() const { return steps_[submitted_ % 2]; }
  // Finishes outstanding plans until at most `left` remain.
  absl::Status CollectUntil(uint64_t left);
  void WriteStates();
  absl::Status Watched(absl::Status status) {
    if (!status.ok()) failed_ = true;
    return status;
  }

  std::string model_;
  BackendOptions shape_;
  double learning_rate_;
  Backend& backend_;
  std::string backend_name_;
  Shards& shards_;
  const DeviceTable& devices_;
  WindowPool& pool_;
  WeightGuard guard_;
  TableRows table_rows_;
  BatchAnswerer answerer_;
  Rounds rounds_;
  std::function<void()> finish_;

  size_t most_entries_;
  StepPlan plan_;
  std::vector<float> spare_features_, spare_targets_;  // of the last update, so that none is cleared in vain
  int64_t row_steps_ = 0, most_row_steps_;             // of its sequences
  StepOutput output_;
  std::array<Step, 2> steps_;
  uint64_t submitted_ = 0, collected_ = 0;  // plans
  uint64_t answered_ = 0;
  bool failed_ = false;
  std::vector<Copy> copies_;
  std::vector<int32_t> copied_slots_;
  std::vector<float> state_, copied_states_;  // of one slot, and of those
  std::vector<float> unwritten_;              // states that were read, for the slots from this one on
  int32_t first_unwritten_ = 0;
  absl::Status written_;  // of the states that were read
  uint64_t updates_planned_ = 0, updates_ = 0;
  Nanos copy_time_ = 0, launch_time_ = 0, compute_time_ = 0, scoring_time_ = 0, gpu_wait_ = 0;
};

}  // namespace tidemill
