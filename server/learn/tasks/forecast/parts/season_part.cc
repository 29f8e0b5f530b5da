#include "learn/tasks/forecast/parts/season_part.h"

#include <algorithm>
#include <cmath>

#include "learn/memory/assured.h"
#include "learn/seasons/cycle.h"
#include "learn/seasons/fleet_mixer.h"
#include "learn/seasons/recipe.h"

namespace tidemill {
namespace {

using seasons::Frame;

// The mixer is taught one in this many outputs, but no more than one lesson for so many steps of `rehearsal`, and so
// few that a whole fleet has about kOpenLessons waiting for their outcome.
constexpr double kOutputsToALesson = 3, kRehearsalToALesson = 4, kOpenLessons = 3072;
constexpr double kHurriedShare = 1 / 64.0;  // of the first two limits
// A fleet of more targets than this has no lack of new lessons, and keeps fewer old ones.
constexpr uint64_t kFewTargets = 256;

constexpr uint32_t kUsesOfARecipe = 16;

// A lesson that waits for its outcome.
struct OpenLesson {
  uint64_t identity = 0;  // of its target
  Frame frame;
  seasons::FleetMixer::Trial trial = {};
  seasons::Lesson lesson;

  void Transfer(Archive& archive) {
    archive(identity, frame.zero, frame.scale, trial.pretrained, trial.learnt, lesson);
  }
};

struct SeasonState : PartState {
  struct Waiting {
    int64_t due = 0;
    std::unique_ptr<OpenLesson> open = std::make_unique<OpenLesson>();

    void Transfer(Archive& archive) { archive(due, *open); }
  };

  // Only of a device that has seasons.
  struct Extras {
    DueClock clock;
    std::vector<Waiting> waiting;
    std::vector<seasons::Recipe> recipes;  // by target, or none
  };

  Extras& extras() { return *(held != nullptr ? held : held = std::make_unique<Extras>()); }

  seasons::DeviceCycle cycle;
  std::unique_ptr<Extras> held;
};

class SeasonPart final : public ForecastPart {
 public:
  SeasonPart(const LearnerOptions& options, Mixer& mixer)
      : on_(options.seasons && options.blend),
        horizon_(options.schema.horizon),
        known_(options.schema.known_ahead.size()),
        most_lessons_(options.training.rehearsal / kRehearsalToALesson),
        cycles_(options),
        mixer_(mixer, options.training.seed),
        positions_(horizon_) {
    for (const std::string& target : options.schema.targets) {
      identities_.push_back(StableHash(target));
      turns_.push_back(TurnOf(options, target));
    }
    for (int step = 1; step <= horizon_; ++step) inverse_roots_.push_back(1 / std::sqrt(static_cast<float>(step)));
    values_.resize(identities_.size());
  }

  std::unique_ptr<PartState> NewDevice() const override { return on_ ? std::make_unique<SeasonState>() : nullptr; }

  void Answer(std::span<const float> /*network*/, PartState* part_state, ForecastBasis& basis) override {
    basis.seasonal = false;
    if (!on_) return;
    auto& state = static_cast<SeasonState&>(*part_state);
    for (size_t target = 0; target < values_.size(); ++target) {
      const auto [actual, from, step, sign] = basis.targets[target];
      // A cyclic value is taken on the side of the circle where the device usually is.
      values_[target] = turns_[target] > 0 && !std::isnan(actual) ? from : actual;
    }
    cycles_.Add({basis.time, basis.spacing, basis.ticks, basis.query, values_, KnownAt(basis, 0)}, state.cycle);
    if (!HasSeasons(state.cycle, basis)) return state.held.reset();
    std::vector<seasons::Recipe>& recipes = state.extras().recipes;
    SettleLessons(basis, state);
    if (horizon_ > 1 || known_ > 0 || state.cycle.memory->samples_in_slot() < kUsesOfARecipe / 2.0) {
      recipes.clear();
      RunMixer(state.cycle, basis);
      SetLessons(basis, 1, state);
    } else if (const bool due = (state.cycle.samples + basis.key) % kUsesOfARecipe == 0;
               due || !FollowRecipes(state, basis)) {
      RunMixer(state.cycle, basis);
      recipes.assign(values_.size(), {});
      for (size_t i = 0; i < ready_.size(); ++i) recipes[ready_[i].target] = {forecasts_[i], ready_[i].frame};
      if (due) SetLessons(basis, kUsesOfARecipe, state);
    }
  }

  void Revise(const PartState* state, ForecastBasis& basis) override {
    if (!on_) return;
    const seasons::DeviceCycle& cycle = static_cast<const SeasonState*>(state)->cycle;
    if (HasSeasons(cycle, basis)) RunMixer(cycle, basis);
  }

  DeviceHistory Past(const PartState* state, Nanos time) const override {
    return on_ ? cycles_.Past(static_cast<const SeasonState*>(state)->cycle, time) : DeviceHistory();
  }

  void Forget(PartState* state) override {
    if (on_) cycles_.Forget(static_cast<SeasonState*>(state)->cycle);
  }

  // A quarter is for old lessons, which a checkpoint and a growing list each copy.
  void SetSpareBytes(uint64_t bytes) override {
    most_kept_ = std::clamp<uint64_t>(bytes / 4 / (3 * sizeof(seasons::Lesson)), kAssuredLessons,
                                      seasons::FleetMixer::kMostKept);
    cycles_.SetSpareBytes(bytes - bytes / 4);
  }

  void ReadStats(LearnerStats& stats) const override {
    stats.seasonal_devices = cycles_.in_use();
    stats.season_bytes = cycles_.room().used();
    stats.seasons_refused = cycles_.room().refused();
    stats.mixer_trust = cycles_.in_use() > 0 ? mixer_.trust() : kMissing;
    if (cycles_.in_use() == 0) stats.parts[kSeasonsPart] = {};
  }

  uint64_t grown_bytes() const override { return cycles_.room().used() + mixer_.bytes(); }

  void Transfer(Archive& archive, const Renamings& /*names*/) override { mixer_.Transfer(archive); }

  // With seasons turned off, what was stored of them is read and let go.
  void Transfer(Archive& archive, const Renamings& names, PartState* part_state) override {
    bool stored = on_;
    archive(stored);
    if (!stored) return;
    SeasonState dropped;
    SeasonState& state = on_ ? static_cast<SeasonState&>(*part_state) : dropped;
    cycles_.Transfer(archive, names, state.cycle);
    bool held = state.held != nullptr;
    archive(held);
    if (held) {
      auto& [clock, waiting, recipes] = state.extras();
      archive(clock);
      waiting.resize(archive.Count(waiting.size(), sizeof(seasons::Lesson)));
      archive.Each(waiting);
      recipes.resize(archive.Count(recipes.size(), sizeof(MixerForecast)));
      archive.Each(recipes);
      if (!names.targets.same() || recipes.size() != values_.size()) recipes.clear();
    }
    if (!on_) cycles_.Forget(dropped.cycle);
  }

 private:
  struct Ready {
    size_t target;
    Frame frame;
  };
  // From the mixer's units for one target to the blend's, at the first step.
  struct Conversion {
    size_t target;
    float zero, scale;
  };

  std::span<const double> KnownAt(const ForecastBasis& basis, int step) const {
    return std::span(basis.known).subspan(step * known_, known_);
  }

  // Notes that in `basis`.
  bool HasSeasons(const seasons::DeviceCycle& cycle, ForecastBasis& basis) {
    basis.seasonal = cycle.memory != nullptr && (cycle.period > 0 || basis.time != kNoTime);
    if (!basis.seasonal) return false;
    basis.timed = cycle.period == 0 && !basis.times.empty();
    basis.has_days = cycles_.FollowsDays(cycle);
    basis.outlooks.resize(values_.size() * horizon_);
    cycles_.Positions(cycle, basis.time, basis.times, positions_);
    return true;
  }

  // A target that is not ready is given no outlook.
  bool CheckReady(const seasons::Memory& memory, size_t target, ForecastBasis& basis) const {
    if (memory.profiles().track(target).ready() && basis.targets[target].step > 0) return true;
    std::fill_n(&basis.outlooks[target * horizon_], horizon_, SeasonalOutlook{{NAN}, NAN, NAN});
    return false;
  }

  void RunMixer(const seasons::DeviceCycle& cycle, ForecastBasis& basis) {
    const seasons::Memory& memory = *cycle.memory;
    ready_.clear();
    origins_.resize(values_.size());
    for (size_t target = 0; target < values_.size(); ++target) {
      if (CheckReady(memory, target, basis))
        ready_.push_back({target, memory.Describe(target, identities_[target], origins_[ready_.size()])});
    }
    if (ready_.empty()) return;

    const auto steps = static_cast<size_t>(basis.steps);
    steps_.resize(ready_.size() * steps);
    forecasts_.resize(steps_.size());
    seasons::Outlook outlook;
    for (int step = 0; step < basis.steps; ++step) {
      memory.Look(positions_[step], step + 1, KnownAt(basis, step + 1), outlook);
      for (size_t i = 0; i < ready_.size(); ++i)
        memory.Describe(ready_[i].target, ready_[i].frame, outlook, steps_[i * steps + step]);
    }
    mixer_.Predict(std::span(origins_).first(ready_.size()), steps_, forecasts_);
    for (size_t i = 0, row = 0; i < ready_.size(); ++i) {
      const Conversion conversion = ConversionOf(ready_[i], basis);
      for (int step = 0; step < basis.steps; ++step, ++row) {
        const auto& [inputs, experts, unit] = steps_[row];
        Write(conversion, step, forecasts_[row],
              inputs[seasons::kDayUnseenInput] == 0 ? experts[seasons::kYesterday] : NAN,
              inputs[seasons::kWeekUnseenInput] == 0 ? experts[seasons::kLastWeek] : NAN, basis);
      }
    }
  }

  // False if the mixer is needed.
  bool FollowRecipes(const SeasonState& state, ForecastBasis& basis) const {
    const std::vector<seasons::Recipe>& recipes = state.held->recipes;
    if (recipes.empty() || basis.ticks > 1) return false;
    const seasons::Profiles& profiles = state.cycle.memory->profiles();
    const seasons::Place place = profiles.PlaceOf(positions_[0]);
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

  Conversion ConversionOf(const Ready& ready, const ForecastBasis& basis) const {
    const auto& [target, frame] = ready;
    const ForecastBasis::Target& now = basis.targets[target];
    const double apart = frame.zero - now.from, per_step = 1 / now.step;
    const double zero = (turns_[target] > 0 ? std::remainder(apart, turns_[target]) : apart) * per_step;
    return {target, static_cast<float>(std::clamp(zero, -1e9, 1e9)),
            static_cast<float>(std::min(frame.scale * per_step, 1e9))};
  }

  // The baselines may be NaN.
  void Write(const Conversion& conversion, int step, const MixerForecast& forecast, float yesterday, float last_week,
             ForecastBasis& basis) const {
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

  void SettleLessons(const ForecastBasis& basis, SeasonState& state) {
    const DueClock& clock = state.held->clock;
    if (!basis.Advance(state.held->clock)) state.held->waiting.clear();
    std::erase_if(state.held->waiting, [&](const SeasonState::Waiting& waiting) {
      if (!clock.Reached(waiting.due)) return false;
      OpenLesson& open = *waiting.open;
      const size_t target = std::ranges::find(identities_, open.identity) - identities_.begin();
      if (!clock.Missed(waiting.due) && basis.training && target < values_.size() && !std::isnan(values_[target])) {
        open.lesson.SetActual((values_[target] - open.frame.zero) / open.frame.scale);
        const bool few = cycles_.in_use() * values_.size() <= kFewTargets;
        mixer_.Learn(open.lesson, open.trial, state.cycle.memory->profiles().track(target).days,
                     few ? most_kept_ : kAssuredLessons);
      }
      return true;
    });
  }

  // From the mixer's last run, which stands for so many `samples`.
  void SetLessons(const ForecastBasis& basis, double samples, SeasonState& state) {
    if (ready_.empty() || !basis.training) return;
    const double horizon = horizon_, targets = static_cast<double>(ready_.size());
    const double wanted =
        std::min(targets * basis.steps / kOutputsToALesson, most_lessons_) * (basis.hurried ? kHurriedShare : 1);
    const double rate = std::min(wanted, 2 * kOpenLessons / (static_cast<double>(cycles_.in_use()) * (horizon + 1)));
    const seasons::Memory& memory = *state.cycle.memory;
    Random random(Mix(basis.key + state.cycle.ticks));
    for (auto left = static_cast<int>(samples * rate + random.Uniform()); left > 0; --left) {
      const size_t ready = random.Below(ready_.size());
      const auto [target, frame] = ready_[ready];
      // Near steps are few, and differ most from each other.
      const double reach = random.Uniform();
      const int ahead = std::min(
          horizon_, static_cast<int>(random.Below(5) == 0 ? std::pow(horizon + 1, reach) : 1 + reach * horizon));
      seasons::Outlook outlook;
      MixerStep step;
      memory.Look(positions_[ahead - 1], ahead, KnownAt(basis, ahead), outlook);
      memory.Describe(target, frame, outlook, step);
      *state.held->waiting.emplace_back(basis.Due(state.held->clock, ahead - 1)).open = {
          identities_[target],
          frame,
          mixer_.Try(origins_[ready], step),
          {origins_[ready], step, memory.WeightOf(target, frame, ahead)}};
    }
  }

  const bool on_;
  const int horizon_;
  const size_t known_;
  const double most_lessons_;         // of a sample
  std::vector<uint64_t> identities_;  // by target; unlike their places, these outlast a change of the list
  std::vector<double> turns_;         // by target; 0 unless it is cyclic
  std::vector<float> inverse_roots_;
  seasons::Cycles cycles_;
  seasons::FleetMixer mixer_;
  size_t most_kept_ = seasons::FleetMixer::kMostKept;

  // Of the sample in hand.
  std::vector<double> values_, positions_;
  std::vector<Ready> ready_;
  std::vector<MixerOrigin> origins_;
  std::vector<MixerStep> steps_;
  std::vector<MixerForecast> forecasts_;
};

}  // namespace

std::unique_ptr<ForecastPart> MakeSeasonPart(const LearnerOptions& options, Mixer& mixer) {
  return std::make_unique<SeasonPart>(options, mixer);
}

}  // namespace tidemill
