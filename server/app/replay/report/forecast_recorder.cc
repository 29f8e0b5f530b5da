#include "app/replay/report/forecast_recorder.h"

#include <absl/time/civil_time.h>

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

// Partial readings of one time make up one step.
template <typename Steps>
void JoinStep(const TargetValues& now, Steps& steps) {
  if (steps.empty() || steps.back().position != now.position) return steps.push_back(now);
  for (size_t i = 0; i < now.values.size(); ++i) {
    if (!std::isnan(now.values[i])) steps.back().values[i] = now.values[i];
  }
}

void FollowUp(const TargetValues& now, RecordedForecast& forecast) {
  if (now.position < forecast.actual.back().position) return;
  const Position end = forecast.positions.back();
  forecast.over = forecast.over || now.position >= end;
  // A device may speed up by any factor.
  const bool room = forecast.actual.size() < 4 * (forecast.positions.size() + forecast.lead());
  if (room && now.position <= Later(end, forecast.spacing() / 2)) JoinStep(now, forecast.actual);
}

bool Followed(const RecordedForecast& forecast) { return forecast.actual.back().position > forecast.origin; }

}  // namespace

ForecastRecorder::ForecastRecorder(const ReportPlan& plan, bool shown)
    : plan_(plan), shown_(shown), chosen_(shown ? plan.times.size() : 0) {}

void ForecastRecorder::Add(const Result& result) {
  TargetValues now{plan_.timed ? plan_.TimeOf(result) : ++steps_, {}};
  if (now.position == kNoTime) return;
  for (size_t i = 0; i < plan_.series; ++i) now.values[i] = plan_.ActualOf(result, i);
  Remember(now);
  for (RecordedForecast& forecast : spread_.items()) FollowUp(now, forecast);
  for (std::optional<RecordedForecast>& forecast : chosen_) {
    if (forecast) FollowUp(now, *forecast);
  }
  if (open_) {
    FollowUp(now, *open_);
    if (open_->over && Followed(*open_)) finished_ = open_;
    if (open_->over || now.position < open_->origin) open_.reset();
  }

  const Position horizon = plan_.schema.horizon;
  if (result.values.empty()) return;
  if (plan_.timed && (result.forecast_times.empty() || Between(now.position, result.forecast_times.back()) < horizon)) {
    return;
  }
  if (!open_) open_ = Record(result, now.position);
  for (size_t i = 0; i < chosen_.size(); ++i) {
    if (now.position <= plan_.times[i] && plan_.times[i] <= result.forecast_times.back()) {
      chosen_[i] = Record(result, now.position);
    }
  }
  if (!shown_ || !chosen_.empty()) return;
  if (RecordedForecast* kept = spread_.Next()) *kept = Record(result, now.position);
}

void ForecastRecorder::Remember(const TargetValues& now) {
  // What seems to lie ahead had a wrong time, or came before the clock was set back.
  while (!history_.empty() && history_.back().position > now.position) history_.pop_back();
  JoinStep(now, history_);
  if (history_.size() > kMostHistory) history_.pop_front();
}

RecordedForecast ForecastRecorder::Record(const Result& result, Position origin) const {
  const size_t horizon = plan_.schema.horizon, count = plan_.series * horizon;
  const auto drawn = [&](std::vector<double> numbers) {
    numbers.resize(count, kMissing);
    numbers.shrink_to_fit();
    return numbers;
  };
  RecordedForecast forecast{
      origin, result.forecast_times, drawn(result.values), drawn(result.lower), drawn(result.upper), drawn({})};
  if (!plan_.timed) {
    forecast.positions.clear();
    for (Position step = 1; step <= plan_.schema.horizon; ++step) forecast.positions.push_back(origin + step);
  }
  forecast.actual.assign(history_.end() - std::min(std::ssize(history_), forecast.lead() + 1), history_.end());
  for (size_t step = 0; plan_.timed && step < horizon; ++step) {
    const TargetValues* then = Near(SameTimeBefore(forecast.positions[step], origin), forecast.spacing() / 2);
    for (size_t i = 0; then != nullptr && i < plan_.series; ++i)
      forecast.yesterday[i * horizon + step] = then->values[i];
  }
  return forecast;
}

// Past a day ahead, yesterday was not yet known, so the last day that was is repeated.
Nanos ForecastRecorder::SameTimeBefore(Nanos time, Nanos origin) const {
  const absl::TimeZone::CivilInfo local = plan_.season_zone.At(absl::FromUnixNanos(time));
  for (int64_t days = std::max<int64_t>(1, Between(origin, time) / kDay);; ++days) {
    const absl::Time then = plan_.season_zone.At(local.cs - days * (kDay / kSecond)).pre + local.subsecond;
    if (then <= absl::FromUnixNanos(origin)) return std::max(absl::ToUnixNanos(then), kNoTime + 1);
  }
}

const TargetValues* ForecastRecorder::Near(Position position, Position tolerance) const {
  const auto distance = [&](const TargetValues& step) { return std::abs(Between(position, step.position)); };
  auto nearest = std::ranges::lower_bound(history_, position, {}, &TargetValues::position);
  if (nearest == history_.end() || (nearest != history_.begin() && distance(nearest[-1]) < distance(*nearest))) {
    --nearest;
  }
  return distance(*nearest) <= tolerance ? &*nearest : nullptr;
}

std::vector<const RecordedForecast*> ForecastRecorder::Spread() const {
  std::vector<const RecordedForecast*> whole, spread;
  for (const RecordedForecast& forecast : spread_.items()) {
    if (forecast.over && Followed(forecast)) whole.push_back(&forecast);
  }
  if (whole.empty() && !spread_.items().empty()) whole.push_back(&spread_.items().front());
  const size_t count = std::min(whole.size(), kSpread);
  spread.reserve(count);
  for (size_t i = 1; i <= count; ++i) spread.push_back(whole[i * whole.size() / count - 1]);
  return spread;
}

const RecordedForecast* ForecastRecorder::Latest() const {
  return finished_ ? &*finished_ : open_ && Followed(*open_) ? &*open_ : nullptr;
}

}  // namespace tidemill
