#include "learn/training/training_schedule.h"

#include <algorithm>
#include <bit>

namespace tidemill {
namespace {

// Windows complete unevenly. Steps that they force early are paid back, so that the average stays as configured.
constexpr int64_t kMostStepsAhead = 16;

// A young model needs many steps more than large ones, so it takes about this many of each size before the next.
constexpr uint64_t kStepsOfASize = 256;
// A fleet's steps grow no further than leaves this many for each sample of a device, so that it follows a change.
constexpr uint64_t kStepsInATurn = 2;

}  // namespace

TrainingSchedule::TrainingSchedule(WindowPool& pool, const LearnerOptions& options)
    : pool_(pool),
      buffer_(pool, options.training.rehearsal_buffer, static_cast<int>(options.schema.classes.size()),
              options.training.seed),
      windows_per_step_(options.training.windows_per_step),
      limits_(WindowLimits::Of(options)),
      most_newest_(std::clamp<size_t>(windows_per_step_ / 4, 1, 2)),
      window_(options.training.window),
      rehearsal_(options.training.rehearsal),
      step_windows_(windows_per_step_) {}

void TrainingSchedule::StopAwaiting(Window& window) {
  if (--window.awaited == 0 && window.untrained > 0) {
    complete_.Push() = &window;
  } else {
    pool_.Release(window);
  }
}

void TrainingSchedule::LinkAwaited(Archive& archive, Window*& window) {
  pool_.Link(archive, window);
  if (archive.reading()) ++window->awaited;
}

void TrainingSchedule::Teach(Window& window, int shown_class) {
  WillChange(window);
  ++window.untrained;
  credit_ += rehearsal_;
  buffer_.Offer(window, shown_class);
  if (!newest_.empty() && newest_.back() == &window) return;
  ++window.references;
  newest_.Push() = &window;
  if (newest_.size() > most_newest_) pool_.Release(*newest_.Pop());
}

void TrainingSchedule::TeachAgain(Window& window, int shown_class) {
  WillChange(window);
  credit_ += rehearsal_;
  if (complete_.empty() || complete_.back() != &window) {
    ++window.references;
    complete_.Push() = &window;
    window.shelves = 0;  // it may have lost its places long ago
  }
  buffer_.Offer(window, shown_class);
}

size_t TrainingSchedule::WindowsOfAStep(size_t devices) const {
  const size_t most = !put_off_ ? limits_.of_a_fleet : hurried_ ? limits_.hurried : windows_per_step_;
  if (most == windows_per_step_) return most;
  const uint64_t trained =
      put_off_ ? samples_trained_ : std::min(samples_trained_, devices * kStepsOfASize / kStepsInATurn);
  const uint64_t steps = trained * (put_off_ ? 1 : rehearsal_), enough = kStepsOfASize * CostOf(windows_per_step_);
  return steps < 2 * enough ? windows_per_step_ : std::min(std::bit_floor(steps / enough) * windows_per_step_, most);
}

bool TrainingSchedule::TakeDueStep(size_t devices) {
  const int64_t usual_cost = CostOf(windows_per_step_);
  if (complete_.size() < windows_per_step_ && credit_ < usual_cost) return false;
  step_windows_ = WindowsOfAStep(devices);
  if (complete_.size() >= step_windows_) {
    credit_ = std::max(credit_ - CostOf(step_windows_), -kMostStepsAhead * usual_cost);
    return true;
  }
  const int64_t cost = put_off_ ? usual_cost : CostOf(step_windows_);
  while (credit_ >= cost) {
    credit_ -= cost;
    if (!put_off_) return true;
    hurried_ = owed_ == kMostOwedSteps;
    if (hurried_) {
      ++steps_shed_;
    } else {
      ++owed_;
    }
  }
  return false;
}

bool TrainingSchedule::TakeOwedStep() {
  if (owed_ == 0) return false;
  --owed_;
  step_windows_ = windows_per_step_;
  return true;
}

void TrainingSchedule::Add(Window& window) {
  if (chosen_.size() == step_windows_ || std::ranges::find(chosen_, &window) != chosen_.end()) {
    pool_.Release(window);
    return;
  }
  WillChange(window);
  samples_trained_ += window.untrained;
  window.untrained = 0;
  chosen_.push_back(&window);
}

std::span<Window* const> TrainingSchedule::Choose() {
  for (Window* window : chosen_) pool_.Release(*window);
  chosen_.clear();
  while (!complete_.empty() && chosen_.size() < step_windows_) Add(*complete_.Pop());
  while (!newest_.empty()) Add(*newest_.Pop());
  for (size_t draws = step_windows_ - chosen_.size(); draws > 0; --draws) {
    Window* const old = buffer_.Draw();
    if (old == nullptr) break;
    ++old->references;
    Add(*old);
  }
  return chosen_;
}

void TrainingSchedule::Transfer(Archive& archive) {
  archive(buffer_, samples_trained_, steps_shed_, credit_);
  archive.Within(owed_, 0, kMostOwedSteps);
  for (Ring<Window*>* windows : {&complete_, &newest_}) {
    const size_t count = archive.Count(windows->size(), sizeof(Window::number));
    for (size_t i = 0; i < count; ++i) pool_.Link(archive, archive.reading() ? windows->Push() : (*windows)[i]);
  }
  // It was counted in steps that may have been larger.
  const int64_t cost = CostOf(put_off_ ? windows_per_step_ : limits_.of_a_fleet);
  if (archive.reading()) credit_ = std::clamp(credit_, -kMostStepsAhead * CostOf(windows_per_step_), cost);
}

}  // namespace tidemill
