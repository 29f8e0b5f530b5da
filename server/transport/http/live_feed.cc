#include "transport/http/live_feed.h"

#include <algorithm>
#include <utility>

namespace tidemill {
namespace {

double At(const std::vector<double>& values, size_t i) { return i < values.size() ? values[i] : kMissing; }

}  // namespace

LiveFeed::LiveFeed(const Schema& schema, bool resampled, const std::vector<std::string>& pinned)
    : schema_(schema), resampled_(resampled) {
  const bool forecast = schema.kind().forecasts();
  columns_ = schema.output_columns();
  if (schema.kind().answer == AnswerForm::kNextTokens) columns_ = {"surprise"};
  columns_.resize(std::min(columns_.size(), kMostColumns));
  for (size_t i = 0; forecast && i < columns_.size(); ++i) {
    input_of_column_.push_back(std::ranges::find(schema.inputs, columns_[i]) - schema.inputs.begin());
  }
  for (const std::string& device : pinned) {
    if (devices_.try_emplace(device, std::make_unique<Followed>()).second) pinned_.push_back(device);
  }
}

void LiveFeed::OnResults(std::span<const Result> results) {
  const std::lock_guard lock(mutex_);
  const Nanos now = WallTime();
  for (const Result& result : results) {
    const bool closed_by_clock = result.row_time != kNoTime && result.id.empty();
    if (!closed_by_clock) last_answer_ = now;
    if (result.outcome != Outcome::kAccepted) continue;
    const Nanos time = resampled_ ? result.row_time : result.time;
    if (result.alert) {
      alerts_.push_front({result.device, time, result.anomaly});
      if (alerts_.size() > kMostAlerts) alerts_.pop_back();
    }
    auto found = devices_.find(result.device);
    if (found == devices_.end()) {
      if (devices_.size() >= kMostListed) continue;
      found = devices_.try_emplace(result.device).first;
      if (followed_.size() < kMostFollowed) found->second = StartFollowing(result.device);
    }
    if (found->second == nullptr || time == kNoTime) continue;
    Followed& followed = *found->second;
    // A query overtakes results that are on their way here.
    if (std::exchange(followed.only_seed, false) && time <= followed.trace.past.back().time) followed.trace = {};
    Append(time, resampled_ ? result.row_inputs : result.inputs, result, followed.trace);
  }
}

void LiveFeed::OnForgotten(const std::string& device) {
  const std::lock_guard lock(mutex_);
  devices_.erase(device);
  if (std::ranges::count(pinned_, device) > 0) devices_[device] = std::make_unique<Followed>();
  std::erase(followed_, device);
  std::erase_if(alerts_, [&](const Alert& alert) { return alert.device == device; });
}

void LiveFeed::Append(Nanos time, const std::vector<double>& inputs, const Result& result, Trace& trace) const {
  const size_t due = StepDue(time, trace);
  if (trace.past.size() == kMostPoints) trace.past.Pop();
  Point& point = trace.past.Push();
  point.time = time;
  point.anomaly = result.anomaly;
  point.alert = result.alert;
  const size_t columns = columns_.size();
  point.cells.resize(columns);
  if (schema_.kind().answer == AnswerForm::kNextTokens) {
    point.cells[0] = {.predicted = result.loss};
    return;
  }
  if (!schema_.kind().forecasts()) {
    for (size_t i = 0; i < columns; ++i) point.cells[i] = {.predicted = At(result.values, i)};
    return;
  }
  for (size_t i = 0; i < columns; ++i) {
    point.cells[i] = due * columns < trace.ahead.size() ? trace.ahead[due * columns + i] : Cell();
    point.cells[i].actual = At(inputs, input_of_column_[i]);
  }
  if (result.values.empty()) {  // `forecast_every` passed the sample over, so the last forecast stands
    DropSteps(due + 1, trace);
  } else {
    KeepForecast(result, trace);
  }
}

// Rows may be skipped, and an old forecast may have seen a gap, so their steps are found by time.
size_t LiveFeed::StepDue(Nanos time, Trace& trace) const {
  const std::vector<Nanos>& times = trace.ahead_times;
  if (resampled_) return times.empty() ? kMostSteps : std::ranges::find(times, time) - times.begin();
  if (times.empty() || times.size() == std::min<size_t>(schema_.horizon, kMostSteps)) return 0;
  const Nanos half_a_step = (times.front() - trace.past.back().time) / 2;
  return std::ranges::lower_bound(times, time - half_a_step) - times.begin();
}

void LiveFeed::KeepForecast(const Result& result, Trace& trace) const {
  const size_t columns = columns_.size(), horizon = schema_.horizon, steps = std::min(horizon, kMostSteps);
  trace.ahead.resize(steps * columns);
  for (size_t i = 0; i < columns; ++i) {
    for (size_t step = 0; step < steps; ++step) {
      const size_t at = i * horizon + step;
      trace.ahead[step * columns + i] = {kMissing, At(result.values, at), At(result.lower, at), At(result.upper, at)};
    }
  }
  const std::vector<Nanos>& times = result.forecast_times;
  trace.ahead_times.assign(times.begin(), times.begin() + std::min(steps, times.size()));
}

void LiveFeed::DropSteps(size_t count, Trace& trace) const {
  const auto drop = [](auto& list, size_t items) {
    list.erase(list.begin(), list.begin() + std::min(items, list.size()));
  };
  drop(trace.ahead, count * columns_.size());
  drop(trace.ahead_times, count);
}

LiveFeed::Followed* LiveFeed::Find(const std::string& device) {
  const auto found = devices_.find(device);
  return found == devices_.end() ? nullptr : found->second.get();
}

std::unique_ptr<LiveFeed::Followed> LiveFeed::StartFollowing(const std::string& device) {
  followed_.push_back(device);
  return std::make_unique<Followed>();
}

void LiveFeed::Follow(const Result& latest) {
  const std::lock_guard lock(mutex_);
  if (Find(latest.device) == nullptr) {
    if (followed_.size() == kMostFollowed) {
      const auto stalest =
          std::ranges::min_element(followed_, {}, [&](const std::string& device) { return Find(device)->read; });
      devices_[*stalest] = nullptr;
      if (devices_.size() >= kMostListed) devices_.erase(*stalest);
      followed_.erase(stalest);
    }
    devices_[latest.device] = StartFollowing(latest.device);
  }
  Followed& followed = *Find(latest.device);
  followed.read = ++reads_;
  if (!followed.trace.past.empty()) return;
  Append(latest.time, latest.inputs, latest, followed.trace);
  followed.only_seed = true;
}

std::optional<LiveFeed::Trace> LiveFeed::Read(const std::string& device) {
  const std::lock_guard lock(mutex_);
  Followed* const followed = Find(device);
  if (followed == nullptr || followed->trace.past.empty()) return std::nullopt;
  followed->read = ++reads_;
  return followed->trace;
}

std::optional<LiveFeed::Point> LiveFeed::Latest(const std::string& device) {
  const std::lock_guard lock(mutex_);
  Followed* const followed = Find(device);
  if (followed == nullptr || followed->trace.past.empty()) return std::nullopt;
  return followed->trace.past.back();
}

std::vector<std::string> LiveFeed::devices() const {
  std::vector<std::string> names;
  const std::lock_guard lock(mutex_);
  names.reserve(devices_.size());
  for (const auto& [name, followed] : devices_) {
    if (followed == nullptr || !followed->trace.past.empty()) names.push_back(name);  // a pinned one may never send
  }
  return names;
}

std::deque<LiveFeed::Alert> LiveFeed::alerts() const {
  const std::lock_guard lock(mutex_);
  return alerts_;
}

Nanos LiveFeed::last_answer() const {
  const std::lock_guard lock(mutex_);
  return last_answer_;
}

}  // namespace tidemill
