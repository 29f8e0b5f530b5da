#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <vector>

#include "compute/backend.h"
#include "learn/tasks/task.h"
#include "learn/training/table_rows.h"
#include "learn/training/weight_guard.h"

namespace tidemill {

// Gathers samples into plans, runs them on the back end, and finishes their results in order. With a back end that
// works in the background, one plan runs while the next is gathered.
class StepRunner {
 public:
  // Where the caller writes a sample's inputs.
  struct Row {
    std::span<float> features;
    std::span<int32_t> tokens;
  };

  // Samples in one plan, at most.
  static constexpr size_t kMostEntries = 256;

  // `task`, `watch` and `pool` must outlive it.
  StepRunner(const LearnerOptions& options, std::unique_ptr<Backend> backend, Task& task, IncidentWatch& watch,
             WindowPool& pool);

  const BackendOptions& shape() const { return shape_; }
  // The one being gathered.
  StepPlan& plan() { return plan_; }

  // Adds a step of `device`, from its slot to `to`, which becomes its slot. Only a result that is `counted`
  // adds to answered(). `closer`, if given, gets the step's loss, anomaly score and alert too.
  Row AddRow(DeviceState& device, int32_t to, Result& result, bool counted, Result* closer = nullptr);
  // Adds a sample whose sequences are the last `rows` of plan().
  void AddSequences(DeviceState& device, size_t rows, Result& result, bool counted);
  // Adds a sample that is no step. If there is a `device`, its result repeats that device's newest prediction.
  void AddRepeat(DeviceState* device, Result& result, bool counted = true);
  bool full() const {
    return std::max(gathering().entries.size(), plan_.rows.size()) >= kMostEntries || row_steps_ >= most_row_steps_;
  }

  // Makes the windows of plan() an update. `trivial_loss` is what outputs of 0 would score on them. Unless it is
  // `averaged`, answers come from the very weights that it gives.
  void PlanUpdate(double trivial_loss, bool averaged);
  // Starts the plan.
  absl::Status Submit();
  // Submits, and finishes every result.
  absl::Status Drain();
  // Of the last plan that Drain finished, until the next Submit.
  const StepOutput& output() const { return output_; }

  // Makes a forecast that `device` was given stale if an input is overdue, or if it has `missed` samples itself.
  void AllowForMissed(const DeviceState& device, Result& result, double missed = 0) const;

  // These drain first.
  absl::Status ReadState(TrainingState& state);
  // With `trusted`, a divergence comes back to this.
  absl::Status WriteState(const TrainingState& state, bool trusted);
  absl::Status ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values);
  absl::Status WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values);

  uint64_t answered() const { return answered_; }
  bool failed() const { return failed_; }
  void ReadStats(LearnerStats& stats) const;

  // The weights and the optimiser. It requires a Drain just before.
  absl::Status Transfer(Archive& archive, const Renamings& names, const LearnerOptions& options);
  // The LSTM state in `slot`, for which reading takes a new one. Writing only leaves room for it: it is copied there
  // before the next plan runs, or at FinishCopies, since a GPU may be busy now.
  void TransferState(Archive& archive, int32_t& slot);
  TableRows& table_rows() { return table_rows_; }
  const TableRows& table_rows() const { return table_rows_; }
  void ReadTableRecord(Archive& archive) { written_.Update(table_rows_.ReadRecord(archive, *backend_)); }
  // Writes the table rows that are due as well. Fails too if a state that was read could not be given to the back end.
  absl::Status FinishCopies();

 private:
  struct Entry {
    DeviceState* device;
    Result* result;
    int32_t row, rows;
    bool counted;
    Result* closer;
  };
  struct Step {
    std::vector<Entry> entries;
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
  absl::Status Watched(absl::Status status) {
    if (!status.ok()) failed_ = true;
    return status;
  }
  // A row has `width` outputs.
  void Finish(const Entry& entry, size_t width);
  void Watch(const Entry& entry);

  std::string model_;
  BackendOptions shape_;
  double learning_rate_;
  bool repeats_;  // with `forecast_every`, each forecast is given out once
  std::unique_ptr<Backend> backend_;
  std::string backend_name_;
  Task& task_;
  IncidentWatch& watch_;
  WindowPool& pool_;
  WeightGuard guard_;
  TableRows table_rows_;

  StepPlan plan_;
  int64_t row_steps_ = 0, most_row_steps_;  // of its sequences
  StepOutput output_;
  std::array<Step, 2> steps_;
  uint64_t submitted_ = 0, collected_ = 0;  // plans
  uint64_t answered_ = 0;
  bool failed_ = false;
  std::vector<double> values_, errors_;  // of the step in hand
  std::vector<Copy> copies_;
  std::vector<float> state_;  // of one slot
  absl::Status written_;      // of the states that were read
  uint64_t updates_planned_ = 0, updates_ = 0;
  Nanos copy_time_ = 0, launch_time_ = 0, compute_time_ = 0, scoring_time_ = 0;
};

}  // namespace tidemill
