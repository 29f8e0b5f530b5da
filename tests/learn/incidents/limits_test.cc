#include "tests/learn/incidents/watched.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

LearnerOptions Limited(Bounds limit, int horizon = 1) {
  LearnerOptions options = WatchOptions(1, horizon);
  options.alerts.limits = {{"x0", limit}};
  return options;
}

Signal Listed(std::vector<double> values) {
  return [values = std::move(values)](double hour) { return values.at(std::llround(hour)); };
}

std::vector<Incident> LimitsPassed(const LearnerOptions& options, const std::vector<double>& values) {
  Watched watched(options);
  watched.Run({Listed(values)}, 0, static_cast<double>(values.size()));
  return watched.Of(IncidentKind::kLimit);
}

TEST(LimitIncident, OpensAtOnceOnEitherSide) {
  const auto records = LimitsPassed(Limited({5, 90}), {20, 90, 95, kMissing, 96, 20, 4.5, 20});
  ASSERT_THAT(records, ElementsAre(Opens(2, 2), Resolves(5, 5), Opens(6, 6), Resolves(7, 7)));
  EXPECT_EQ(records[0].summary, "x0 is 95, above its limit of 90");
  EXPECT_EQ(records[2].summary, "x0 is 4.5, below its limit of 5");
  EXPECT_NE(records[0].id, records[2].id);
}

TEST(LimitIncident, DoesNotFlapWhileAValueHoversAtIt) {
  std::vector<double> values(300, 70);
  Random random(0);
  for (int i = 0; i < 290; ++i) values[i] = 90 + random.Normal();
  EXPECT_THAT(LimitsPassed(Limited({.max = 90}), values), ElementsAre(Opens(0, 10), Resolves(290, 290)));
}

TEST(LimitIncident, TakesAHysteresisAndALeastDuration) {
  LearnerOptions options = Limited({.max = 90});
  options.alerts.hysteresis = {{"x0", 20}};
  options.alerts.min_duration = 2 * kHour;
  const auto records = LimitsPassed(options, {20, 95, 95, 20, 95, 95, 95, 75, 95, 70});
  ASSERT_THAT(records, ElementsAre(Opens(6, 6), Resolves(9, 9)));
  EXPECT_EQ(records[0].started, AtHour(4));
  EXPECT_THAT(LimitsPassed(options, {95, 88, 88, 88, 95}), IsEmpty());
  EXPECT_THAT(LimitsPassed(options, {95, 95, 88, 95}), ElementsAre(Opens(3, 3)));
}

TEST(LimitIncident, CountsItsLeastDurationByTheClock) {
  LearnerOptions options = Limited({.max = 90});
  options.alerts.min_duration = kHour;
  Watched watched(options);
  watched.Run({[](double) { return 20; }}, 0, 1, 360);
  watched.Run({[](double) { return 95; }}, 1, 4, 2);
  EXPECT_THAT(watched.Of(IncidentKind::kLimit), ElementsAre(Opens(2, 2)));
}

TEST(LimitIncident, OpensAgainWhenItsKindIsWantedAgain) {
  LearnerOptions all = Limited({.max = 90}), none = all;
  none.alerts.kinds = {};
  Watched watched(none);
  watched.Run({Listed({20, 95})}, 0, 2);
  watched.Replace(Restored(SnapshotOf(watched.learner()), none, all).value());
  watched.Run({Listed({20, 95, 95})}, 2, 3);
  EXPECT_THAT(watched.records(), ElementsAre(Opens(2, 2)));
}

TEST(ForecastLimitIncident, IsNotOpenedByAnInputThatRestsOnItsLimit) {
  Watched watched(Limited({.min = 0}, 4));
  watched.Run({[daily = Daily()](double hour) { return std::max(daily(hour) - 20, 0.0); }}, 0, 10 * 24, 2);
  EXPECT_THAT(watched.Of(IncidentKind::kForecastLimit), IsEmpty());
}

TEST(LimitIncident, ThatWasMarkedFalseMustLastOrGoFurtherNextTime) {
  Watched watched(Limited({.max = 90}));
  const Signal signal = Listed({20, 92, 92, 20, 92, 20, 99, 20, 92, 92, 92, 92});
  watched.Run({signal}, 0, 2);
  for (int again = 0; again < 2; ++again) ASSERT_TRUE(watched.learner().MarkFalse(watched.records().at(0)).ok());
  watched.Run({signal}, 2, 12);
  EXPECT_THAT(watched.records(), ElementsAre(Opens(1, 1), Resolves(1, 1), Opens(6, 6), Resolves(7, 7), Opens(11, 11)));
}

TEST(LimitIncident, IsResolvedWhenItsLimitIsTakenOutOfTheConfiguration) {
  Watched watched(Limited({.max = 90}));
  watched.Run({Listed({20, 95})}, 0, 2);
  ASSERT_EQ(watched.records().size(), 1);
  watched.Replace(Restored(SnapshotOf(watched.learner()), Limited({.max = 90}), WatchOptions()).value());
  EXPECT_THAT(watched.records(), ElementsAre(Opens(1, 1), Resolves(1, 1)));
}

TEST(ForecastLimitIncident, SaysWhenAndHowLikelyAndGivesWayToTheLimit) {
  Watched watched(Limited({.max = 27}, 6));
  watched.Run({Daily()}, 0, 20 * 24);
  const size_t before = watched.records().size();
  watched.Run({Daily(1)}, 20 * 24, 21 * 24);
  const std::vector<Incident> day(watched.records().begin() + static_cast<int>(before), watched.records().end());
  ASSERT_THAT(day, ElementsAre(Opens(483, 485), Opens(489, 490), Resolves(489, 490), Resolves(495, 497)));
  EXPECT_EQ(day[0].kind, IncidentKind::kForecastLimit);
  EXPECT_EQ(day[2].id, day[0].id);
  EXPECT_NEAR(HourOf(day[0].forecast_time), 489.5, 0.6);
  EXPECT_GE(day[0].probability, 0.5);
  EXPECT_THAT(day[0].summary, testing::ContainsRegex("and reaches 27 in about [56] h, with a probability of [0-9]+%"));
}

TEST(ForecastLimitIncident, IsNotOpenedByALimitThatIsOutOfReach) {
  Watched watched(Limited({-20, 60}, 6));
  watched.Run({Daily()}, 0, 20 * 24);
  EXPECT_THAT(watched.Of(IncidentKind::kForecastLimit), IsEmpty());
}

TEST(ClassIncident, OpensOnceForEachFailureThatIsCalled) {
  LearnerOptions options = ClassifyOptions();
  const std::string failing = options.schema.classes[1];
  options.alerts.classes = {{failing, 0.8}};
  Watched watched(options);
  std::vector<Sample> samples;
  Random random(0);
  for (int i = 0; i < 5000; ++i) {
    const bool fails = i % 100 >= 80;
    samples.push_back({.device = "d",
                       .time = AtHour(i),
                       .values = {(fails ? 5 : 0) + 0.3 * random.Normal()},
                       .label = {fails ? 1.0 : 0.0}});
  }
  watched.Feed(samples);
  std::vector<Incident> late = watched.Of(IncidentKind::kClass);
  std::erase_if(late, [](const Incident& each) { return HourOf(each.time) < 4750; });
  ASSERT_THAT(late, ElementsAre(Opens(4780, 4783), Resolves(4800, 4803), Opens(4880, 4883), Resolves(4900, 4903),
                                Opens(4980, 4983)));
  EXPECT_EQ(late[0].input, failing);
}

TEST(AlertKeys, ThatNameNothingOrCannotHoldAreRefused) {
  const auto refusal = [](AlertOptions alerts) {
    LearnerOptions options = WatchOptions();
    options.alerts = std::move(alerts);
    return std::string(Check(options).message());
  };
  using testing::HasSubstr;
  EXPECT_EQ(refusal({}), "");
  EXPECT_THAT(refusal({.per_month = 0}), HasSubstr("per_month"));
  EXPECT_THAT(refusal({.kinds = {"frozen"}}), HasSubstr("none of anomaly, stuck"));
  EXPECT_THAT(refusal({.ignore = {"y"}}), HasSubstr("not in inputs"));
  EXPECT_THAT(refusal({.limits = {{"y", {.max = 1}}}}), HasSubstr("neither an input"));
  EXPECT_THAT(refusal({.limits = {{"x0", {2, 1}}}}), HasSubstr("below its max"));
  EXPECT_THAT(refusal({.limits = {{"x0", {0, 1}}}, .hysteresis = {{"x0", 0.6}}}), HasSubstr("leave a value"));
}

}  // namespace
}  // namespace tidemill
