#include "learn/tasks/forecast/awaited_windows.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"

namespace tidemill {
namespace {

// A window that waits for its far steps takes memory all the while. In a large fleet about this many do, which is
// plenty to learn those steps from, and the others are trained on with the targets that they have.
constexpr size_t kMostClosedWindows = 1024;

}  // namespace

AwaitedWindows::AwaitedWindows(const LearnerOptions& options, TrainingSchedule& schedule)
    : schedule_(schedule),
      window_(options.training.window),
      horizon_(options.schema.horizon),
      columns_(options.schema.target_columns()) {
  for (int step = 1; step <= horizon_; ++step) inverse_roots_.push_back(1 / std::sqrt(static_cast<float>(step)));
}

void AwaitedWindows::Observe(const Observation& observation, Own& own) {
  for (auto& [window, rows] : own) {
    if (rows == truth_rows()) continue;  // it was stored under a longer horizon
    schedule_.WillChange(*window);
    float* const row = &window->truth[rows++ * columns_.size()];
    if (observation.training) observation.truths->push_back(row);
  }
  // The newest of them holds the previous sample.
  if (!own.empty() && observation.training) schedule_.Teach(*own.back().window);
  closed_ -= Closed(own);
  if (!own.empty() && own.front().window != observation.window &&
      own.front().rows >= own.front().window->length + horizon_ - 1) {
    schedule_.StopAwaiting(*own.front().window);
    own.erase(own.begin());
  }
  if (observation.window->length == 1) {
    // The limit varies, so that the same devices do not always find room.
    if (!own.empty() && closed_ >= kMostClosedWindows + Mix(observation.result.time) % (kMostClosedWindows / 4)) {
      schedule_.StopAwaiting(*own.back().window);
      own.pop_back();
    }
    TrainingSchedule::Await(*observation.window);
    own.push_back({observation.window, 0});
  }
  closed_ += Closed(own);
}

void AwaitedWindows::WriteTargets(const Window& window, std::span<float> targets) const {
  if (horizon_ == 1) {
    std::copy_n(window.truth.begin(), targets.size(), targets.begin());
    return;
  }
  const size_t count = columns_.size();
  float* out = targets.data();
  for (int origin = 0; origin < window.length; ++origin) {
    for (size_t target = 0; target < count; ++target) {
      float total = 0;
      for (int step = 0; step < horizon_; ++step, ++out) {
        const float change = window.truth[(origin + step) * count + target];
        if (std::isnan(change)) continue;
        total += change;
        *out = total * inverse_roots_[step];
      }
    }
  }
}

void AwaitedWindows::Forget(Own& own) {
  closed_ -= Closed(own);
  for (const Awaited& awaited : own) schedule_.StopAwaiting(*awaited.window);
  own.clear();
}

void AwaitedWindows::Transfer(Archive& archive, const Renamings& names, Own& own) {
  const size_t count = archive.Count(own.size());
  for (size_t i = 0; i < count && archive.ok(); ++i) {
    auto& [window, rows] = archive.reading() ? own.emplace_back() : own[i];
    schedule_.LinkAwaited(archive, window);
    archive.Within(rows, 0, window_ + static_cast<int>(names.stored_horizon) - 1);
    rows = std::min(rows, truth_rows());
  }
  if (archive.reading()) closed_ += Closed(own);
}

void AwaitedWindows::Transfer(Archive& archive, const Renamings& names, Window& window) const {
  if (names.stored_horizon == names.horizon) return names.targets.Transfer(archive, window.truth, 1, truth_rows());
  const size_t rows = window_ + names.stored_horizon - 1;
  std::vector<float> stored(rows * columns_.size(), NAN);
  names.targets.Transfer(archive, stored, 1, rows);
  std::copy_n(stored.begin(), std::min(stored.size(), window.truth.size()), window.truth.begin());
}

}  // namespace tidemill
