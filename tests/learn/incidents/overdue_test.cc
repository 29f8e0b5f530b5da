#include "tests/learn/incidents/watched.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;

// Hourly samples of devices "0", "1" and so on, wherever `reports` says. In a `service` they have arrivals too.
std::vector<Sample> FleetRows(int devices, int from, int to, const std::function<bool(int device, int hour)>& reports,
                              bool service = false) {
  std::vector<Sample> samples;
  for (int hour = from; hour < to; ++hour) {
    for (int device = 0; device < devices; ++device) {
      if (!reports(device, hour)) continue;
      samples.push_back({.device = absl::StrCat(device),
                         .time = AtHour(hour),
                         .arrival = service ? AtHour(hour) : kNoTime,
                         .values = {std::sin(hour)}});
    }
  }
  return samples;
}

// The parameter says whether the samples come to a service, or from a file.
class SilentIncidents : public testing::TestWithParam<bool> {
 protected:
  std::vector<Incident> Silent(int devices, int hours, const std::function<bool(int device, int hour)>& reports) {
    for (int hour = 0; hour < hours; ++hour) {
      watched_.Feed(FleetRows(devices, hour, hour + 1, reports, GetParam()));
      for (int half = 1; half <= 2 && GetParam(); ++half)
        EXPECT_TRUE(watched_.learner().CheckOverdue(kHour / 2, AtHour(hour + half / 2.0)).ok());
    }
    return watched_.Of(IncidentKind::kSilent);
  }

  Watched watched_;
};

TEST_P(SilentIncidents, ADeviceThatStopsOpensOneUntilItIsBack) {
  const auto records = Silent(3, 80, [](int device, int hour) { return device != 1 || hour < 40 || hour >= 60; });
  ASSERT_THAT(records, ElementsAre(Opens(43, 45), Resolves(60, 60)));
  EXPECT_EQ(records[0].device, "1");
  EXPECT_THAT(records[0].summary, testing::EndsWith("where it usually reports every 60 min"));
}

TEST_P(SilentIncidents, AnOutageOfTheFleetIsOne) {
  for (const int devices : {2, 5, 40}) {
    watched_ = Watched();
    const auto records = Silent(devices, 80, [](int, int hour) { return hour < 40 || hour >= 60; });
    ASSERT_THAT(records, ElementsAre(Opens(43, 45), Resolves(60, 61))) << devices;
    EXPECT_EQ(records[0].device, "");
  }
}

TEST_P(SilentIncidents, SoIsOneOfMostOfItAndWhatStaysAwayThenGetsItsOwn) {
  const auto records =
      Silent(30, 80, [](int device, int hour) { return device >= 25 || hour < 40 || (hour >= 60 && device != 7); });
  ASSERT_THAT(records, ElementsAre(Opens(43, 45), Resolves(60, 62), Opens(64, 67)));
  EXPECT_EQ(records[2].device, "7");
}

TEST_P(SilentIncidents, ADeviceThatSleepsEachNightIsLearnt) {
  EXPECT_LE(Silent(3, 24 * 60, [](int device, int hour) { return device != 1 || hour % 24 < 10; }).size(), 2 * 3);
}

TEST_P(SilentIncidents, OneThatReportsAtRandomSeldomOpensOne) {
  Random random(1);
  EXPECT_LE(Silent(10, 24 * 40, [&](int device, int) { return device == 0 || random.Below(5) == 0; }).size(), 2 * 4);
}

INSTANTIATE_TEST_SUITE_P(InAService, SilentIncidents, testing::Bool());

TEST(SilentIncident, OfAFewFastDevicesAmongSlowOnesAreTheirOwn) {
  std::vector<Sample> samples;
  for (int minute = 0; minute < 24 * 60; ++minute) {
    for (int device = 0; device < 40; ++device) {
      if (device < 10 ? minute < 600 : minute % 60 == device)
        samples.push_back({.device = absl::StrCat(device), .time = kMonday + minute * kMinute, .values = {1}});
    }
  }
  Watched watched;
  watched.Feed(samples);
  EXPECT_LE(watched.records().size(), 12);
  EXPECT_EQ(watched.learner().OpenIncidents()->size(), 10);
}

TEST(SilentIncident, ThatIsMarkedFalseLateDoesNotExcuseALongerOneSince) {
  const auto reports = [](int device, int hour) {
    return device != 1 || !((hour >= 40 && hour < 46) || hour / 50 == 2 || hour / 50 == 5);
  };
  Watched watched;
  watched.Feed(FleetRows(3, 0, 200, reports));
  ASSERT_TRUE(watched.learner().MarkFalse(watched.Of(IncidentKind::kSilent).at(0)).ok());
  watched.Feed(FleetRows(3, 200, 290, reports));
  EXPECT_THAT(watched.Of(IncidentKind::kSilent).back(), Opens(254, 262));
}

TEST(SilentIncident, IsNotOpenedByAFilesWrongClockOrItsOrder) {
  const auto always = [](int, int) { return true; };
  std::vector<Sample> wild = FleetRows(3, 0, 80, always), offset = wild, sorted = wild;
  wild[100].time += 3000 * kDay;
  for (Sample& sample : offset) sample.time += sample.device == "1" ? 3000 * kDay : 0;
  std::ranges::stable_sort(sorted, {}, &Sample::device);
  for (const auto& samples :
       {wild, offset, sorted, FleetRows(1, 0, 80, [](int, int hour) { return hour / 20 != 2; })}) {
    Watched watched;
    watched.Feed(samples);
    EXPECT_THAT(watched.Of(IncidentKind::kSilent), IsEmpty());
  }
}

TEST(SilentIncident, CountsOnlyTheTimeThatTheServiceListenedAndMakesTheForecastStale) {
  Watched watched;
  watched.Feed(FleetRows(1, 0, 100, [](int, int) { return true; }, true));
  const Result fresh = watched.learner().Predict("0", {}).value();
  ASSERT_TRUE(watched.learner().CheckOverdue(kMinute, AtHour(100)).ok());
  EXPECT_FALSE(watched.learner().Predict("0", {})->stale);
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(watched.learner().CheckOverdue(kMinute, AtHour(1000)).ok());
  EXPECT_THAT(watched.records(), IsEmpty());
  EXPECT_TRUE(watched.learner().Predict("0", {})->stale);
  for (int i = 0; i < 6; ++i) ASSERT_TRUE(watched.learner().CheckOverdue(kHour, AtHour(1001 + i)).ok());
  EXPECT_THAT(watched.records(), ElementsAre(Opens(1004, 1006)));
  const Result stale = watched.learner().Predict("0", {}).value();
  EXPECT_TRUE(stale.stale);
  EXPECT_EQ(stale.values, fresh.values);
  EXPECT_GT(stale.upper[0] - stale.lower[0], 2 * (fresh.upper[0] - fresh.lower[0]));
  ASSERT_TRUE(watched.learner().ResetDevice("0").ok());
  EXPECT_THAT(watched.records().back(), Field(&Incident::open, false));
}

TEST(MissingIncident, NamesTheInputAndMakesItsForecastStale) {
  Watched watched(WatchOptions(2));
  const auto results = watched.Run({Daily(), HeldAt(Daily(1), 100, 20, kMissing)}, 0, 130);
  ASSERT_THAT(watched.records(), ElementsAre(Opens(103, 105), Resolves(120, 120)));
  EXPECT_EQ(watched.records()[0].kind, IncidentKind::kMissing);
  EXPECT_EQ(watched.records()[0].summary, "x1 has had no value for 5 h, where it usually has one every 60 min");
  EXPECT_TRUE(!results[101].stale && results[119].stale && !results[120].stale);
  EXPECT_GT(results[119].upper[1] - results[119].lower[1], 3 * (results[99].upper[1] - results[99].lower[1]));
}

TEST(MissingIncident, GoesByTheInputsOwnRhythm) {
  const Signal sparse = [daily = Daily()](double hour) {
    return std::llround(hour) % 12 == 0 ? daily(hour) : kMissing;
  };
  Watched watched(WatchOptions(2));
  watched.Run({Daily(), HeldAt(sparse, 300, 100, kMissing)}, 0, 420);
  EXPECT_THAT(watched.Of(IncidentKind::kMissing), ElementsAre(Opens(330, 345), Resolves(408, 408)));
}

TEST(MissingIncident, IsNotOpenedByTheEmptyRowsOfADeviceThatWasAway) {
  LearnerOptions options = WatchOptions();
  options.resample = kHour;
  Watched watched(options);
  watched.Run({Daily()}, 0, 100, 4);
  watched.Run({Daily()}, 120, 130, 4);
  EXPECT_THAT(watched.Of(IncidentKind::kMissing), IsEmpty());
}

}  // namespace
}  // namespace tidemill
