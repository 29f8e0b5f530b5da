#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/ring.h"
#include "learn/options.h"
#include "learn/training/rehearsal_buffer.h"

namespace tidemill {

// Decides when a training step is due, by counting targets, and which windows it takes: first complete ones that have
// not been learnt, then the newest unfinished ones, then old ones. Steps grow while rehearsal is shed, and in a large
// fleet, so that many threads or a GPU have enough to do.
class TrainingSchedule {
 public:
  // Rehearsal that may be owed at once: a fraction of a second's work, after which an idle service sleeps.
  static constexpr int kMostOwedSteps = 512;

  TrainingSchedule(WindowPool& pool, const LearnerOptions& options);

  // Where its windows are.
  WindowPool& pool() const { return pool_; }

  // Notes that more steps or targets are to come for `window`, and keeps it until the matching StopAwaiting.
  static void Await(Window& window) {
    ++window.awaited;
    ++window.references;
  }
  void StopAwaiting(Window& window);
  // As in WindowPool.
  void WillChange(Window& window) { pool_.WillChange(window); }
  // As WindowPool::Link, for one who awaits the window.
  void LinkAwaited(Archive& archive, Window*& window);
  // One sample of `window` has been given its target.
  void Teach(Window& window, int shown_class = kNoClass);

  // One sample of `window` has been given another target. The window is learnt and rehearsed as if it were new.
  void TeachAgain(Window& window, int shown_class);

  // As in Streaming.
  void PutOffRehearsal() { put_off_ = true; }
  // Whether rehearsal is being shed.
  bool hurried() const { return hurried_; }
  // Whether to take a step now. If so, Choose must follow.
  bool TakeDueStep(size_t devices);
  bool TakeOwedStep();
  bool owes() const { return owed_ > 0; }

  // The windows of one step, which hold until the next call.
  std::span<Window* const> Choose();

  void Transfer(Archive& archive);

  uint64_t samples_trained() const { return samples_trained_; }
  uint64_t steps_shed() const { return steps_shed_; }

 private:
  // Of a step that falls due now.
  size_t WindowsOfAStep(size_t devices) const;
  int64_t CostOf(size_t windows) const { return static_cast<int64_t>(windows) * window_; }
  // Takes over the caller's reference.
  void Add(Window& window);

  WindowPool& pool_;
  RehearsalBuffer buffer_;
  size_t windows_per_step_;
  WindowLimits limits_;
  size_t most_newest_;  // few enough to leave a small step room for old windows
  int window_, rehearsal_;

  Ring<Window*> complete_;
  Ring<Window*> newest_;
  std::vector<Window*> chosen_;
  int64_t credit_ = 0;  // in time steps
  bool put_off_ = false;
  size_t step_windows_;  // of the step that was last taken
  int owed_ = 0;
  bool hurried_ = false;  // the last step that fell due was shed
  uint64_t samples_trained_ = 0, steps_shed_ = 0;
};

}  // namespace tidemill
