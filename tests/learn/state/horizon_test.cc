#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "tests/learn/seasons/series.h"

namespace tidemill {
namespace {

std::vector<double> FirstSteps(const std::vector<double>& values, size_t horizon, size_t count) {
  std::vector<double> first;
  for (size_t i = 0; i < values.size(); ++i) {
    if (i % horizon < count) first.push_back(values[i]);
  }
  return first;
}

TEST(ChangedHorizon, TheStepsThatBothHaveAreForecastAsTheyWouldHaveBeen) {
  Random random(3);
  std::vector<Sample> samples =
      Series(24 * 8, kAnHour, [&](int i) { return TwoPeaks(i / 24.0) + 0.1 * random.Normal(); });
  for (Sample& sample : samples) sample.values.push_back(5 * random.Normal());
  const auto options_of = [](int horizon) {
    LearnerOptions options = ForecastOptions(2, horizon);
    options.training.rehearsal = 4;
    options.schema.quantiles = {0.1, 0.9};
    return options;
  };
  for (const auto& [before, after] : {std::pair{24, 36}, {70, 24}, {24, 1}, {1, 5}, {3, 70}}) {
    SCOPED_TRACE(testing::Message() << before << " to " << after);
    const size_t shared = std::min(before, after);
    const auto learner = Make(options_of(before));
    const Result last = FeedAll(*learner, std::span(samples).first(24 * 6 + 3)).back();
    auto changed = Restored(SnapshotOf(*learner), options_of(before), options_of(after)).value();
    changed = Restored(SnapshotOf(*changed), options_of(after), options_of(after)).value();

    const Result kept = changed->Predict("d", {}).value();
    EXPECT_EQ(FirstSteps(kept.values, after, shared), FirstSteps(last.values, before, shared));
    EXPECT_EQ(FirstSteps(kept.quantiles, after, shared), FirstSteps(last.quantiles, before, shared));
    EXPECT_EQ(std::isnan(kept.values.back()), after > before);
    EXPECT_EQ(kept.forecast_times.back(), last.time + after * kAnHour);

    const auto rest = std::span(samples).subspan(24 * 6 + 3);
    const auto results = FeedAll(*changed, rest);
    const Result unchanged = FeedAll(*learner, rest.first(1))[0];
    EXPECT_THAT(FirstSteps(results[0].values, after, shared),
                testing::Pointwise(testing::DoubleNear(0.3), FirstSteps(unchanged.values, before, shared)));
    EXPECT_TRUE(std::ranges::all_of(results[0].upper, [](double value) { return std::isfinite(value); }));
    EXPECT_EQ(changed->Predict("d", {}).value().values, results.back().values);
  }
}

TEST(ChangedHorizon, NewStepsFollowTheSeasonsAtOnce) {
  Random random(4);
  const auto samples = Series(24 * 17, kAnHour, [&](int i) { return TwoPeaks(i / 24.0) + 0.1 * random.Normal(); });
  const auto learner = Make(QuickForecast(24));
  FeedAll(*learner, std::span(samples).first(24 * 14));
  const auto changed = Restored(SnapshotOf(*learner), QuickForecast(24), QuickForecast(36)).value();
  const auto rest = std::span(samples).subspan(24 * 14);
  EXPECT_LT(MaeAt(FeedAll(*changed, rest), 0, 35), 0.2);
  EXPECT_GT(MaeAt(Replay(QuickForecast(36), rest), 0, 35), 0.5);
}

}  // namespace
}  // namespace tidemill
