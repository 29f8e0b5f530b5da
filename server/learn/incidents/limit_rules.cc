#include "learn/incidents/limit_rules.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "learn/incidents/wording.h"

namespace tidemill {
namespace {

// The default hysteresis is this many usual steps, but no more than this share of the limit.
constexpr double kHysteresisSteps = 4, kHysteresisShare = 0.05;
constexpr uint32_t kInsideForGood = 32;  // samples, after which the default hysteresis no longer holds it open
constexpr uint32_t kCalmForecasts = 3;
constexpr uint64_t kStepsBeforeForecasts = 32;
constexpr uint32_t kProofOfAMark = 3, kLongestProof = 10;
constexpr double kMarkLasts = 3 * kMonthSeconds;
// An input that has been exactly at its limit this often, and not beyond, is taken to be unable to pass it.
constexpr uint32_t kTouchesOfABound = 4, kMostTouches = 1000, kSamplesToForgetATouch = 64;
constexpr int64_t kUpdatesBeforePredictions = 8;  // until then they are mostly the random weights'

double NormalBelow(double deviations) { return std::erfc(-deviations / std::numbers::sqrt2) / 2; }

double DeviationsCovering(double coverage) {
  double deviations = 0;
  for (double step = 4; step > 1e-6; step /= 2)
    deviations += 2 * NormalBelow(deviations + step) - 1 < coverage ? step : 0;
  return deviations;
}

size_t PlaceOf(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) - names.begin();
}

}  // namespace

void LimitRules::Latch::Transfer(Archive& archive) {
  auto number = static_cast<uint8_t>(kind);
  archive(number, input, since, opened, passes, calm, touches, last, step, worst, marked, excused, proof, open,
          dismissed);
  kind = static_cast<IncidentKind>(number);
}

LimitRules::LimitRules(const LearnerOptions& options)
    : horizon_(options.schema.horizon),
      min_duration_(ToSeconds(options.alerts.min_duration)),
      probability_(options.alerts.forecast_probability),
      deviations_(DeviationsCovering(options.coverage)) {
  const Schema& schema = options.schema;
  const auto hysteresis = [&given = options.alerts.hysteresis](const std::string& name) {
    return given.contains(name) ? given.at(name) : kMissing;
  };
  for (const auto& [name, limit] : options.alerts.limits) {
    const size_t input = PlaceOf(schema.inputs, name), target = PlaceOf(schema.targets, name);
    const bool predicted = input == schema.inputs.size();
    Rule rule{IncidentKind::kLimit,
              name,
              predicted,
              predicted ? PlaceOf(schema.labels, name) : input,
              limit.min.value_or(-INFINITY),
              limit.max.value_or(INFINITY),
              hysteresis(name)};
    rules_.push_back(rule);
    if (!schema.kind().forecasts() || target == schema.targets.size()) continue;
    rule.kind = IncidentKind::kForecastLimit;
    rule.column = target;
    rules_.push_back(rule);
  }
  for (const auto& [name, probability] : options.alerts.classes) {
    rules_.push_back(
        {IncidentKind::kClass, name, true, PlaceOf(schema.classes, name), -INFINITY, probability, hysteresis(name)});
  }
}

LimitRules::Latches LimitRules::Arrange(const Latches& stored) const {
  Latches latches;
  latches.reserve(rules_.size());
  for (const Rule& rule : rules_) {
    const auto kept = std::ranges::find_if(
        stored, [&](const Latch& each) { return each.kind == rule.kind && each.input == rule.input; });
    latches.push_back(kept != stored.end() ? *kept : Latch{rule.kind, rule.input});
  }
  return latches;
}

Incident LimitRules::Rule::Draft(double value) const {
  return {.input = input,
          .kind = kind,
          .value = value,
          .lower = std::isinf(min) ? kMissing : min,
          .upper = std::isinf(max) ? kMissing : max};
}

bool LimitRules::Passes(double beyond, const Moment& now, Latch& latch) const {
  if (latch.passes++ == 0 && !latch.open) latch.since = now;
  latch.calm = 0;
  if (now.age > latch.marked + kMarkLasts) {
    latch.excused = 0;
    latch.proof = 1;
  }
  if (latch.open) latch.worst = std::max(latch.worst, beyond);
  const bool proved = beyond > latch.excused || (!latch.dismissed && latch.passes >= latch.proof);
  if (latch.open || !proved || now.SecondsSince(latch.since) < min_duration_ - 1e-6) return false;
  latch.worst = beyond;
  latch.opened = now.time;
  latch.dismissed = false;
  return latch.open = true;
}

double LimitRules::Hysteresis(const Rule& rule, double value, const Latch& latch) {
  if (!std::isnan(rule.hysteresis)) return rule.hysteresis;
  if (rule.kind == IncidentKind::kClass) return rule.max / 2;
  if (latch.calm >= kInsideForGood) return 0;
  const double limit = value - rule.min < rule.max - value ? rule.min : rule.max;
  return std::min({kHysteresisSteps * latch.step, limit != 0 ? kHysteresisShare * std::abs(limit) : INFINITY,
                   (rule.max - rule.min) / 4});
}

void LimitRules::JudgeValue(const Rule& rule, double value, const Moment& now, Latch& latch, Ledger& ledger) const {
  if (!std::isfinite(value)) return;
  const double last = std::exchange(latch.last, value), beyond = rule.Beyond(value);
  if (beyond >= 0) latch.touches = beyond > 0 ? 0 : std::min(latch.touches + 1, kMostTouches);
  if (beyond < 0 && latch.touches > 0 && (latch.calm + 1) % kSamplesToForgetATouch == 0) --latch.touches;
  const bool is_class = rule.kind == IncidentKind::kClass;
  const auto state = [&] {
    return is_class
               ? absl::StrCat("the probability of ", rule.input, " is ", Percentage(value))
               : absl::StrCat(rule.input, rule.predicted ? " is predicted to be " : " is ", Figure(value, 10 * beyond));
  };
  if (beyond > 0 || (is_class && beyond == 0)) {
    if (Passes(beyond, now, latch)) {
      const double limit = value < rule.min ? rule.min : rule.max;
      Incident incident = rule.Draft(value);
      incident.started = latch.since.time;
      incident.score = is_class ? value : 1;
      incident.summary = is_class ? absl::StrCat(state(), ", where ", Percentage(limit), " opens an incident")
                                  : absl::StrCat(state(), value < limit ? ", below" : ", above", " its limit of ",
                                                 Figure(limit, 1e-6 * limit));
      ledger.Open(std::move(incident));
    }
  } else {
    // A brief dip that stays within a given hysteresis does not start the least duration again.
    if (!(-beyond < rule.hysteresis) || latch.calm >= latch.passes) latch.passes = 0;
    ++latch.calm;
    if (-beyond >= Hysteresis(rule, value, latch)) {
      latch.dismissed = false;
      if (std::exchange(latch.open, false))
        ledger.Resolve(rule.kind, rule.input, value, state() + (is_class ? " now" : ", within its limits again"));
    }
  }
  // The leap out and back is no measure of its noise.
  if (const double size = std::abs(value - last); !std::isnan(size))
    latch.step = latch.step == 0 ? size : std::lerp(latch.step, std::min(size, 4 * latch.step), 1 / 16.0);
}

void LimitRules::JudgeForecast(const Rule& rule, const Result& result, double value, const Moment& now, Latch& latch,
                               Ledger& ledger) const {
  // The likeliest step is the least that the whole horizon's probability can be.
  double likeliest = 0, limit = 0;
  size_t first = horizon_;
  for (size_t step = 0, at = rule.column * horizon_; step < horizon_; ++step, ++at) {
    const double ahead = result.values[at];
    const double above = (ahead - rule.max) / (result.upper[at] - ahead + 1e-300);
    const double below = (rule.min - ahead) / (ahead - result.lower[at] + 1e-300);
    const double widths = std::max(above, below);
    if (!(widths > -2) || result.upper[at] == rule.max || result.lower[at] == rule.min) continue;  // a bound holds it
    const double probability = NormalBelow(widths * deviations_);
    likeliest = std::max(likeliest, probability);
    if (first < horizon_ || probability < probability_) continue;
    first = step;
    limit = above > below ? rule.max : rule.min;
  }
  if (first == horizon_) {
    latch.passes = 0;
    latch.calm = likeliest < probability_ / 2 ? latch.calm + 1 : 0;
    if (latch.calm < kCalmForecasts) return;
    latch.dismissed = false;
    if (std::exchange(latch.open, false))
      ledger.Resolve(rule.kind, rule.input, value, rule.input + " is no longer expected to pass its limit");
    return;
  }
  if (!Passes(likeliest, now, latch)) return;
  Incident incident = rule.Draft(value);
  incident.started = latch.since.time;
  incident.expected = result.values[rule.column * horizon_ + first];
  incident.score = incident.probability = likeliest;
  const bool timed = first < result.forecast_times.size() && now.time != kNoTime;
  if (timed) incident.forecast_time = result.forecast_times[first];
  incident.summary = absl::StrCat(
      rule.input, " is ", Figure(value, value - limit), limit == rule.max ? " and reaches " : " and falls to ",
      Figure(limit, 1e-6 * limit), " in about ",
      timed ? Lasting(ToSeconds(Between(now.time, incident.forecast_time))) : absl::StrCat(first + 1, " samples"),
      ", with a probability of ", Percentage(likeliest));
  ledger.Open(std::move(incident));
}

void LimitRules::Judge(const Result& result, uint64_t steps, const Moment& now, Latches& latches,
                       Ledger& ledger) const {
  for (size_t i = 0; i < rules_.size(); ++i) {
    const Rule& rule = rules_[i];
    if (rule.kind != IncidentKind::kForecastLimit) {
      const std::vector<double>& values = rule.predicted ? result.values : result.inputs;
      if (rule.column < values.size() && (!rule.predicted || result.model_step >= kUpdatesBeforePredictions))
        JudgeValue(rule, values[rule.column], now, latches[i], ledger);
    } else if (const Latch& own = latches[i - 1]; own.open || own.passes > 0 || own.dismissed) {
      latches[i].passes = 0;
      if (own.open && std::exchange(latches[i].open, false))
        ledger.Resolve(rule.kind, rule.input, own.last, rule.input + " has passed its limit");
    } else if (result.stale || own.touches >= kTouchesOfABound) {
      if (std::exchange(latches[i].open, false))
        ledger.Resolve(rule.kind, rule.input, kMissing, "the forecast of " + rule.input + " no longer holds");
    } else if (steps >= kStepsBeforeForecasts && !result.lower.empty() && !std::isnan(own.last)) {
      JudgeForecast(rule, result, own.last, now, latches[i], ledger);
    }
  }
}

void LimitRules::Excuse(const Incident& incident, bool was_open, double age, Latches& latches) {
  for (Latch& latch : latches) {
    if (latch.kind != incident.kind || latch.input != incident.input) continue;
    const double at_opening = incident.kind == IncidentKind::kForecastLimit
                                  ? incident.probability
                                  : std::fmax(incident.lower - incident.value, incident.value - incident.upper);
    latch.excused =
        std::fmax(latch.excused, 1.25 * (was_open || incident.time == latch.opened ? latch.worst : at_opening));
    latch.proof = std::min(latch.proof + kProofOfAMark, kLongestProof);
    latch.marked = age;
    if (!was_open) continue;
    latch.open = false;
    latch.dismissed = true;
  }
}

}  // namespace tidemill
