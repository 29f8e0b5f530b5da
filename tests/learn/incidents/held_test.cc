// Devices that report on change.
#include "tests/learn/incidents/watched.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Devices "0", "1" and so on report a held x0 and a plain x1 each hour, unless the test says otherwise. The parameter
// says whether they come to a service, or from a file.
class HeldIncidents : public testing::TestWithParam<bool> {
 protected:
  // What a device sends in an hour: its usual values, others, or none for nothing.
  using Sends = std::function<std::vector<double>(int device, int hour, std::vector<double> usual)>;

  static LearnerOptions Options() {
    LearnerOptions options = WatchOptions(2);
    options.resample = kHour;
    options.aggregate = {{"x0", Aggregate::kHold}};
    options.hold_for = 48 * kHour;
    options.alerts.kinds = {"stuck", "missing", "silent"};
    return options;
  }

  void Run(int devices, int from, int to, const Sends& sends) {
    Reusable<Result> closed;
    for (int hour = from; hour < to; ++hour) {
      for (int device = 0; device < devices; ++device) {
        const Sample sample{.device = absl::StrCat(device),
                            .time = AtHour(hour),
                            .arrival = GetParam() ? AtHour(hour) : kNoTime,
                            .values = sends(device, hour, {random_.Normal(), random_.Normal()})};
        if (!sample.values.empty()) watched_.Feed({sample});
      }
      for (int half = 1; half <= 2 && GetParam(); ++half) {
        EXPECT_TRUE(watched_.learner().CloseRows(AtHour(hour + half / 2.0) + 3 * kSecond, closed).ok());
        EXPECT_TRUE(watched_.learner().CheckOverdue(kHour / 2, AtHour(hour + half / 2.0)).ok());
      }
    }
  }

  bool Stale(const std::string& device) { return watched_.learner().Predict(device, {})->stale; }

  Random random_{1};
  Watched watched_{Options()};
};

TEST_P(HeldIncidents, NoneOpensBecauseNothingChanged) {
  const Sends sends = [](int device, int hour, std::vector<double> usual) {
    if (hour == 140) usual[1] = kMissing;
    return device != 0 && hour >= 100 && hour < 140 ? std::vector<double>() : usual;
  };
  Run(3, 0, 139, sends);
  EXPECT_FALSE(Stale("1"));
  Run(3, 139, 150, sends);
  EXPECT_THAT(watched_.records(), IsEmpty());
}

TEST_P(HeldIncidents, ADeviceIsSilentOnceItIsTakenToBeGone) {
  const Sends sends = [](int device, int hour, const std::vector<double>& usual) {
    return device == 1 && hour > 10 && hour < 70 ? std::vector<double>() : usual;
  };
  Run(3, 0, 65, sends);
  EXPECT_TRUE(Stale("1"));
  Run(3, 65, 75, sends);
  ASSERT_THAT(watched_.records(), ElementsAre(Opens(58, 65), Resolves(70, 70)));
  EXPECT_THAT(watched_.records()[0].summary, HasSubstr("hold_for"));
}

TEST_P(HeldIncidents, OneThatSaysItIsGoneIsSilentSoonAndQuietOnesMakeThatNoOutage) {
  const Sends sends = [](int device, int hour, const std::vector<double>& usual) {
    if (device == 1 && (hour == 40 || hour == 44)) return std::vector(2, kUnavailable);
    return hour <= 10 || hour >= 50 || (device == 0 && !GetParam()) ? usual : std::vector<double>();
  };
  Run(12, 0, 41, sends);
  watched_.records();
  watched_.Replace(Restored(SnapshotOf(watched_.learner()), Options(), Options()).value());
  Run(12, 41, 45, sends);
  EXPECT_TRUE(Stale("1"));
  EXPECT_FALSE(Stale("2"));
  Run(12, 45, 55, sends);
  ASSERT_THAT(watched_.records(), ElementsAre(Opens(40, 43), Resolves(50, 50)));
  EXPECT_EQ(watched_.records()[0].device, "1");
  EXPECT_FALSE(Stale("1"));
}

TEST_P(HeldIncidents, AnInputThatIsUnavailableOrLeftOutIsMissing) {
  Run(2, 0, 60, [](int device, int hour, std::vector<double> usual) {
    if (hour >= 40) usual[device] = hour == 40 ? kUnavailable : kMissing;
    return usual;
  });
  EXPECT_THAT(watched_.Of(IncidentKind::kMissing), ElementsAre(Opens(43, 46), Opens(43, 46)));
}

TEST_P(HeldIncidents, WithoutHoldALastWillIsNoSignOfLife) {
  watched_ = Watched(WatchOptions(2));
  Run(3, 0, 60, [](int device, int hour, const std::vector<double>& usual) {
    return device != 1 || hour < 40 ? usual : std::vector(hour == 50 ? 2 : 0, kUnavailable);
  });
  EXPECT_THAT(watched_.Of(IncidentKind::kSilent), ElementsAre(Opens(43, 45)));
}

INSTANTIATE_TEST_SUITE_P(InAService, HeldIncidents, testing::Bool());

}  // namespace
}  // namespace tidemill
