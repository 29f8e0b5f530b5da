#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "learn/seasons/cycle.h"
#include "learn/seasons/fleet_mixer.h"
#include "learn/seasons/recipe.h"
#include "learn/tasks/forecast/parts/forecast_part.h"

namespace tidemill {

// A lesson that waits for its outcome.
struct OpenLesson {
  uint64_t identity = 0;  // of its target
  seasons::Frame frame;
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

// A lesson whose outcome has come.
struct SettledLesson {
  std::unique_ptr<OpenLesson> open;
  float days;  // of its device
};

// Makes the seasonal forecasts of one shard's devices. The mixer runs once for all those of a chunk.
class SeasonForecaster {
 public:
  // All but `options` must outlive it.
  SeasonForecaster(const LearnerOptions& options, const seasons::Cycles& cycles, const seasons::FleetMixer& fleet,
                   Shards& shards, size_t shard, Inbox<SettledLesson>& settled);

  // As ForecastPart's.
  void Prepare(SeasonState& state, ForecastBasis& basis);
  void Answer(SeasonState& state, ForecastBasis& basis);
  void Revise(const SeasonState& state, ForecastBasis& basis);

  // What has changed since the last call.
  seasons::Counts TakeCounts() { return std::exchange(counts_, {}); }

 private:
  struct Ready {
    size_t target;
    seasons::Frame frame;
  };
  // From the mixer's units for one target to the blend's, at the first step.
  struct Conversion {
    size_t target;
    float zero, scale;
  };
  // For forecasts that have the same number of steps. The lists only grow.
  struct Questions {
    std::vector<MixerOrigin> origins;
    std::vector<MixerStep> steps;
    std::vector<MixerForecast> forecasts;
    size_t origins_used = 0, steps_used = 0;
    bool answered = false;
  };
  // Of one sample of the chunk.
  struct Slot {
    std::vector<double> values, positions;
    std::vector<Ready> ready;
    size_t first_origin = 0, first_step = 0;  // among its Questions
    bool asked = false, makes_recipes = false;
    double stands_for = 0;  // samples, in setting lessons
  };

  Slot& Begin(const ForecastBasis& basis);
  Questions& QuestionsOf(const ForecastBasis& basis) { return questions_[basis.steps == horizon_ ? 0 : 1]; }
  std::span<const double> KnownAt(const ForecastBasis& basis, int step) const {
    return std::span(basis.known).subspan(step * known_, known_);
  }
  // Notes that in `basis`.
  bool HasSeasons(const seasons::DeviceCycle& cycle, ForecastBasis& basis);
  // A target that is not ready is given no outlook.
  bool CheckReady(const seasons::Memory& memory, size_t target, ForecastBasis& basis) const;
  void AskMixer(const seasons::Memory& memory, ForecastBasis& basis);
  void ReadMixer(ForecastBasis& basis);
  // False if the mixer is needed.
  bool FollowRecipes(const SeasonState& state, ForecastBasis& basis) const;
  Conversion ConversionOf(const Ready& ready, const ForecastBasis& basis) const;
  // The baselines may be NaN.
  void Write(const Conversion& conversion, int step, const MixerForecast& forecast, float yesterday, float last_week,
             ForecastBasis& basis) const;
  void SettleLessons(const ForecastBasis& basis, SeasonState& state);
  void SetLessons(const ForecastBasis& basis, SeasonState& state);

  const int horizon_;
  const size_t known_;
  const double most_lessons_;         // of a sample
  std::vector<uint64_t> identities_;  // by target; unlike their places, these outlast a change of the list
  std::vector<double> turns_;         // by target; 0 unless it is cyclic
  std::vector<float> inverse_roots_;
  const seasons::Cycles& cycles_;
  const seasons::FleetMixer& fleet_;
  Shards& shards_;
  size_t shard_;
  Inbox<SettledLesson>& settled_;

  seasons::Counts counts_;
  std::vector<Slot> slots_;
  std::array<Questions, 2> questions_;  // of whole forecasts, and of first steps alone
};

}  // namespace tidemill
