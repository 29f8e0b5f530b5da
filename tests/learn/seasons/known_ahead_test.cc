#include <gmock/gmock.h>

#include "base/limits.h"
#include "base/random.h"
#include "learn/seasons/known_series.h"
#include "tests/learn/seasons/series.h"

namespace tidemill {
namespace {

using testing::HasSubstr;

// A load that rises by 2 for each degree.
class Heated : public testing::Test {
 protected:
  static constexpr int kHours = 30 * 24;

  Heated() {
    options_.schema.known_ahead = {"temp"};
    Random random(1);
    for (double temp = 0; std::ssize(temps_) < kHours + 48; temp = 0.9 * temp + 0.5 * random.Normal())
      temps_.push_back(temp);
    samples_ =
        Series(kHours, kAnHour, [&](int i) { return TwoPeaks(i / 24.0) + 2 * temps_[i] + 0.1 * random.Normal(); });
  }

  std::vector<KnownValues> Known(const std::string& device, int from, double added = 0) const {
    std::vector<KnownValues> rows;
    for (int i = from; i < std::ssize(temps_); ++i)
      rows.push_back({device, kAMonday + i * kAnHour, {temps_[i] + added}});
    return rows;
  }

  static void Tell(Learner& learner, const std::vector<KnownValues>& rows) {
    for (const KnownValues& row : rows) ASSERT_EQ(learner.SetKnownAhead(row).value(), "");
  }

  LearnerOptions options_ = QuickForecast(24);
  std::vector<double> temps_;
  std::vector<Sample> samples_;
};

TEST_F(Heated, ValuesForTheDeviceOrTheFleetHelpAndMissingOnesCostOnlyAccuracy) {
  const double without = MaeAt(Replay(options_, samples_), kHours / 2, 20);
  EXPECT_LT(without, 3);
  for (const char* device : {"d", ""}) {
    const auto learner = Make(options_);
    Tell(*learner, Known(device, 0));
    EXPECT_LT(MaeAt(FeedAll(*learner, samples_), kHours / 2, 20), without / 2.5) << device;
  }
}

TEST_F(Heated, AWhatIfChangesNothingAndGivesWhatNewerValuesThenDo) {
  const auto learner = Make(options_);
  Tell(*learner, Known("", 0));
  const Result last = FeedAll(*learner, samples_).back();
  EXPECT_EQ(learner->Predict("d", {}).value().values, last.values);

  const auto before = SnapshotOf(*learner);
  const auto warmer = Known("d", kHours, 1.5);
  const Result supposed = learner->Predict("d", {}, 0, warmer).value();
  EXPECT_NEAR(supposed.values[20] - last.values[20], 3, 1);
  EXPECT_GT(learner->Predict("new", samples_, 0, warmer).value().values[20],
            learner->Predict("new", samples_).value().values[20] + 1);
  EXPECT_EQ(SnapshotOf(*learner), before);

  Tell(*learner, warmer);
  EXPECT_EQ(learner->Predict("d", {}).value().values, supposed.values);
  EXPECT_EQ(Restored(SnapshotOf(*learner), options_, options_).value()->Predict("d", {}).value().values,
            supposed.values);
}

TEST_F(Heated, AColumnKeepsItsEffectWhenOthersComeAndGo) {
  const auto learner = Make(options_);
  Tell(*learner, Known("", 0));
  const Result last = FeedAll(*learner, samples_).back();
  LearnerOptions more = options_, other = options_;
  more.schema.known_ahead = {"wind", "temp"};
  other.schema.known_ahead = {"wind"};

  const auto with_wind = Restored(SnapshotOf(*learner), options_, more).value();
  auto warmer = Known("d", kHours, 1.5);
  const auto again = Restored(SnapshotOf(*with_wind), more, options_).value();
  EXPECT_NEAR(again->Predict("d", {}, 0, warmer).value().values[20] - last.values[20], 3, 1);
  const auto without = Restored(SnapshotOf(*with_wind), more, other).value();
  EXPECT_EQ(without->Predict("d", {}, 0, warmer).value().values, without->Predict("d", {}).value().values);
  for (KnownValues& row : warmer) row.values.insert(row.values.begin(), 7);
  EXPECT_NEAR(with_wind->Predict("d", {}, 0, warmer).value().values[20] - last.values[20], 3, 1);
}

TEST_F(Heated, BadRowsAreRejectedWithTheirCauseAndCounted) {
  const auto learner = Make(options_);
  EXPECT_THAT(learner->SetKnownAhead({"d", kNoTime, {1}}).value(), HasSubstr("time"));
  EXPECT_THAT(learner->SetKnownAhead({"d", kAMonday, {1, 2}}).value(), HasSubstr("2 values"));
  EXPECT_THAT(learner->SetKnownAhead({"d", kAMonday, {kMissing}}).value(), HasSubstr("temp"));
  EXPECT_EQ(StatsOf(*learner).devices, 0);
  for (size_t i = 0; i < kMaxKnownForDevice; ++i)
    ASSERT_EQ(learner->SetKnownAhead({"d", kAMonday + static_cast<Nanos>(i) * kAnHour, {1}}).value(), "");
  EXPECT_THAT(learner->SetKnownAhead({"d", kAMonday - 1, {1}}).value(), HasSubstr("already"));
  EXPECT_EQ(learner->Predict("d", {}).status().code(), absl::StatusCode::kNotFound);
  FeedAll(*learner, std::span(samples_).first(9));
  EXPECT_EQ(learner->SetKnownAhead({"d", kAMonday + 9999 * kDay, {1}}).value(), "");
  EXPECT_EQ(StatsOf(*learner).known_ahead_rejected, 4);
  EXPECT_THAT(Make(QuickForecast(1))->SetKnownAhead({"d", kAMonday, {}}).value(), HasSubstr("no `known_ahead`"));
}

TEST_F(Heated, ValuesAloneDoNotKeepADeviceAlive) {
  options_.device_expiry = 10 * kSecond;
  const auto learner = Make(options_);
  for (int i = 0; i < 12; ++i) {
    Tell(*learner, Known("misspelt", kHours));
    ASSERT_TRUE(learner->Expire(kSecond).ok());
  }
  EXPECT_EQ(StatsOf(*learner).devices_expired, 1);
}

TEST(KnownSeries, AValueHoldsUntilTheNextAndTheLastAsLongAsTheOneBefore) {
  KnownSeries series(1);
  for (const auto& [time, value] : {std::pair{10, 1.0}, {40, 9.0}, {20, 2.0}, {40, 3.0}})
    series.Set({"", time, {value}}, 9, kNoTime);
  std::vector<double> values(6, kMissing);
  series.Fill(std::vector<Nanos>{9, 10, 39, 40, 59, 60}, values);
  EXPECT_THAT(values, testing::ElementsAre(testing::IsNan(), 1, 2, 3, 3, testing::IsNan()));
}

}  // namespace
}  // namespace tidemill
