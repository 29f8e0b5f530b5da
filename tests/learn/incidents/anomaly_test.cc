#include "tests/learn/incidents/watched.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr double kThirdTuesday = 15 * 24;

auto OpenedAfter(double days, Watched& watched) {
  return std::ranges::count_if(watched.records(),
                               [=](const Incident& each) { return each.open && HourOf(each.time) > 24 * days; });
}

// The parameter is the number of samples in an hour.
class AnomalyIncidents : public testing::TestWithParam<int> {
 protected:
  std::vector<Incident> Anomalies(const Signal& signal, double days = 28) {
    watched_.Run({signal}, 0, 24 * days, GetParam());
    return AfterTheFirstDay();
  }

  // On which nothing can tell the start of work from a fault.
  std::vector<Incident> AfterTheFirstDay() {
    std::vector<Incident> records = watched_.Of(IncidentKind::kAnomaly);
    std::erase_if(records, [](const Incident& each) { return HourOf(each.started) < 24; });
    return records;
  }

  Watched watched_;
};

TEST_P(AnomalyIncidents, AUsualValueAtAnUnusualTimeOpensOneThatSaysSo) {
  constexpr double kFrom = kThirdTuesday + 1;
  const auto records = Anomalies(With(Office(), kFrom, 3, [](double value, double) { return value + 40; }));
  ASSERT_THAT(records, ElementsAre(Opens(kFrom, kFrom), Resolves(kFrom + 3, kFrom + 8)));
  EXPECT_EQ(records[0].id, records[1].id);
  EXPECT_EQ(records[0].input, "x0");
  EXPECT_NEAR(records[0].value, 50, 4);
  EXPECT_NEAR(records[0].expected, 10, 2);
  EXPECT_TRUE(records[0].lower < 10 && records[0].upper > 10 && records[0].upper < 25);
  EXPECT_THAT(records[0].summary, HasSubstr("is usual at this time"));
}

TEST_P(AnomalyIncidents, ALoadThatNeverStartsStaysOpenUntilItDoes) {
  const auto off = [](double value, double) { return value > 30 ? value - 40 : value; };
  EXPECT_THAT(
      Anomalies(With(Office(), kThirdTuesday, 48, off)),
      ElementsAre(Opens(kThirdTuesday + 8, kThirdTuesday + 10), Resolves(kThirdTuesday + 56, kThirdTuesday + 72)));
}

TEST_P(AnomalyIncidents, ASlowLeakOpensOneThatLastsAsLongAsItDoes) {
  const auto leak = [](double value, double hours) { return value + hours / 6; };
  EXPECT_THAT(Anomalies(With(Daily(), kThirdTuesday, 72, leak)),
              ElementsAre(Opens(kThirdTuesday, kThirdTuesday + 36), Resolves(kThirdTuesday + 72, kThirdTuesday + 96)));
}

TEST_P(AnomalyIncidents, ANewLevelBecomesUsualOnlyAfterDays) {
  EXPECT_THAT(Anomalies(With(Daily(), kThirdTuesday, 1e9, [](double value, double) { return value + 40; }), 45),
              ElementsAre(Opens(kThirdTuesday, kThirdTuesday), Resolves(kThirdTuesday + 72, kThirdTuesday + 15 * 24)));
}

TEST_P(AnomalyIncidents, AFaultThatRecursOpensOneEachTime) {
  Signal signal = Office();
  for (int i = 0; i < 8; ++i)
    signal = With(signal, kThirdTuesday + 1 + 72 * i, 3, [](double value, double) { return value + 40; });
  EXPECT_EQ(Anomalies(signal, 40).size(), 16) << testing::PrintToString(watched_.records());
}

TEST_P(AnomalyIncidents, HealthyPlantOpensFew) {
  Random random(3);
  const Signal counter = [&, total = 1e6](double) mutable { return total += random.Uniform(); };
  const Signal walk = [&, level = 0.0](double) mutable { return level += random.Normal(); };
  const Signal backup = [&](double hour) {
    return (std::abs(std::fmod(hour, 24) - 3) < 0.01 ? 30 : 1) + random.Uniform();
  };
  for (const Signal& signal : {Office(), Daily(), counter, walk, backup}) {
    Watched watched;
    watched.Run({signal}, 0, 24 * 90, GetParam());
    EXPECT_LE(OpenedAfter(30, watched), 4) << testing::PrintToString(watched.records());
  }
}

TEST_P(AnomalyIncidents, GarbageDoesNotHideALaterFault) {
  for (const double first : {0.0, 30.0, 200.0}) {
    Watched watched;
    const Signal faulty = With(Office(), 30 * 24 + 1, 3, [](double value, double) { return value + 40; });
    watched.Run({HeldAt(faulty, first, 1.1, -1e9)}, 0, 32 * 24, GetParam());
    EXPECT_THAT(watched.records(), testing::Contains(Opens(30 * 24 + 1, 30 * 24 + 4))) << first;
  }
}

TEST_P(AnomalyIncidents, OneMarkedFalseIsResolvedAndItsLikeOpensNoMore) {
  Signal signal = Office();
  for (const double day : {0, 3})
    signal = With(signal, kThirdTuesday + 1 + 24 * day, 3, [](double value, double) { return value + 40; });
  signal = HeldAt(signal, kThirdTuesday + 1 + 24 * 8, 1, 400);
  watched_.Run({signal}, 0, kThirdTuesday + 3, GetParam());
  ASSERT_TRUE(watched_.learner().MarkFalse(AfterTheFirstDay().at(0)).ok());
  EXPECT_THAT(watched_.learner().OpenIncidents().value(), IsEmpty());
  watched_.Run({signal}, kThirdTuesday + 3, kThirdTuesday + 2 + 24 * 8, GetParam());
  EXPECT_THAT(AfterTheFirstDay(),
              ElementsAre(Opens(kThirdTuesday, kThirdTuesday + 3), Resolves(kThirdTuesday, kThirdTuesday + 3),
                          Opens(kThirdTuesday + 1 + 24 * 8, kThirdTuesday + 1 + 24 * 8)));
}

TEST_P(AnomalyIncidents, ALeakThatCreepsForWeeksOpensOne) {
  const auto records =
      Anomalies(With(Daily(), 30 * 24, 1e9, [](double value, double hours) { return value + hours / 72; }), 60);
  ASSERT_FALSE(records.empty());
  EXPECT_THAT(records[0], Opens(31 * 24, 55 * 24));
}

TEST_P(AnomalyIncidents, AFarWorseFaultIsNotHiddenByOneThatIsOpen) {
  const Signal raised = With(Daily(), kThirdTuesday, 1e9, [](double value, double) { return value + 15; });
  EXPECT_THAT(Anomalies(HeldAt(raised, kThirdTuesday + 30, 1, 5000), 17),
              ElementsAre(Opens(kThirdTuesday, kThirdTuesday + 3), Resolves(kThirdTuesday + 30, kThirdTuesday + 30),
                          Opens(kThirdTuesday + 30, kThirdTuesday + 30)));
}

TEST_P(AnomalyIncidents, WhatHasAlwaysComeWeeklyOrNowAndThenIsLearnt) {
  Random random(6);
  const Signal weekly = [daily = Daily()](double hour) {
    return daily(hour) + (std::abs(std::fmod(hour, 168) - 58.9) < 1 ? 50 : 0);
  };
  const Signal pump = [&, slot = -1, runs = false](double hour) mutable {
    if (static_cast<int>(hour / 2) != slot) runs = random.Below(20) == 0;
    slot = static_cast<int>(hour / 2);
    return runs ? 30 + random.Normal() : 0;
  };
  for (const Signal& signal : {weekly, pump}) {
    Watched watched;
    watched.Run({signal}, 0, 24 * 90, GetParam());
    EXPECT_LE(OpenedAfter(45, watched), 4) << testing::PrintToString(watched.records());
  }
}

TEST_P(AnomalyIncidents, ALongFaultThatIsRepairedLeavesNoOther) {
  const Signal weak = With(Daily(), 30 * 24, 80, [](double value, double) { return value / 10; });
  EXPECT_THAT(Anomalies(weak, 60), ElementsAre(Opens(30 * 24, 30 * 24 + 4), Resolves(33 * 24, 36 * 24)));
}

TEST_P(AnomalyIncidents, AHabitOfSurgesDoesNotHideALoadThatNeverStarts) {
  Signal signal = With(Office(), 50 * 24, 24, [](double value, double) { return value > 30 ? value - 40 : value; });
  for (int day = 3; day < 30; day += 3) signal = HeldAt(signal, 24 * day + 2, 1, 400);
  EXPECT_THAT(Anomalies(signal, 52), testing::Contains(Opens(50 * 24 + 8, 50 * 24 + 13)));
}

INSTANTIATE_TEST_SUITE_P(SamplesAnHour, AnomalyIncidents, testing::Values(1, 4, 12));

TEST(AnomalyIncident, OpensOnAYoungFastStreamEachTimeItsFaultComes) {
  Signal signal = [random = Random(1)](double) mutable { return 20 + random.Normal(); };
  for (const double from : {0.2, 0.4, 0.6})
    signal = With(signal, from, 0.05, [](double value, double) { return value + 30; });
  Watched watched;
  watched.Run({signal}, 0, 0.8, 3600);
  EXPECT_THAT(watched.records(), ElementsAre(Opens(0.2, 0.201), Resolves(0.25, 0.28), Opens(0.4, 0.401),
                                             Resolves(0.45, 0.48), Opens(0.6, 0.601), Resolves(0.65, 0.68)));
}

TEST(AnomalyIncident, AndTheAlertWatchAnInputThatIsNoTargetUnlessItIsIgnored) {
  for (const bool ignored : {false, true}) {
    LearnerOptions options = WatchOptions(2);
    options.schema.targets = {"x0"};
    if (ignored) options.alerts.ignore = {"x1"};
    Watched watched(options);
    const auto results = watched.Run({Daily(), HeldAt(Daily(1), 500, 1, 200)}, 0, 501);
    EXPECT_EQ(results.back().alert, !ignored);
    ASSERT_EQ(watched.records().size(), ignored ? 0 : 1);
    EXPECT_TRUE(ignored || watched.records()[0].input == "x1");
  }
}

TEST(AnomalyIncident, ComesAboutAsOftenAsPerMonthSays) {
  for (const double per_month : {0.3, 1.0, 5.0}) {
    LearnerOptions options = WatchOptions();
    options.alerts.per_month = per_month;
    Watched watched(options);
    const Signal weather = [random = Random(7), level = 0.0](double) mutable {
      return level = 0.9 * level + random.Normal();
    };
    watched.Run({weather}, 0, 24 * 30 * 24);
    const auto opened = std::ranges::count_if(
        watched.records(), [](const Incident& each) { return each.open && HourOf(each.time) > 24 * 30 * 6; });
    EXPECT_THAT(static_cast<double>(opened) / 18,
                testing::AllOf(testing::Gt(0.3 * per_month), testing::Lt(1.3 * per_month)));
  }
}

TEST(AnomalyIncident, FollowsTheLocalClockThroughItsChange) {
  LearnerOptions options = WatchOptions();
  options.time_zone = "Europe/Rome";
  Watched watched(options);
  constexpr double kChange = 27 * 24 + 1;  // 29 March 2026
  watched.Run({[office = Office()](double hour) { return office(hour + (hour < kChange ? 1 : 2)); }}, 0, 40 * 24, 4);
  EXPECT_THAT(watched.records(), IsEmpty());
}

}  // namespace
}  // namespace tidemill
