#pragma once

#include <absl/container/inlined_vector.h>

#include <cstddef>
#include <span>
#include <vector>

#include "learn/tasks/task.h"
#include "learn/training/training_schedule.h"

namespace tidemill {

// Gives a forecast's training windows their targets, as the samples after them come.
//
// A window's truth is [window + horizon - 1, targets]: row r holds the change that the sample after step r brought.
// A step's targets are running sums of these, so a window grows with the horizon rather than with horizon * length.
class AwaitedWindows {
 public:
  struct Awaited {
    Window* window;
    int rows;  // of its truth that are filled
  };
  // One device's, the oldest first.
  using Own = absl::InlinedVector<Awaited, 2>;

  AwaitedWindows(const LearnerOptions& options, TrainingSchedule& schedule);

  size_t truth_size() const { return truth_rows() * columns_.size(); }
  // As Task's.
  void Observe(const Observation& observation, Own& own);
  void WriteTruth(const Readings& readings, float* truth) const {
    for (size_t target = 0; target < columns_.size(); ++target) truth[target] = readings.change[columns_[target]];
  }
  void WriteTargets(const Window& window, std::span<float> targets) const;
  void Forget(Own& own);

  void Transfer(Archive& archive, const Renamings& names, Own& own);
  void Transfer(Archive& archive, const Renamings& names, Window& window) const;

 private:
  int truth_rows() const { return window_ + horizon_ - 1; }
  static size_t Closed(const Own& own) { return own.empty() ? 0 : own.size() - 1; }

  TrainingSchedule& schedule_;
  int window_, horizon_;
  std::vector<size_t> columns_;  // of the targets among the inputs
  std::vector<float> inverse_roots_;
  size_t closed_ = 0;  // windows that have all their steps and still wait, in the whole fleet
};

}  // namespace tidemill
