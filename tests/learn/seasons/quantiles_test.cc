// Quantiles, bounds, cyclic targets and jumps.

#include <gmock/gmock.h>

#include <algorithm>

#include "base/random.h"
#include "tests/learn/seasons/series.h"

namespace tidemill {
namespace {

TEST(Quantiles, NeverCrossAndHoldAtEachStepWithAndWithoutSeasons) {
  constexpr size_t kHorizon = 12;
  Random random(1);
  const auto samples =
      Series(9000, kAnHour, [&](int i) { return TwoPeaks(i / 24.0) + std::exp(0.7 * random.Normal()); });
  for (const bool seasons : {true, false}) {
    LearnerOptions options = QuickForecast(kHorizon);
    options.seasons = seasons;
    const auto& levels = options.schema.quantiles = {0.005, 0.1, 0.3, 0.5, 0.9, 0.97};
    const auto results = Replay(options, samples);
    for (size_t step = 0; step < kHorizon; ++step) {
      for (size_t level = 0; level < levels.size(); ++level) {
        double below = 0;
        for (size_t i = 4900; i < 8900; ++i) {
          const double* const quantile = &results[i].quantiles[level * kHorizon + step];
          below += samples[i + step + 1].values[0] < *quantile ? 1 / 4000.0 : 0;
          ASSERT_TRUE(level == 0 || *quantile >= *(quantile - kHorizon));
        }
        EXPECT_NEAR(below, levels[level], 0.1 * std::sqrt(levels[level] * (1 - levels[level])))
            << seasons << " " << step;
      }
    }
  }
}

TEST(Bounds, ARoofIsNeverBelowZeroAndItsIntervalFitsTheHour) {
  Random random(2);
  const auto samples = Series(60 * 24, kAnHour, [&](int i) {
    return std::max(0.0, -std::cos(i * std::numbers::pi / 12) - 0.1) * (3000 + 1000 * random.Uniform());
  });
  const auto results = Replay(QuickForecast(24), samples);
  double held = 0, bright = 0;
  for (size_t i = 480; i + 12 < results.size(); ++i) {
    const double actual = samples[i + 12].values[0], lower = results[i].lower[11], upper = results[i].upper[11];
    ASSERT_GE(lower, 0);
    ASSERT_TRUE(actual > 0 || upper < 100) << i;
    bright += actual > 0 ? 1 : 0;
    held += actual > 0 && lower <= actual && actual <= upper ? 1 : 0;
  }
  EXPECT_NEAR(held / bright, 0.9, 0.05);
}

TEST(Bounds, ARainGaugesIntervalsHoldItsWetReadings) {
  for (const int horizon : {1, 6}) {
    Random random(3);
    bool wet = false;
    const auto samples = Series(12000, kAnHour, [&](int) {
      wet = random.Uniform() < (wet ? 0.8 : 0.01);
      return wet ? std::exp(random.Normal()) : 0;
    });
    const auto results = Replay(QuickForecast(horizon), samples);
    double held = 0, count = 0;
    for (size_t i = 6000; i + 1 < results.size(); ++i) {
      ASSERT_GE(results[i].lower[0], 0);
      const double actual = samples[i + 1].values[0];
      count += actual > 0 ? 1 : 0;
      held += actual > 0 && results[i].lower[0] <= actual && actual <= results[i].upper[0] ? 1 : 0;
    }
    EXPECT_GT(held / count, 0.75) << horizon;
  }
}

TEST(Bounds, ThoseThatAreSetHoldForEveryNumber) {
  Random random(4);
  const auto samples =
      Series(500, kAnHour, [&](int i) { return std::clamp(TwoPeaks(i / 24.0) + random.Normal(), 20.0, 23.0); });
  for (const bool seasons : {true, false}) {
    LearnerOptions options = QuickForecast(8);
    options.seasons = seasons;
    options.schema.quantiles = {0.001, 0.999};
    options.bounds["x0"] = {20, 23};
    for (const Result& result : Replay(options, samples)) {
      for (const auto* numbers : {&result.values, &result.lower, &result.upper, &result.quantiles}) {
        ASSERT_TRUE(std::ranges::all_of(*numbers, [](double number) { return number >= 20 && number <= 23; }));
      }
    }
  }
}

TEST(Bounds, ATargetThatHasBeenNegativeHasNone) {
  Random random(5);
  const auto results =
      Replay(QuickForecast(1), Series(300, kMinute, [&](int i) { return i < 20 ? 0 : random.Normal(); }));
  EXPECT_LT(results.back().lower[0], -1);
}

TEST(Cyclic, ANorthWindIsForecastAsOneInTheDevicesOwnRange) {
  for (const auto& [horizon, least] : {std::pair{1, 0.0}, {24, 0.0}, {24, -180.0}}) {
    Random random(6);
    const auto samples =
        Series(800, kAnHour, [&, from = least](int) { return from + std::fmod(360 + 10 * random.Normal(), 360); });
    LearnerOptions options = QuickForecast(horizon);
    options.cyclic["x0"] = 360;
    const auto learner = Make(options);
    const auto results = FeedAll(*learner, samples);
    for (const Result& result : std::span(results).last(300)) {
      ASSERT_TRUE(result.values[0] >= least && result.values[0] <= least + 360);
      ASSERT_LT(std::abs(std::remainder(result.values[0] - least, 360)), 30);
      ASSERT_LT(result.upper[0] - result.lower[0], 90);
    }
    EXPECT_LT(StatsOf(*learner).lifetime.columns[0].rmse, 14);
  }
}

TEST(Cyclic, AShaftThatKeepsTurningIsForecastPastItsEnd) {
  LearnerOptions options = QuickForecast(1);
  options.cyclic["x0"] = 360;
  Random random(7);
  const auto samples = Series(1500, kMinute, [&](int i) { return std::fmod(i * 37 + 360 + random.Normal(), 360); });
  const auto results = Replay(options, samples);
  for (size_t i = 1000; i + 1 < samples.size(); ++i)
    ASSERT_LT(std::abs(std::remainder(results[i].values[0] - samples[i + 1].values[0], 360)), 10);
}

TEST(Jumps, AreFollowedAtOnceUnlessTheFleetsHaveComeBack) {
  for (const bool lasting : {true, false}) {
    const auto learner = Make(QuickForecast(1));
    for (int device = 0; device < 4; ++device) {
      auto samples = Wave(220, device, std::to_string(device));
      for (size_t i = 200; i < (lasting ? samples.size() : 201); ++i) samples[i].values[0] += 100;
      EXPECT_NEAR(FeedAll(*learner, samples)[200].values[0], lasting || device == 0 ? 100 : 0, 5) << device;
    }
  }
}

TEST(Jumps, AFaultCodeIsNotFollowedEvenTheFirstTime) {
  auto samples = Wave(220);
  samples[200].values[0] = -999;
  EXPECT_NEAR(Replay(QuickForecast(1), samples)[200].values[0], 0, 2);
}

}  // namespace
}  // namespace tidemill
