#include "learn/incidents/stuck_rule.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "learn/incidents/wording.h"

namespace tidemill {
namespace {

constexpr float kQuietStep = 0.06F;  // of the usual one
constexpr float kQuietDrift = 0.2F;  // likewise: how far a quiet run may wander in all
constexpr float kStillStuck = 0.5F;  // and how far once its incident is open
constexpr float kOverallMemory = 2048, kHabitDays = 12;
constexpr float kMostSurprise = 3;  // of one step, since quiet steps come in company
constexpr float kLeastSurprise = 15;
constexpr float kUsuallyQuiet = 0.75F;
constexpr float kOverRecord = 1.6F;
constexpr float kFewestSteps = 24;  // before it judges
constexpr double kRunRecordMonths = 3;

}  // namespace

void StuckRule::Habit::Add(float size, bool is_quiet, float memory) {
  count = std::min(count + 1, memory);
  const float rate = 1 / count;
  quiet += rate * ((is_quiet ? 1.0F : 0.0F) - quiet);
  if (is_quiet) return;
  // A leap moves it only so far, and one far too large gives way quickly.
  step = step == 0 ? size : step + std::max(rate, 1 / 32.0F) * (std::min(size, 4 * step) - step);
}

float StuckRule::Habit::Surprise() const {
  return std::min(-std::log((quiet * count + 0.3F) / (count + 0.3F + 0.3F * (1 - quiet))), kMostSurprise);
}

// The more samples a month has, the longer the runs that chance brings.
float StuckRule::Threshold(const Moment& now) const {
  const auto chances = static_cast<float>(std::log(std::max(kHourSeconds / now.spacing, 1.0)));
  return std::max(kLeastSurprise + 3 * chances, kOverRecord * run_->record());
}

void StuckRule::Judge(const std::string& name, double value, const Envelopes& envelopes, const Moment& now,
                      Ledger& ledger) {
  const double last = std::exchange(last_, value);
  if (std::isnan(last)) return;
  const auto size = static_cast<float>(std::min(std::abs(value - last), 1e30));
  Habit* const hour = now.hour < 0 ? nullptr : &hours_.Made()[now.hour % 24 + (IsWeekend(now.hour) ? 24 : 0)];
  const float step = hour != nullptr && hour->step > 0 ? std::min(hour->step, habit_.step) : habit_.step;
  const bool running = run_ && run_->steps > 0;
  const double drift = running ? std::abs(value - run_->value) : 0;
  const bool quiet = running && run_->open ? drift <= kStillStuck * habit_.step
                                           : size <= kQuietStep * step && drift <= kQuietDrift * habit_.step;
  // Most quiet runs are a step or two, and need no record.
  if (quiet && (run_ || size == 0 || habit_.quiet > 2 * kQuietStep || ++quiet_steps_ > 2)) {
    const Envelopes::Range levels = envelopes.levels();
    const double near = 0.05 * (levels.high - levels.low);
    const bool rests = std::abs(value) <= kQuietStep * habit_.step || value <= levels.low + near ||
                       (habit_.quiet > kUsuallyQuiet && value >= levels.high - near);
    Lengthen(name, value, rests, hour, now, ledger);
  } else if (running) {
    EndRun(name, value, now, ledger);
  }
  if (!quiet) quiet_steps_ = 0;
  if (run_ && run_->open) return;
  // A run that is already suspect must not make itself usual.
  const bool suspect = run_ && run_->surprise > 2 * kMostSurprise;
  if (!suspect) habit_.Add(size, quiet, kOverallMemory);
  if (hour == nullptr) return;
  const auto per_hour = static_cast<float>(std::max(kHourSeconds / now.spacing, 1.0));
  if (!suspect || hour->count < per_hour) hour->Add(size, quiet, kHabitDays * per_hour);
}

void StuckRule::Lengthen(const std::string& name, double value, bool rests, const Habit* hour, const Moment& now,
                         Ledger& ledger) {
  Run& run = run_.Made();
  if (run.steps++ == 0) {
    run.value = value;
    run.rests = rests;
    run.began = now.Ago(now.spacing);
  }
  if (run.open || habit_.count < kFewestSteps || habit_.step == 0) return;
  // An input that rests may do so at any time of day that it has not been seen at yet.
  const bool hour_known = hour != nullptr && hour->count * now.spacing >= 1.9 * std::max(kHourSeconds, now.spacing);
  const float overall = habit_.Surprise(), by_hour = hour_known ? hour->Surprise() : 0;
  if (!run.rests) {
    run.surprise += hour_known && hour->quiet > 0.25F ? by_hour : std::max(by_hour, overall);
  } else if ((hour_known || now.time == kNoTime) && habit_.quiet < kUsuallyQuiet) {
    run.surprise += hour_known ? by_hour : overall;
  } else if (hour_known && hour->quiet < 0.25F) {
    run.surprise += by_hour;
  }
  const float threshold = Threshold(now);
  run.frozen = !run.rests && run.surprise > threshold / 4;
  if (run.surprise < threshold) return;
  run.open = true;
  run.opened_at = run.steps;
  run.opened = now.time;
  ledger.Open({.input = name,
               .kind = IncidentKind::kStuck,
               .started = run.began.time,
               .value = value,
               .score = ScoreAgainst(run.surprise, threshold),
               .summary = absl::StrCat(name, " has stayed at ", Figure(value, habit_.step), " for ",
                                       now.Since(run.began), ", where it usually moves by about ",
                                       Figure(hour_known && hour->step > 0 ? hour->step : habit_.step),
                                       " from one sample to the next")});
}

void StuckRule::EndRun(const std::string& name, double value, const Moment& now, Ledger& ledger) {
  Run& run = run_.Made();
  if (run.surprise > 0) {
    const auto kept = static_cast<float>(std::exp((run.ended - now.age) / (kRunRecordMonths * kMonthSeconds)));
    for (float& record : run.records) record *= kept;
    run.ended = now.age;
  }
  if (run.open) {
    run.last_surprise = run.WholeSurprise();
    run.last_rested = run.rests;
    // An input that often pauses gets more patience each time. One that seldom does has no excuse.
    const bool often =
        (run.rests && habit_.quiet > 0.15F) || (run.resolved > 0 && run.began.age - run.resolved < kDaySeconds / 4);
    if (often) run.record() = std::clamp(run.last_surprise, 1.3F * Threshold(now), 4 * Threshold(now)) / kOverRecord;
    run.resolved = now.age;
    ledger.Resolve(IncidentKind::kStuck, name, value,
                   absl::StrCat(name, " is moving again, after ", now.Since(run.began)));
  } else {
    run.record() = std::max(run.record(), run.surprise);
  }
  run.surprise = 0;
  run.steps = 0;
  run.open = run.frozen = false;
}

void StuckRule::Excuse(const Incident& incident, bool was_open) {
  Run& run = run_.Made();
  float& record = run.records[was_open ? run.rests : run.last_rested];
  const float earlier =
      incident.time == run.opened ? run.last_surprise : std::max(record, kLeastSurprise) * kOverRecord;
  record = std::max(record, was_open ? 2 * run.WholeSurprise() : earlier);
  if (!was_open) return;
  run.open = run.frozen = false;
  run.surprise = 0;
}

}  // namespace tidemill
