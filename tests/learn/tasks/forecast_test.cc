#include <gmock/gmock.h>

#include <algorithm>

#include "base/random.h"
#include "learn/training/training_schedule.h"
#include "tests/learn/hooked_backend.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<Sample> RandomWalk(int count) {
  Random random(1);
  std::vector<Sample> samples;
  double level = 9e7;
  samples.reserve(count);
  for (int i = 0; i < count; ++i) samples.push_back(At(i, {level += 0.05 * random.Normal()}));
  return samples;
}

TEST(Forecast, LearnsAWaveWithAndWithoutTheBlendAndWithStackedLayers) {
  LearnerOptions options = ForecastOptions();
  EXPECT_LT(ErrorRatio(Replay(options, Wave(2000)), 1000), 0.04);
  options.blend = false;
  options.network.layers = 2;
  const auto learner = Make(options);
  EXPECT_LT(ErrorRatio(FeedAll(*learner, Wave(3000)), 2000), 0.08);
  EXPECT_EQ(StatsOf(*learner).lstm.weight, 1);
  EXPECT_EQ(StatsOf(*learner).ridge.weight, 0);
}

TEST(Forecast, EveryScalingLearns) {
  for (const Scaling scaling : {Scaling::kFleet, Scaling::kNone}) {
    LearnerOptions options = ForecastOptions();
    options.training.scaling = scaling;
    options.blend = false;
    EXPECT_LT(ErrorRatio(Replay(options, Wave(3000)), 2000), 0.1);
  }
}

TEST(Forecast, ForeseesEachStepOfAHorizonLongerThanAWindow) {
  for (const bool blend : {true, false}) {
    LearnerOptions options = ForecastOptions(1, 45);
    options.blend = blend;
    const auto results = Replay(options, Wave(4000));
    for (const size_t step : {0, 8, 44}) EXPECT_LT(ErrorRatio(results, 3000, "d", 0, step), 0.15) << step;
    EXPECT_EQ(results.back().forecast_times.back(), results.back().time + 45 * kMinute);
  }
}

TEST(Forecast, UsesAnotherInputThatLeadsTheTarget) {
  LearnerOptions options = ForecastOptions(2);
  options.schema.targets = {"x1"};
  Random random(3);
  std::vector<Sample> samples;
  double lead = 0;
  for (int i = 0; i < 3000; ++i) {
    const double follower = std::exchange(lead, random.Normal());
    samples.push_back(At(i, {lead, follower}));
  }
  const auto results = Replay(options, samples);
  ASSERT_EQ(results.back().values.size(), 1);
  double error = 0;
  for (int i = 2500; i < 3000; ++i) error += std::pow(results[i].values[0] - samples[i].values[0], 2) / 500;
  EXPECT_LT(error, 0.05);
}

TEST(Forecast, UsesACategoryThatAnnouncesTheNextChange) {
  LearnerOptions options = ForecastOptions();
  options.schema.categories = {"mode"};
  Random random(4);
  std::vector<Sample> samples;
  double level = 0;
  for (int i = 0; i < 3000; ++i) {
    const bool up = random.Uniform() < 0.5;
    samples.push_back(At(i, {level}));
    samples.back().categories = {up ? "heating" : "cooling"};
    level += up ? 1 : -1;
  }
  EXPECT_LT(ErrorRatio(Replay(options, samples), 2000), 0.05);
}

TEST(Forecast, FallsBackToTheLastValueWhereNothingCanBeLearnt) {
  const auto learner = Make(ForecastOptions());
  EXPECT_THAT(ErrorRatio(FeedAll(*learner, RandomWalk(5000)), 1000), DoubleNear(1, 0.015));
  const LearnerStats stats = StatsOf(*learner);
  EXPECT_LT(stats.lstm.weight, 0.3);
  EXPECT_GT(stats.lstm.error_ratio, stats.recent.error_ratio);
  EXPECT_THAT(stats.lifetime.columns[0].baseline_rmse, DoubleNear(0.05, 0.002));
}

TEST(Forecast, IntervalsCoverTheShareAskedForAtEveryStepAndSaySo) {
  for (const double coverage : {0.9, 0.6}) {
    LearnerOptions options = ForecastOptions(1, 3);
    options.coverage = coverage;
    const auto learner = Make(options);
    const auto results = FeedAll(*learner, RandomWalk(5000));
    for (size_t step = 0; step < 3; ++step) {
      double inside = 0;
      for (size_t i = 1000; i < 4990; ++i) {
        const double actual = results[i + step + 1].inputs[0];
        inside += results[i].lower[step] <= actual && actual <= results[i].upper[step] ? 1 : 0;
      }
      EXPECT_THAT(inside / 3990, DoubleNear(coverage, 0.02));
    }
    EXPECT_THAT(StatsOf(*learner).recent.coverage, DoubleNear(coverage, 0.02));
  }
}

TEST(Forecast, ANewDeviceGainsFromWhatTheOthersTaught) {
  const auto learner = Make(ForecastOptions());
  FeedAll(*learner, Wave(3000));
  EXPECT_LT(ErrorRatio(FeedAll(*learner, Wave(150, 5, "new")), 60, "new"), 0.1);
}

TEST(Forecast, APredictionFromHistoryNeedsNoKnownDevice) {
  const auto learner = Make(ForecastOptions());
  FeedAll(*learner, Wave(3000));
  const auto history = Wave(301, 2);
  const Result result = learner->Predict("other", std::span(history).first(300)).value();
  EXPECT_THAT(result.values, ElementsAre(DoubleNear(history.back().values[0], 0.12)));
  EXPECT_EQ(StatsOf(*learner).devices, 1);
  EXPECT_EQ(learner->Predict("other", {}).status().code(), absl::StatusCode::kNotFound);
  EXPECT_THAT(learner->Predict("", std::vector{At(0, {1, 2})}).status().ToString(), HasSubstr("2 values"));
  EXPECT_FALSE(learner->failed());
}

TEST(Training, TakesAsManyStepsAsRehearsalAsksFor) {
  for (const int rehearsal : {1, 8, 32}) {
    LearnerOptions options = ForecastOptions();
    options.training.rehearsal = rehearsal;
    const auto learner = Make(options);
    FeedAll(*learner, Wave(5121));
    EXPECT_NEAR(StatsOf(*learner).steps, 20 * rehearsal, 1);
    EXPECT_GE(StatsOf(*learner).samples_trained, 5120 - 256);
  }
}

TEST(Training, RehearsalThatIsPutOffIsOwedUpToABoundAndEverySampleIsStillLearnt) {
  const auto learner = Make(ForecastOptions());
  learner->PutOffRehearsal();
  std::vector<std::vector<Sample>> fleet;
  fleet.reserve(50);
  for (int i = 0; i < 50; ++i) fleet.push_back(Wave(400, i, std::to_string(i)));
  FeedAll(*learner, Interleave(fleet));
  const LearnerStats loaded = StatsOf(*learner);
  EXPECT_NEAR(loaded.steps, 20000.0 / 256, 4);
  EXPECT_GT(loaded.samples_trained, 20000 - 50 * 32 - 256);
  EXPECT_GT(loaded.steps_shed, 1800);
  while (learner->owes_rehearsal()) ASSERT_TRUE(learner->Rehearse().ok());
  EXPECT_EQ(StatsOf(*learner).steps - loaded.steps, TrainingSchedule::kMostOwedSteps);
}

TEST(Training, APauseFreezesTheModelAndKeepsItsSamplesOutOfRehearsal) {
  const auto learner = Make(ForecastOptions());
  const auto wave = Wave(3000), history = Wave(100, 7);
  FeedAll(*learner, std::span(wave).first(1000));
  ASSERT_TRUE(learner->SetTraining(false).ok());
  const LearnerStats before = StatsOf(*learner);
  const Result asked = learner->Predict("", history).value();
  EXPECT_LT(ErrorRatio(FeedAll(*learner, std::span(wave).subspan(1000, 1000)), 0), 0.1);
  EXPECT_EQ(StatsOf(*learner).steps, before.steps);
  EXPECT_EQ(learner->Predict("", history).value().values, asked.values);
  ASSERT_TRUE(learner->SetTraining(true).ok());
  FeedAll(*learner, std::span(wave).subspan(2000));
  EXPECT_NEAR(StatsOf(*learner).steps, 2 * before.steps, 2);
  EXPECT_NEAR(StatsOf(*learner).samples_trained, 2000, 10);
}

TEST(Training, DivergedWeightsAreReplacedByTheLastGoodOnes) {
  LearnerOptions options = ForecastOptions();
  options.blend = false;
  int updates = 0;
  const auto wreck = [&](StepPlan& plan) {
    if (!plan.windows.empty() && ++updates == 700) plan.learning_rate = 50;
    return absl::OkStatus();
  };
  const auto learner =
      Learner::Create(options, std::make_unique<HookedBackend>(BackendOptionsFor(options), true, wreck));
  const auto results = FeedAll(*learner, Wave(6000));
  EXPECT_EQ(StatsOf(*learner).divergences, 1);
  EXPECT_LT(ErrorRatio(results, 700 * 8 + 100), 0.1);  // far too soon to have learnt it again
}

TEST(Training, AnAbsurdLearningRateIsCutUntilItWorks) {
  LearnerOptions options = ForecastOptions();
  options.training.learning_rate = 100;
  const auto learner = Make(options);
  EXPECT_LT(ErrorRatio(FeedAll(*learner, Wave(4000)), 3000), 0.1);
  EXPECT_GT(StatsOf(*learner).divergences, 3);
}

TEST(Training, AnUpdateThatIsNotFiniteIsSkippedAndCounted) {
  const LearnerOptions options = ForecastOptions();
  int updates = 0;
  const auto poison = [&](StepPlan& plan) {
    if (!plan.windows.empty() && ++updates == 50) plan.window_features[0] = std::nanf("");
    return absl::OkStatus();
  };
  const auto learner =
      Learner::Create(options, std::make_unique<HookedBackend>(BackendOptionsFor(options), false, poison));
  FeedAll(*learner, Wave(2000));
  EXPECT_EQ(StatsOf(*learner).steps_skipped, 1);
  EXPECT_EQ(StatsOf(*learner).divergences, 0);
  EXPECT_LT(StatsOf(*learner).lstm.error_ratio, 0.3);
}

TEST(Drift, IsReportedOnceWhenTheProcessChanges) {
  const auto learner = Make(ForecastOptions());
  auto samples = Wave(7000);
  Random random(9);
  for (size_t i = 6000; i < samples.size(); ++i) samples[i].values[0] += 0.3 * random.Normal();
  FeedAll(*learner, std::span(samples).first(6000));
  EXPECT_EQ(StatsOf(*learner).drifts, 0);
  FeedAll(*learner, std::span(samples).subspan(6000));
  EXPECT_EQ(StatsOf(*learner).drifts, 1);
  EXPECT_GT(StatsOf(*learner).drift, 2);
  EXPECT_EQ(StatsOf(*learner).divergences, 0);
}

TEST(Options, NameWhatIsWrong) {
  const auto problem = [](LearnerOptions options, const auto& change) {
    change(options);
    return Check(options).ToString();
  };
  using O = LearnerOptions;
  EXPECT_THAT(problem(ForecastOptions(), [](O& o) { o.schema.targets = {"y"}; }), HasSubstr("not in inputs"));
  EXPECT_THAT(problem(ForecastOptions(), [](O& o) { o.schema.inputs = {"x0", "x0"}; }), HasSubstr("twice"));
  EXPECT_THAT(problem(ForecastOptions(), [](O& o) { o.schema.horizon = 0; }), HasSubstr("horizon is 0"));
  EXPECT_THAT(problem(ForecastOptions(), [](O& o) { o.training.learning_rate = kMissing; }),
              HasSubstr("learning_rate"));
  EXPECT_THAT(problem(ClassifyOptions(), [](O& o) { o.schema.labels = {"x0"}; }), HasSubstr("also an input"));
  EXPECT_THAT(problem(ClassifyOptions(), [](O& o) { o.default_class = "ok"; }), HasSubstr("needs label_wait"));
  EXPECT_THAT(problem(ClassifyOptions(), [](O& o) { o.training.loss = Loss::kHuber; }), HasSubstr("cross_entropy"));
}

}  // namespace
}  // namespace tidemill
