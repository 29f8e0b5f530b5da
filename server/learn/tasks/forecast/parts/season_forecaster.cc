#include "learn/tasks/forecast/parts/season_forecaster.h"

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

using seasons::Frame;

// The mixer is taught one in this many outputs, but no more than one lesson for so many steps of `rehearsal`, and so
// few that a whole fleet has about kOpenLessons waiting for their outcome.
constexpr double kOutputsToALesson = 3, kRehearsalToALesson = 4, kOpenLessons = 3072;
// Under load the first two limits fall to this share, but only once the mixer has had these many updates. It gains far
// more from its first lessons than from any later ones.
constexpr double kHurriedShare = 1 / 64.0, kYoungUpdates = 8192;

constexpr uint32_t kUsesOfARecipe = 16;

}  // namespace

SeasonForecaster::SeasonForecaster(const LearnerOptions& options, const seasons::Cycles& cycles,
                                   const seasons::FleetMixer& fleet, Shards& shards, size_t shard,
                                   Inbox<SettledLesson>& settled)
    : horizon_(options.schema.horizon),
      known_(options.schema.known_ahead.size()),
      most_lessons_(options.training.rehearsal / kRehearsalToALesson),
      cycles_(cycles),
      fleet_(fleet),
      shards_(shards),
      shard_(shard),
      settled_(settled) {
  for (const std::string& target : options.schema.targets) {
    identities_.push_back(StableHash(target));
    turns_.push_back(TurnOf(options, target));
  }
  for (int step = 1; step <= horizon_; ++step) inverse_roots_.push_back(1 / std::sqrt(static_cast<float>(step)));
}

SeasonForecaster::Slot& SeasonForecaster::Begin(const ForecastBasis& basis) {
  if (basis.slot == 0) {
    for (Questions& questions : questions_) {
      questions.origins_used = questions.steps_used = 0;
      questions.answered = false;
    }
  }
  while (slots_.size() <= basis.slot)
    slots_.push_back({std::vector<double>(identities_.size()), std::vector<double>(horizon_)});
  Slot& slot = slots_[basis.slot];
  slot.asked = slot.makes_recipes = false;
  slot.stands_for = 0;
  return slot;
}

void SeasonForecaster::Prepare(SeasonState& state, ForecastBasis& basis) {
  Slot& slot = Begin(basis);
  for (size_t target = 0; target < slot.values.size(); ++target) {
    const double actual = basis.targets.actuals[target];
    // A cyclic value is taken on the side of the circle where the device usually is.
    slot.values[target] = turns_[target] > 0 && !std::isnan(actual) ? basis.targets.readings.level[target] : actual;
  }
  cycles_.Add({basis.time, basis.spacing, basis.ticks, basis.query, basis.place.rank, slot.values, KnownAt(basis, 0)},
              state.cycle, counts_);
  if (!HasSeasons(state.cycle, basis)) return state.held.reset();
  std::vector<seasons::Recipe>& recipes = state.extras().recipes;
  SettleLessons(basis, state);
  if (horizon_ > 1 || known_ > 0 || state.cycle.memory->samples_in_slot() < kUsesOfARecipe / 2.0) {
    recipes.clear();
    slot.stands_for = 1;
    AskMixer(*state.cycle.memory, basis);
  } else if (const bool due = (state.cycle.samples + basis.key) % kUsesOfARecipe == 0;
             due || !FollowRecipes(state, basis)) {
    slot.makes_recipes = true;
    slot.stands_for = due ? kUsesOfARecipe : 0;
    AskMixer(*state.cycle.memory, basis);
  }
}

void SeasonForecaster::Answer(SeasonState& state, ForecastBasis& basis) {
  const Slot& slot = slots_[basis.slot];
  if (!slot.asked) return;
  ReadMixer(basis);
  if (slot.makes_recipes) {
    std::vector<seasons::Recipe>& recipes = state.held->recipes;
    recipes.assign(identities_.size(), {});
    for (size_t i = 0; i < slot.ready.size(); ++i)
      recipes[slot.ready[i].target] = {QuestionsOf(basis).forecasts[slot.first_step + i], slot.ready[i].frame};
  }
  if (slot.stands_for > 0 && !slot.ready.empty() && basis.training) SetLessons(basis, state);
}

void SeasonForecaster::Revise(const SeasonState& state, ForecastBasis& basis) {
  Begin(basis);
  if (!HasSeasons(state.cycle, basis)) return;
  AskMixer(*state.cycle.memory, basis);
  ReadMixer(basis);
}

bool SeasonForecaster::HasSeasons(const seasons::DeviceCycle& cycle, ForecastBasis& basis) {
  basis.seasonal = cycle.memory != nullptr && (cycle.period > 0 || basis.time != kNoTime);
  if (!basis.seasonal) return false;
  basis.timed = cycle.period == 0 && !basis.times.empty();
  basis.has_days = cycles_.FollowsDays(cycle);
  basis.outlooks.resize(identities_.size() * horizon_);
  cycles_.Positions(cycle, basis.time, basis.times, slots_[basis.slot].positions);
  return true;
}

bool SeasonForecaster::CheckReady(const seasons::Memory& memory, size_t target, ForecastBasis& basis) const {
  if (memory.profiles().track(target).ready() && basis.targets[target].step > 0) return true;
  std::fill_n(&basis.outlooks[target * horizon_], horizon_, SeasonalOutlook{{NAN}, NAN, NAN});
  return false;
}

void SeasonForecaster::AskMixer(const seasons::Memory& memory, ForecastBasis& basis) {
  Slot& slot = slots_[basis.slot];
  Questions& questions = QuestionsOf(basis);
  slot.asked = true;
  slot.first_origin = questions.origins_used;
  slot.first_step = questions.steps_used;
  slot.ready.clear();
  questions.origins.resize(std::max(questions.origins.size(), slot.first_origin + identities_.size()));
  for (size_t target = 0; target < identities_.size(); ++target) {
    if (!CheckReady(memory, target, basis)) continue;
    slot.ready.push_back(
        {target, memory.Describe(target, identities_[target], questions.origins[questions.origins_used++])});
  }
  if (slot.ready.empty()) return;

  const auto steps = static_cast<size_t>(basis.steps);
  questions.steps_used += slot.ready.size() * steps;
  questions.steps.resize(std::max(questions.steps.size(), questions.steps_used));
  seasons::Outlook outlook;
  for (int step = 0; step < basis.steps; ++step) {
    memory.Look(slot.positions[step], step + 1, KnownAt(basis, step + 1), outlook);
    for (size_t i = 0; i < slot.ready.size(); ++i) {
      memory.Describe(slot.ready[i].target, slot.ready[i].frame, outlook,
                      questions.steps[slot.first_step + i * steps + step]);
    }
  }
}

void SeasonForecaster::ReadMixer(ForecastBasis& basis) {
  const Slot& slot = slots_[basis.slot];
  if (slot.ready.empty()) return;
  Questions& questions = QuestionsOf(basis);
  if (!std::exchange(questions.answered, true)) {
    questions.forecasts.resize(questions.steps.size());
    shards_.mixer(shard_).Predict(fleet_.weights(), std::span(questions.origins).first(questions.origins_used),
                                  std::span(questions.steps).first(questions.steps_used),
                                  std::span(questions.forecasts).first(questions.steps_used));
  }
  for (size_t i = 0, row = slot.first_step; i < slot.ready.size(); ++i) {
    const Conversion conversion = ConversionOf(slot.ready[i], basis);
    for (int step = 0; step < basis.steps; ++step, ++row) {
      const auto& [inputs, experts, unit] = questions.steps[row];
      Write(conversion, step, questions.forecasts[row],
            inputs[seasons::kDayUnseenInput] == 0 ? experts[seasons::kYesterday] : NAN,
            inputs[seasons::kWeekUnseenInput] == 0 ? experts[seasons::kLastWeek] : NAN, basis);
    }
  }
}

bool SeasonForecaster::FollowRecipes(const SeasonState& state, ForecastBasis& basis) const {
  const std::vector<seasons::Recipe>& recipes = state.held->recipes;
  if (recipes.empty() || basis.ticks > 1) return false;
  const seasons::Profiles& profiles = state.cycle.memory->profiles();
  const seasons::Place place = profiles.PlaceOf(slots_[basis.slot].positions[0]);
  seasons::Profiles::Reading reading;
  MixerForecast forecast;
  for (size_t target = 0; target < recipes.size(); ++target) {
    if (!CheckReady(*state.cycle.memory, target, basis)) continue;
    const seasons::Profiles::Track& track = profiles.track(target);
    if (!recipes[target].Suits(track)) return false;
    profiles.Read(target, place, 0, reading);
    const Frame frame = recipes[target].Follow(track, reading, forecast);
    const auto baseline = [&](seasons::Expert expert, bool unseen) {
      return unseen ? NAN : (reading.experts[expert] - track.last) / frame.scale;
    };
    Write(ConversionOf({target, frame}, basis), 0, forecast, baseline(seasons::kYesterday, reading.day_unseen),
          baseline(seasons::kLastWeek, reading.week_unseen), basis);
  }
  return true;
}

SeasonForecaster::Conversion SeasonForecaster::ConversionOf(const Ready& ready, const ForecastBasis& basis) const {
  const auto& [target, frame] = ready;
  const ForecastBasis::Target& now = basis.targets[target];
  const double apart = frame.zero - now.from, per_step = 1 / now.step;
  const double zero = (turns_[target] > 0 ? std::remainder(apart, turns_[target]) : apart) * per_step;
  return {target, static_cast<float>(std::clamp(zero, -1e9, 1e9)),
          static_cast<float>(std::min(frame.scale * per_step, 1e9))};
}

void SeasonForecaster::Write(const Conversion& conversion, int step, const MixerForecast& forecast, float yesterday,
                             float last_week, ForecastBasis& basis) const {
  const size_t output = conversion.target * horizon_ + step;
  const float shift = conversion.zero * inverse_roots_[step], factor = conversion.scale * inverse_roots_[step];
  const auto converted = [=](float value) { return shift + factor * value; };
  SeasonalOutlook& outlook = basis.outlooks[output];
  basis.parts[kSeasonsPart][output] = converted(forecast.mean);
  std::ranges::transform(forecast.knots, outlook.knots.begin(), converted);
  if (!std::isfinite(converted(forecast.mean) + outlook.knots.front() + outlook.knots.back())) outlook.knots[0] = NAN;
  outlook.yesterday = converted(yesterday);
  outlook.last_week = converted(std::isnan(last_week) ? yesterday : last_week);
}

void SeasonForecaster::SettleLessons(const ForecastBasis& basis, SeasonState& state) {
  const std::vector<double>& values = slots_[basis.slot].values;
  const DueClock& clock = state.held->clock;
  std::vector<SeasonState::Waiting>& waiting = state.held->waiting;
  if (!basis.Advance(state.held->clock)) waiting.clear();
  for (auto& [due, open] : waiting) {
    if (!clock.Reached(due) || clock.Missed(due) || !basis.training) continue;
    const size_t target = std::ranges::find(identities_, open->identity) - identities_.begin();
    if (target == values.size() || std::isnan(values[target])) continue;
    open->lesson.SetActual((values[target] - open->frame.zero) / open->frame.scale);
    settled_.Post(basis.seat, {std::move(open), state.cycle.memory->profiles().track(target).days});
  }
  std::erase_if(waiting, [&](const SeasonState::Waiting& each) { return clock.Reached(each.due); });
}

void SeasonForecaster::SetLessons(const ForecastBasis& basis, SeasonState& state) {
  const Slot& slot = slots_[basis.slot];
  const double horizon = horizon_, targets = static_cast<double>(slot.ready.size());
  const double youth = kYoungUpdates / (1 + static_cast<double>(fleet_.updates()));
  const double wanted = std::min(targets * basis.steps / kOutputsToALesson, most_lessons_) *
                        (basis.hurried ? std::clamp(youth * youth, kHurriedShare, 1.0) : 1);
  const auto devices = static_cast<double>(std::max<int64_t>(cycles_.census().published().in_use, 1));
  const double rate = std::min(wanted, 2 * kOpenLessons / (devices * (horizon + 1)));
  const seasons::Memory& memory = *state.cycle.memory;
  Random random(Mix(basis.key + state.cycle.ticks));
  for (auto left = static_cast<int>(slot.stands_for * rate + random.Uniform()); left > 0; --left) {
    const size_t ready = random.Below(slot.ready.size());
    const auto [target, frame] = slot.ready[ready];
    // Near steps are few, and differ most from each other.
    const double reach = random.Uniform();
    const int ahead =
        std::min(horizon_, static_cast<int>(random.Below(5) == 0 ? std::pow(horizon + 1, reach) : 1 + reach * horizon));
    const MixerOrigin& origin = QuestionsOf(basis).origins[slot.first_origin + ready];
    seasons::Outlook outlook;
    MixerStep step;
    memory.Look(slot.positions[ahead - 1], ahead, KnownAt(basis, ahead), outlook);
    memory.Describe(target, frame, outlook, step);
    *state.held->waiting.emplace_back(basis.Due(state.held->clock, ahead - 1)).open = {
        identities_[target],
        frame,
        fleet_.Try(shards_.mixer(shard_), origin, step),
        {origin, step, memory.WeightOf(target, frame, ahead)}};
  }
}

}  // namespace tidemill
