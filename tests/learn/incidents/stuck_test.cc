#include "tests/learn/incidents/watched.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Signal Roof() {
  return [random = Random(2)](double hour) mutable {
    return std::max(-std::cos(hour * std::numbers::pi / 12), 0.0) * (3 + random.Uniform());
  };
}

class StuckIncidents : public testing::TestWithParam<int> {
 protected:
  std::vector<Incident> Stuck(const Signal& signal, double days = 20) {
    watched_.Run({signal}, 0, 24 * days, GetParam());
    return watched_.Of(IncidentKind::kStuck);
  }

  Watched watched_;
};

TEST_P(StuckIncidents, AFrozenInputOpensOneEachTime) {
  EXPECT_THAT(Stuck(HeldAt(HeldAt(Daily(), 246, 24, 20.5), 342, 12, 19)),
              ElementsAre(Opens(246, 254), Resolves(270, 272), Opens(342, 350), Resolves(354, 356)));
  EXPECT_THAT(watched_.Of(IncidentKind::kStuck).at(0).summary, testing::StartsWith("x0 has stayed at 20.5 for "));
}

TEST_P(StuckIncidents, SoDoesOneThatOnlyFlickersInItsLastDigit) {
  Random random(4);
  const auto flicker = [&](double, double) { return 20 + 0.02 * random.Below(2); };
  EXPECT_THAT(Stuck(With(Daily(), 246, 24, flicker)), ElementsAre(Opens(246, 256), Resolves(270, 272)));
}

TEST_P(StuckIncidents, ARoofIsStuckAtZeroByDayAndNotAtNight) {
  EXPECT_THAT(Stuck(HeldAt(Roof(), 240, 72, 0)), ElementsAre(Opens(246, 257), Resolves(318, 320)));
}

TEST_P(StuckIncidents, WhatUsuallyRestsIsNotStuck) {
  Random random(5);
  const Signal valve = [&, until = 0.0](double hour) mutable {
    if (random.Uniform() < 0.02 / GetParam()) until = hour + 2;
    return hour < until ? 1.0 : 0.0;
  };
  const Signal machine = [&](double hour) { return AtWork(hour) ? 50 + random.Normal() : 0; };
  const Signal coarse = [](double hour) { return std::round(20 + 2 * std::sin(hour * std::numbers::pi / 12)); };
  for (const Signal& signal : {valve, machine, coarse, Roof(), Signal([](double) { return 7; })}) {
    Watched watched;
    watched.Run({signal}, 0, 24 * 60, GetParam());
    EXPECT_THAT(watched.Of(IncidentKind::kStuck), IsEmpty());
  }
}

TEST_P(StuckIncidents, APauseThatWasMarkedFalseOpensNoMore) {
  const Signal signal = HeldAt(HeldAt(Daily(), 246, 12, 20.5), 342, 12, 20.5);
  watched_.Run({signal}, 0, 300, GetParam());
  ASSERT_TRUE(watched_.learner().MarkFalse(watched_.Of(IncidentKind::kStuck).at(0)).ok());
  watched_.Run({signal}, 300, 400, GetParam());
  EXPECT_EQ(watched_.Of(IncidentKind::kStuck).size(), 2);
}

INSTANTIATE_TEST_SUITE_P(SamplesAnHour, StuckIncidents, testing::Values(1, 4, 12));

TEST(StuckIncident, OpensOnAYoungFastStream) {
  Watched watched;
  watched.Run({HeldAt([random = Random(1)](double) mutable { return random.Normal(); }, 0.1, 0.1, 0.5)}, 0, 0.3, 3600);
  EXPECT_THAT(watched.records(), ElementsAre(Opens(0.1, 0.12), Resolves(0.2, 0.201)));
}

}  // namespace
}  // namespace tidemill
