#include "learn/training/training_schedule.h"

#include <algorithm>
#include <bit>

namespace tidemill {
namespace {

// Windows complete unevenly. Steps that they force early are paid back, so that the average stays as configured.
constexpr int64_t kMostStepsAhead = 16;

// A young model needs many steps more than large ones, so a step is at most this share of all that has been learnt.
constexpr uint64_t kLearntToAStep = 256;

}  // namespace

TrainingSchedule::TrainingSchedule(WindowPool& pool, const LearnerOptions& options)
    : pool_(pool),
      buffer_(pool, options.training.rehearsal_buffer, static_cast<int>(options.schema.classes.size()),
              options.training.seed),
      windows_per_step_(options.training.windows_per_step),
      most_windows_(MostWindows(options)),
      most_newest_(std::clamp<size_t>(windows_per_step_ / 4, 1, 2)),
      step_cost_(int64_t{options.training.windows_per_step} * options.training.window),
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

size_t TrainingSchedule::WindowsOfANewStep() const {
  if (!hurried_ || most_windows_ == windows_per_step_) return windows_per_step_;
  const uint64_t growth = std::bit_floor(std::max<uint64_t>(samples_trained_ / kLearntToAStep / step_cost_, 1));
  return std::min<uint64_t>(growth * windows_per_step_, most_windows_);
}

bool TrainingSchedule::TakeDueStep() {
  step_windows_ = windows_per_step_;
  if (complete_.size() >= windows_per_step_ && complete_.size() >= WindowsOfANewStep()) {
    step_windows_ = WindowsOfANewStep();
    const auto cost = static_cast<int64_t>(step_cost_ * step_windows_ / windows_per_step_);
    credit_ = std::max(credit_ - cost, -kMostStepsAhead * step_cost_);
    return true;
  }
  while (credit_ >= step_cost_) {
    credit_ -= step_cost_;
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
  if (archive.reading()) credit_ = std::clamp(credit_, -kMostStepsAhead * step_cost_, step_cost_);
}

}  // namespace tidemill
