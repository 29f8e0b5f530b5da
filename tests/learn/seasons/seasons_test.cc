#include <absl/time/time.h>
#include <gmock/gmock.h>

#include "base/random.h"
#include "learn/seasons/period_search.h"
#include "tests/learn/seasons/series.h"

namespace tidemill {
namespace {

constexpr double kNoise = 0.1, kBestMae = 0.8 * kNoise;

std::vector<Sample> Daily(int count, Nanos spacing, uint64_t seed = 0, const std::string& device = "d") {
  Random random(seed);
  return Series(
      count, spacing,
      [&](int i) { return TwoPeaks(static_cast<double>(i * spacing) / kDay) + kNoise * random.Normal(); }, device);
}

TEST(Seasons, ADayAheadIsForecastWellInTheFirstWeekAndOnlyWithThem) {
  const auto samples = Daily(8 * 96, 15 * kMinute);
  LearnerOptions options = QuickForecast(96);
  EXPECT_LT(MaeAt(Replay(options, samples), size_t{4} * 96, 60), 1.3 * kBestMae);
  options.seasons = false;
  EXPECT_GT(MaeAt(Replay(options, samples), size_t{4} * 96, 60), 3 * kBestMae);
}

TEST(Seasons, AWeekAheadHasItsWeekend) {
  auto samples = Daily(6 * 168, kAnHour);
  for (size_t i = 0; i < samples.size(); ++i) samples[i].values[0] -= i % 168 >= 120 ? 3 : 0;
  const auto results = Replay(QuickForecast(168), samples);
  for (const size_t step : {60, 130}) EXPECT_LT(MaeAt(results, size_t{4} * 168, step), 2.5 * kBestMae) << step;
}

TEST(Seasons, FollowTheLocalClockAcrossAChangeOfDaylightSaving) {
  absl::TimeZone zone;
  ASSERT_TRUE(absl::LoadTimeZone("Europe/Rome", &zone));
  Random random(1);
  constexpr int kChange = 83 * 24;  // 29 March
  const auto samples = Series(kChange + 72, kAnHour, [&](int i) {
    return TwoPeaks(zone.At(absl::FromUnixNanos(kAMonday + i * kAnHour)).cs.hour() / 24.0) + kNoise * random.Normal();
  });
  LearnerOptions options = QuickForecast(24);
  EXPECT_GT(MaeAt(Replay(options, samples), kChange - 12, 17), 2 * kBestMae);
  options.time_zone = "Europe/Rome";
  EXPECT_LT(MaeAt(Replay(options, samples), kChange - 12, 17), 1.4 * kBestMae);
}

TEST(Seasons, OutlastGapsAndUnevenArrivals) {
  Random random(2);
  std::vector<Sample> samples;
  for (Nanos time = 0; time < 20 * kDay; time += 20 * kMinute + random.Below(1200) * kSecond) {
    if (random.Below(150) == 0) time += random.Below(40) * kAnHour;
    samples.push_back({.device = "d",
                       .time = kAMonday + time,
                       .values = {TwoPeaks(static_cast<double>(time) / kDay) + kNoise * random.Normal()}});
  }
  const auto results = Replay(QuickForecast(48), samples);
  double error = 0;
  for (const Result& result : std::span(results).last(200)) {
    error +=
        std::abs(result.values[30] - TwoPeaks(static_cast<double>(result.forecast_times[30] - kAMonday) / kDay)) / 200;
  }
  EXPECT_LT(error, 1.5 * kNoise);
}

TEST(Seasons, AMachinesCycleIsFoundWithOrWithoutTimes) {
  for (const bool timed : {false, true}) {
    Random random(3);
    auto samples = Series(3000, kSecond, [&](int i) { return TwoPeaks(i / 137.0) + kNoise * random.Normal(); });
    for (Sample& sample : samples) sample.time = timed ? sample.time : kNoTime;
    EXPECT_LT(MaeAt(Replay(QuickForecast(100), samples), 2000, 80), 1.7 * kBestMae) << timed;
  }
}

TEST(Seasons, AShortHorizonTakesUnevenDaysForTheClocksAndNotForAMachines) {
  for (int seed = 0; seed < 12; ++seed) {
    Random random(seed);
    double lateness = 0;
    const auto samples = Series(16 * 48, 30 * kMinute, [&](int i) {
      return TwoPeaks(i / 48.0 + (lateness = 0.97 * lateness + 0.004 * random.Normal()));
    });
    const auto learner = Make(QuickForecast(5));
    FeedAll(*learner, samples);
    EXPECT_NE(StatsOf(*learner).recent.skill_by_step.back().skill.best, Baseline::kLastValue) << seed;
  }
}

TEST(Seasons, PeriodsOfAnyLengthAreFoundAndNoneInARandomWalk) {
  Random random(4);
  std::vector<float> values(2000);
  for (int trial = 0; trial < 20; ++trial) {
    const double period = 33 + 400 * random.Uniform();
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<float>(TwoPeaks(static_cast<double>(i) / period) + 0.3 * random.Normal());
    EXPECT_NEAR(seasons::FindPeriod(values), period, 0.01 * period);
    double level = 0;
    for (float& value : values) value = static_cast<float>(level += random.Normal());
    EXPECT_EQ(seasons::FindPeriod(values), 0);
  }
}

TEST(Seasons, AShortHorizonHasThemOnlyWhereThereIsASeason) {
  Random random(5);
  std::vector<std::vector<Sample>> fleet = {
      Daily(5 * 288, 5 * kMinute), Series(5 * 288, 5 * kMinute, [](int i) { return std::sin(i / 3.1); }, "quick")};
  for (const char* name : {"a", "b", "c"})
    fleet.push_back(
        Series(5 * 288, 5 * kMinute, [&, level = 0.0](int) mutable { return level += random.Normal(); }, name));
  const auto learner = Make(QuickForecast(1));
  const auto results = FeedAll(*learner, Interleave(fleet));
  EXPECT_EQ(StatsOf(*learner).seasonal_devices, 1);
  ASSERT_TRUE(learner->ResetDevice("d").ok());
  EXPECT_EQ(StatsOf(*learner).season_bytes, 0);
}

TEST(Seasons, FineSamplesOneStepAheadAreForecastWellAndSurviveASnapshot) {
  const auto samples = Daily(6 * 1440, kMinute);
  const LearnerOptions options = QuickForecast(1);
  const auto learner = Make(options);
  FeedAll(*learner, std::span(samples).first(7003));
  ASSERT_EQ(StatsOf(*learner).seasonal_devices, 1);
  const auto restored = Restored(SnapshotOf(*learner), options, options).value();
  const auto results = FeedAll(*learner, std::span(samples).subspan(7003));
  EXPECT_EQ(Exactly(FeedAll(*restored, std::span(samples).subspan(7003))), Exactly(results));
  EXPECT_LT(MaeAt(results, 0, 0), 1.2 * kBestMae);
}

TEST(Seasons, TakeNoMoreMemoryAtAFasterRate) {
  const auto bytes = [](Nanos spacing) {
    const auto learner = Make(QuickForecast(600));
    FeedAll(*learner, Daily(40, spacing));
    return StatsOf(*learner).season_bytes;
  };
  EXPECT_EQ(bytes(20 * kSecond), bytes(5 * kMinute));
}

TEST(Seasons, AFaultCodeSpoilsNeitherTheNextForecastsNorTheNextDays) {
  for (const double code : {-999.0, 65535.0, 1e25}) {
    auto samples = Daily(20 * 24, kAnHour);
    samples[300].values[0] = code;
    const auto results = Replay(QuickForecast(24), samples);
    EXPECT_THAT(results[300].values, testing::Each(testing::DoubleNear(22, 10))) << code;
    EXPECT_LT(MaeAt(results, 302, 12), 3 * kBestMae) << code;
  }
}

TEST(Seasons, AFaultCodeDoesNoHarmToAYoungOrConstantTargetEither) {
  for (const auto& [at, code] :
       {std::pair{0, 0x1p32 - 1}, {0, 3e17}, {12, 0x1p31 - 1}, {12, 1e30}, {150, 0x1p32 - 1}}) {
    auto samples = Daily(21 * 24, kAnHour);
    for (int i = 0; at > 100 && i < at + 9; ++i) samples[i].values[0] = 20;
    samples[at].values[0] = code;
    EXPECT_LT(MaeAt(Replay(QuickForecast(24), samples), size_t{16} * 24, 12), 3 * kBestMae) << at << " " << code;
  }
}

TEST(Seasons, ATimersShortLoadIsForecastAtItsHeightEvenAfterIdleDays) {
  for (const int idle_days : {0, 2}) {
    Random random(7);
    const auto samples = Series(14 * 96, 15 * kMinute, [&](int i) {
      return (i % 96 == 72 && i > 96 * idle_days ? 3000 : 5) + random.Normal();
    });
    const auto results = Replay(QuickForecast(96), samples);
    EXPECT_NEAR(results.back().values[72], 3000, 300) << idle_days;
    EXPECT_LT(MaeAt(results, size_t{12} * 96, 50), 12) << idle_days;
  }
}

TEST(Seasons, ALoadThatRestsThreeDaysAWeekKeepsThem) {
  Random random(9);
  const auto samples = Series(6 * 168, kAnHour, [&](int i) {
    return (i % 168 < 96 && i % 24 >= 8 && i % 24 < 17 ? 3000 : 5) + 0.2 * random.Normal();
  });
  EXPECT_LT(MaeAt(Replay(QuickForecast(24), samples), size_t{5} * 168, 12), 100);
}

TEST(Seasons, GarbageThatComesWeeklyOrInPairsIsNotBelieved) {
  auto samples = Daily(5 * 168, kAnHour);
  for (const int at : {200, 368, 536, 537}) samples[at].values[0] = 1e6;
  EXPECT_LT(MaeAt(Replay(QuickForecast(24), samples), 540, 12), 3 * kBestMae);
}

TEST(Seasons, JitterDoesNotChangeTheirGrid) {
  Random random(10);
  auto samples = Daily(900, kMinute);
  for (Sample& sample : samples) sample.time += random.Below(50'000'000);
  const auto learner = Make(QuickForecast(180));
  uint64_t bytes = 0;
  for (size_t first = 0; first < samples.size(); first += 30) {
    FeedAll(*learner, std::span(samples).subspan(first, 30));
    ASSERT_GE(StatsOf(*learner).season_bytes, bytes);
    bytes = StatsOf(*learner).season_bytes;
  }
  EXPECT_GT(bytes, 0);
}

TEST(Seasons, ACycleThatBeginsLateIsFound) {
  Random random(11);
  const auto samples =
      Series(6500, kMinute, [&](int i) { return (i < 2100 ? 21 : TwoPeaks(i / 107.0)) + kNoise * random.Normal(); });
  EXPECT_LT(MaeAt(Replay(QuickForecast(200), samples), 6000, 150), 3 * kBestMae);
}

TEST(Seasons, TheirGridFollowsANewSamplingRate) {
  const auto learner = Make(QuickForecast(96)), steady = Make(QuickForecast(96));
  const auto samples = Daily(20 * 96, 15 * kMinute);
  for (size_t i = 0; i < samples.size(); i += i < 288 ? 2 : 1) FeedAll(*learner, std::span(samples).subspan(i, 1));
  FeedAll(*steady, std::span(samples).first(20));
  EXPECT_EQ(StatsOf(*learner).season_bytes, StatsOf(*steady).season_bytes);
}

TEST(Seasons, ALongHorizonGivesThemUpForNoiseOrACycleThatTheLstmSees) {
  Random random(8);
  for (const double pulse : {0.0, 100.0}) {
    const auto learner = Make(QuickForecast(96));
    FeedAll(*learner, Series((pulse > 0 ? 12 : 30) * 96, 15 * kMinute,
                             [&](int i) { return (i % 17 == 0 ? pulse : 0) + random.Normal(); }));
    EXPECT_EQ(StatsOf(*learner).seasonal_devices, 0) << pulse;
  }
}

TEST(Skill, IsAgainstTheBestBaselineAndNamesTheWorstDevice) {
  Random random(6);
  const auto learner = Make(QuickForecast(24));
  const auto samples = Daily(30 * 24, kAnHour);
  const auto results = FeedAll(*learner, samples);
  double yesterday = 0;
  for (size_t i = 24; i < samples.size(); ++i)
    yesterday += std::abs(samples[i].values[0] - samples[i - 24].values[0]) / (29 * 24);
  const Scores scores = StatsOf(*learner).lifetime;
  EXPECT_NE(scores.skill.best, Baseline::kLastValue);
  EXPECT_NEAR(scores.skill.baseline_mae, yesterday, 0.07 * yesterday);
  EXPECT_THAT(scores.skill.mae_ratio, testing::AllOf(testing::Gt(0.7), testing::Lt(0.95)));
  EXPECT_LT(scores.skill.quantile_loss, scores.skill.mae);
  ASSERT_EQ(scores.skill_by_step.size(), 6);
  EXPECT_EQ(std::pair(scores.skill_by_step[5].first, scores.skill_by_step[5].last), std::pair(17, 24));

  FeedAll(*learner,
          Series(30 * 24, kAnHour, [&, level = 0.0](int) mutable { return level += random.Normal(); }, "walk"));
  EXPECT_EQ(StatsOf(*learner).worst_devices.at(0).device, "walk");
  ASSERT_TRUE(learner->ResetDevice("walk").ok());
  EXPECT_THAT(StatsOf(*learner).worst_devices, testing::ElementsAre(testing::Field(&DeviceSkill::device, "d")));
}

TEST(Skill, IsAgainstTheLastValueOnTheFirstDay) {
  const auto learner = Make(QuickForecast(24));
  FeedAll(*learner, Daily(20, kAnHour));
  EXPECT_EQ(StatsOf(*learner).lifetime.skill.best, Baseline::kLastValue);
  EXPECT_GT(StatsOf(*learner).lifetime.skill.mae_ratio, 0);
}

TEST(ForecastEvery, PassesSamplesOverAndPredictStillAnswers) {
  const auto samples = Daily(5 * 24, kAnHour);
  for (const Cadence every : {Cadence{.samples = 6}, Cadence{.samples = 0, .time = 6 * kAnHour}}) {
    LearnerOptions options = QuickForecast(24);
    options.forecast_every = every;
    const auto learner = Make(options);
    const auto results = FeedAll(*learner, samples);
    for (size_t i = 0; i < results.size(); ++i) ASSERT_EQ(results[i].values.size(), i % 6 == 0 ? 24 : 0) << i;
    EXPECT_GT(results.back().loss, 0);
    EXPECT_NE(StatsOf(*learner).lifetime.skill.best, Baseline::kLastValue);
    const Result asked = learner->Predict("d", {}).value();
    EXPECT_EQ(asked.forecast_times.at(11), samples.back().time + 12 * kAnHour);
    EXPECT_NEAR(asked.values.at(11), TwoPeaks(11 / 24.0), 3 * kNoise);
    EXPECT_EQ(Restored(SnapshotOf(*learner), options, options).value()->Predict("d", {}).value().values, asked.values);
  }
}

}  // namespace
}  // namespace tidemill
