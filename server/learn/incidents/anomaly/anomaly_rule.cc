#include "learn/incidents/anomaly/anomaly_rule.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "learn/incidents/anomaly/anomaly_summary.h"
#include "learn/incidents/wording.h"

namespace tidemill {
namespace {

constexpr double kUnitExcess = 0.2;  // has a strength of 1
// For an excess of how the input moves, which matters less than one of its level.
constexpr double kAbruptDiscount = 2.5;
constexpr double kFarthestExcess = 8;
constexpr double kWeakest = 0.2;  // below any threshold

// Strictness is the threshold's logarithm. It rises by kRise for an incident of under kClear times the threshold, and
// by kClearShare of that for a clearer one.
constexpr double kRise = 0.1, kClear = 2, kClearShare = 0.2;
constexpr double kLeastStrictness = -0.3, kMostStrictness = 1.8;
constexpr double kBudgetUsed = 0.65;  // which leaves room for the clear ones
// Over which each fades by two thirds.
constexpr double kExcusedMonths = 6, kRecordMonths = 0.5;

// Clear incidents that keep coming are the input's habit after this many, or after the first few if it always had them.
constexpr int kHabit = 16, kHabitFromTheStart = 4;
constexpr double kBreakInHabit = 10 * kDaySeconds;
constexpr double kFarWorse = 4;  // times an open incident's size

constexpr double kExcusedMargin = 1.5, kUsualGrowth = 4;
constexpr double kLeastRecord = 0.7, kRecordWidth = 0.3;

constexpr double kStillAway = 2.5;  // usual distances, at which an hour keeps an incident open
constexpr int kCalmHours = 3, kMostBlindHours = 18;
constexpr double kLongestEvent = 14 * kDaySeconds;
constexpr double kClearFault = 1;  // the excess of one whose return is watched for
constexpr uint8_t kMostRecurrences = 8;

double ScoreOfStrength(double strength) { return Envelopes::ScoreOf(strength * kUnitExcess); }

}  // namespace

size_t AnomalyRule::MostBytes() { return sizeof(Departures) + sizeof(Past) + sizeof(float) * 24 * UsualHours::kDays; }

double AnomalyRule::Threshold(double per_month) const {
  const double usual = std::pow(per_month, -0.25);
  return past_ ? usual * std::exp(past_->strictness) : usual;
}

bool AnomalyRule::UsualNow(double value, double distances) const {
  if (!departures_ || !departures_->usual()) return false;
  const UsualHours::Usual& usual = *departures_->usual();
  return std::abs(usual.Departure(value, Departures::kSlack * usual.within)) < distances;
}

double AnomalyRule::Novelty(const Step& step, const Moment& now) const {
  if (step.excess <= 0 || (step.envelopes.levels().Excess(step.value) != 0 && UsualNow(step.value))) return 0;
  // In its first days a device breaks records as it goes through its cycle.
  const double youth = 1 + kDaySeconds / (now.age + kDaySeconds / 4);
  return step.excess / (kUnitExcess * youth * (step.envelopes.level_is_worst() ? 1 : kAbruptDiscount));
}

double AnomalyRule::Recurrence(double value, const Moment& now) const {
  const Event& last = past_->event;
  if (std::abs(last.beyond) < kClearFault || last.recurrences >= kMostRecurrences ||
      now.age - last.last_seen > kMonthSeconds)
    return 0;
  const double beyond = last.levels.Excess(value);
  if (beyond / last.beyond < 0.6) return 0;
  return UsualNow(value) ? 0 : std::min(std::abs(beyond), kFarthestExcess) / kUnitExcess;
}

float AnomalyRule::JudgeFully(const Step& step, const Moment& now, Ledger& ledger) {
  Past& past = past_.Made();
  if (const double months = (now.age - past.reviewed) / kMonthSeconds; months > 1e-3) {
    const auto fade = [&](float& figure, double span) { figure *= static_cast<float>(std::exp(-months / span)); };
    past.strictness =
        static_cast<float>(std::max(past.strictness - kRise * kBudgetUsed * step.per_month * months, kLeastStrictness));
    for (Excused& excused : past.excused) {
      fade(excused.size, kExcusedMonths);
      fade(excused.strength, kExcusedMonths);
    }
    fade(past.record, kRecordMonths);

    past.reviewed = now.age;
  }
  Departures::Evidence departure;
  if (now.hour >= 0) departure = departures_.Made().Add(step.value, now, past.open);

  const double recurrence = past.open ? 0 : Recurrence(step.value, now);
  const double strength = std::max({departure.strength, Novelty(step, now), recurrence});
  const bool knows_time = departures_ && departures_->usual();
  const double distance = step.value - (knows_time ? departures_->usual()->mean : step.envelopes.slow_level());
  const Excused& excused = past.excused[distance > 0];
  const bool worse =
      past.open && std::abs(distance) > (past.dismissed ? 2 : kFarWorse) * std::max(excused.size, past.event.size);
  if (worse &&
      (past.dismissed || (now.age > past.event.began + 8 * now.spacing && strength > Threshold(step.per_month)))) {
    past.open = past.dismissed = false;
    ledger.Resolve(IncidentKind::kAnomaly, step.name, step.value,
                   step.name + " has gone much further, which is a new incident");
  }
  if (!past.open && strength > kWeakest && !step.frozen && strength > Threshold(step.per_month) &&
      (strength > excused.strength || std::abs(distance) > excused.size))
    Open(step, departure, strength, recurrence > 0, now, ledger);
  if (past.open) {
    past.event.strength = std::max<float>(past.event.strength, strength);
    if (!past.dismissed) past.event.size = std::max<float>(past.event.size, std::min(std::abs(distance), 1e30));
    FollowEvent(step, departure, now);
    ResolveIfOver(step, now, ledger);
  }

  return departure.hours == Departures::kWeek ? step.excess : std::max(step.excess, ExcessOf(departure.strength, now));
}

// For the score, departures have an envelope of their own, since those of some inputs are far larger than others'.
float AnomalyRule::ExcessOf(double strength, const Moment& now) {
  Past& past = past_.Made();
  const double record = std::max<double>(past.record, kLeastRecord);
  if (strength <= record) return Envelopes::kInside;
  past.record = static_cast<float>(std::min(strength, 2 * record));
  const auto excess = static_cast<float>(std::min(kRecordWidth * (strength / record - 1), kFarthestExcess));
  if (excess < 2 * past.scored && now.age < past.scored_age + kDaySeconds / 2) return Envelopes::kInside;
  past.scored_age = now.age;
  return past.scored = excess;
}

void AnomalyRule::Open(const Step& step, const Departures::Evidence& departure, double strength, bool recurs,
                       const Moment& now, Ledger& ledger) {
  Event& event = past_->event;
  const Envelopes& envelopes = step.envelopes;
  Event fresh{.levels = envelopes.levels(), .quick_levels = envelopes.quick_levels()};
  if (recurs)
    fresh = {.levels = event.levels,
             .quick_levels = event.quick_levels,
             .beyond = event.beyond,
             .recurrences = static_cast<uint8_t>(event.recurrences + 1)};
  if (!recurs && !envelopes.settled()) fresh.recurrences = kMostRecurrences;
  event = fresh;
  past_->open = true;
  event.opened = now.time;
  event.began = event.last_seen = now.age;

  Incident incident{.input = step.name,
                    .kind = IncidentKind::kAnomaly,
                    .started = now.time,
                    .value = step.value,
                    .score = ScoreOfStrength(strength)};
  if (departure.strength <= std::min(strength / 2, 1.0)) {
    DescribeNovelty(envelopes, event.levels, recurs, incident);
  } else if (departure.hours == Departures::kWeek) {
    DescribeCreep(departures_->creep(), now, incident);
    event.creeps = event.seasonal = true;
  } else {
    DescribeDeparture(departure, /*never_negative=*/event.levels.low >= 0, now, incident);
    event.seasonal = true;
    event.value = departure.value;
  }
  event.above = incident.value > incident.expected;
  ledger.Open(std::move(incident));
}

void AnomalyRule::FollowEvent(const Step& step, const Departures::Evidence& departure, const Moment& now) {
  Event& event = past_->event;
  const double beyond = event.levels.Excess(step.value);
  if (std::abs(beyond) > std::abs(event.beyond) && event.recurrences == 0)
    event.beyond = static_cast<float>(std::clamp(beyond, -1e30, 1e30));
  // The old envelopes know nothing of seasons, so they soon give way to what does.
  const bool knows_time = departures_ && departures_->usual();
  const bool outside = beyond != 0 || (event.quick_levels.Excess(step.envelopes.quick_level()) != 0 &&
                                       (step.value > event.quick_levels.high || step.value < event.quick_levels.low));
  if (outside && now.age - event.began < (knows_time ? 1 : 7) * kDaySeconds) event.last_seen = now.age;
  if (knows_time && !UsualNow(step.value, kStillAway)) event.last_seen = now.age;
  if (!departure.hour_departure) return;

  const double away = event.above ? *departure.hour_departure : -*departure.hour_departure;
  if (away > kStillAway || -away > 2 * kStillAway || (event.creeps && departure.creep > 0.5)) {
    event.seasonal = true;
    event.last_seen = now.age;
    event.calm_hours = event.blind_hours = 0;
    if (away > 1.5 * kStillAway) event.value = departure.value;
    return;
  }
  // A load that is still off cannot be told from a healthy one at night.
  const bool blind = std::abs(departure.value - event.value) < departure.usual.below + departure.usual.above;
  if (blind && event.blind_hours < kMostBlindHours) {
    ++event.blind_hours;
  } else if (event.calm_hours < kCalmHours) {
    ++event.calm_hours;
  }
}

void AnomalyRule::ResolveIfOver(const Step& step, const Moment& now, Ledger& ledger) {
  Past& past = past_.Made();
  const Event& event = past.event;
  const double calm = now.age - event.last_seen,
               least = std::max(std::min(8 * now.spacing, kCalmHours * kHourSeconds), now.spacing);
  const bool hours_agree = !event.seasonal || event.calm_hours >= kCalmHours || calm > 2 * kDaySeconds;
  const bool over = hours_agree && calm >= std::max(least, std::min((event.last_seen - event.began) / 4, kDaySeconds));
  if (!over && now.age - event.began < std::max(kLongestEvent, 32 * now.spacing)) return;

  past.open = false;
  const bool clear = event.strength >= kClear * Threshold(step.per_month);
  past.strictness = static_cast<float>(std::min(past.strictness + kRise * (clear ? kClearShare : 1), kMostStrictness));
  const bool brief = now.age - event.began < 3 * kDaySeconds;
  if (departures_) departures_->Clear();
  if (departures_ && !brief) event.creeps ? departures_->AcceptLevel() : departures_->AcceptNextCalmLevel();
  if (event.levels.Excess(step.value) != 0) past.event.beyond = 0;
  if (std::exchange(past.dismissed, false)) ExcuseLatest();
  if (brief && event.strength * std::exp(past.strictness) >= kClear * Threshold(step.per_month))
    FollowHabit(step.per_month, now);
  ledger.Resolve(IncidentKind::kAnomaly, step.name, step.value,
                 absl::StrCat(step.name, " is ", Figure(step.value, event.levels.high - event.levels.low),
                              brief ? ", as usual again"
                                    : ", and after " + now.Span(now.age - event.began) + " no longer stands out"));
}

// A pump that runs now and then looks like a fault that recurs. Only its history can tell them apart.
void AnomalyRule::FollowHabit(double per_month, const Moment& now) {
  const Event& event = past_->event;
  Habit& habit = past_->habits[event.above];
  if (habit.count == 0 || event.began - habit.last > kBreakInHabit)
    habit = {.first = event.began, .learnt = habit.learnt};
  habit.last = event.began;
  habit.count = std::min(habit.count + 1, kHabit);
  const double apart = (habit.last - habit.first) / std::max(habit.count - 1, 1);
  const bool always = now.age > 2 * kDaySeconds && habit.first < 1.5 * apart + 3 * kDaySeconds;
  const bool again = habit.learnt && event.size < 3 * past_->excused[event.above].size;
  if (!again && (habit.count < (always ? kHabitFromTheStart : kHabit) || 3 * per_month * apart > kMonthSeconds)) return;
  habit.learnt = true;
  past_->excused[event.above].Cover(event.size, 1e9);
}

void AnomalyRule::Excused::Cover(double other_size, double other_strength) {
  size = std::max<float>(size, std::min(kExcusedMargin * other_size, 1e30));
  strength = std::max<float>(strength, kExcusedMargin * other_strength);
}

void AnomalyRule::ExcuseLatest() {
  Event& event = past_->event;
  past_->excused[event.above].Cover(event.size, event.strength);
  event.beyond = 0;
}

void AnomalyRule::Excuse(const Incident& incident, bool was_open) {
  Past& past = past_.Made();
  if (was_open) past.dismissed = true;
  if (was_open || incident.time == past.event.opened) return ExcuseLatest();
  // Only its opening is known, and its strength would have grown from there.
  const double distance = incident.value - incident.expected;
  if (std::isfinite(distance))
    past.excused[distance > 0].Cover(std::abs(distance),
                                     kUsualGrowth * Envelopes::ExcessOf(incident.score) / kUnitExcess);
}

}  // namespace tidemill
