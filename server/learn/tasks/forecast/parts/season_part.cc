#include "learn/tasks/forecast/parts/season_part.h"

#include <algorithm>
#include <cmath>

#include "learn/seasons/cycle.h"
#include "learn/seasons/fleet_mixer.h"

namespace tidemill {
namespace {

using seasons::Frame;

// The mixer is taught one in this many outputs, but no more than kMostLessons for each target of a sample, and so few
// that a whole fleet has about kOpenLessons waiting for their outcome.
TUNE(kOutputsToALesson, 24) TUNE(kMostLessons, 1) TUNE(kOpenLessons, 4096) constexpr double kHurriedShare = 0.25;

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
    uint64_t due = 0;  // in ticks
    std::unique_ptr<OpenLesson> open = std::make_unique<OpenLesson>();

    void Transfer(Archive& archive) { archive(due, *open); }
  };

  seasons::DeviceCycle cycle;
  std::vector<Waiting> waiting;
};

class SeasonPart final : public ForecastPart {
 public:
  SeasonPart(const LearnerOptions& options, Mixer& mixer)
      : on_(options.seasons && options.blend),
        horizon_(options.schema.horizon),
        known_(options.schema.known_ahead.size()),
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
    if (!state.waiting.empty()) SettleLessons(basis, state);
    Revise(&state, basis);
    if (basis.seasonal && basis.training) SetLessons(basis, state);
  }

  void Revise(const PartState* state, ForecastBasis& basis) override {
    if (!on_) return;
    const seasons::DeviceCycle& cycle = static_cast<const SeasonState*>(state)->cycle;
    basis.seasonal = cycle.memory != nullptr && (cycle.period > 0 || basis.time != kNoTime);
    if (!basis.seasonal) return;
    const seasons::Memory& memory = *cycle.memory;
    basis.outlooks.resize(values_.size() * horizon_);
    ready_.clear();
    origins_.resize(values_.size());
    for (size_t target = 0; target < values_.size(); ++target) {
      if (memory.profiles().track(target).ready() && basis.targets[target].step > 0) {
        ready_.push_back({target, memory.Describe(target, identities_[target], origins_[ready_.size()])});
      } else {
        std::fill_n(&basis.parts[kSeasonsPart][target * horizon_], horizon_, 0.0F);
        std::fill_n(&basis.outlooks[target * horizon_], horizon_, SeasonalOutlook{{NAN}, NAN, NAN});
      }
    }
    if (ready_.empty()) return;

    cycles_.Positions(cycle, basis.time, basis.times, positions_);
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
    for (size_t i = 0; i < ready_.size(); ++i) Convert(i, cycles_.FollowsDays(cycle), basis);
  }

  void Forget(PartState* state) override {
    if (on_) cycles_.Forget(static_cast<SeasonState*>(state)->cycle);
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
    state.waiting.resize(archive.Count(state.waiting.size(), sizeof(seasons::Lesson)));
    archive.Each(state.waiting);
    if (!on_) cycles_.Forget(dropped.cycle);
  }

 private:
  struct Ready {
    size_t target;
    Frame frame;
  };

  std::span<const double> KnownAt(const ForecastBasis& basis, int step) const {
    return std::span(basis.known).subspan(step * known_, known_);
  }

  // From the mixer's units to the blend's.
  void Convert(size_t ready, bool baselines, ForecastBasis& basis) const {
    const auto [target, frame] = ready_[ready];
    const ForecastBasis::Target& now = basis.targets[target];
    const double apart = frame.zero - now.from;
    const auto zero = static_cast<float>(
        std::clamp((turns_[target] > 0 ? std::remainder(apart, turns_[target]) : apart) / now.step, -1e9, 1e9));
    const auto scale = static_cast<float>(std::min(frame.scale / now.step, 1e9));
    for (int step = 0; step < basis.steps; ++step) {
      const size_t row = ready * basis.steps + step, output = target * horizon_ + step;
      const auto converted = [shift = zero * inverse_roots_[step], factor = scale * inverse_roots_[step]](float value) {
        return shift + factor * value;
      };
      const MixerForecast& forecast = forecasts_[row];
      const bool sound = std::isfinite(forecast.mean + forecast.knots.front() + forecast.knots.back());
      SeasonalOutlook& outlook = basis.outlooks[output];
      basis.parts[kSeasonsPart][output] = sound ? converted(forecast.mean) : 0;
      std::ranges::transform(forecast.knots, outlook.knots.begin(), converted);
      if (!sound) outlook.knots[0] = NAN;
      const auto& inputs = steps_[row].inputs;
      outlook.yesterday = baselines && inputs[seasons::kDayUnseenInput] == 0
                              ? converted(steps_[row].experts[seasons::kYesterday])
                              : NAN;
      outlook.last_week = baselines && inputs[seasons::kWeekUnseenInput] == 0
                              ? converted(steps_[row].experts[seasons::kLastWeek])
                              : NAN;
    }
  }

  void SettleLessons(const ForecastBasis& basis, SeasonState& state) {
    std::erase_if(state.waiting, [&](const SeasonState::Waiting& waiting) {
      if (waiting.due > state.cycle.ticks) return false;
      OpenLesson& open = *waiting.open;
      const size_t target = std::ranges::find(identities_, open.identity) - identities_.begin();
      if (waiting.due == state.cycle.ticks && basis.training && target < values_.size() &&
          !std::isnan(values_[target])) {
        open.lesson.SetActual((values_[target] - open.frame.zero) / open.frame.scale);
        mixer_.Learn(open.lesson, open.trial);
      }
      return true;
    });
  }

  void SetLessons(const ForecastBasis& basis, SeasonState& state) {
    if (ready_.empty()) return;
    const double horizon = horizon_,
                 open_at_rate_1 = static_cast<double>(cycles_.in_use() * values_.size()) * (horizon + 1) / 2;
    const double rate = std::min<double>({horizon / kOutputsToALesson, kMostLessons, kOpenLessons / open_at_rate_1}) *
                        (basis.hurried ? kHurriedShare : 1);
    const seasons::Memory& memory = *state.cycle.memory;
    Random random(Mix(basis.key + state.cycle.ticks));
    for (auto left = static_cast<int>(rate * static_cast<double>(ready_.size()) + random.Uniform()); left > 0; --left) {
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
      *state.waiting.emplace_back(state.cycle.ticks + ahead).open = {
          identities_[target],
          frame,
          mixer_.Try(origins_[ready], step),
          {origins_[ready], step, memory.WeightOf(target, frame, ahead)}};
    }
  }

  const bool on_;
  const int horizon_;
  const size_t known_;
  std::vector<uint64_t> identities_;  // by target; unlike their places, these outlast a change of the list
  std::vector<double> turns_;         // by target; 0 unless it is cyclic
  std::vector<float> inverse_roots_;
  seasons::Cycles cycles_;
  seasons::FleetMixer mixer_;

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
