#include <gmock/gmock.h>

#include "app/replay/labels/failure_scores.h"
#include "app/replay/labels/failure_text.h"
#include "app/replay/labels/stopped_devices.h"

namespace tidemill {
namespace {

// A replay's rows, with times in seconds, and what has come of its one event, at second 21 of device "a".
class StoppedFleet {
 public:
  explicit StoppedFleet(LabelDelay delay)
      : schedule_(delay, [this](const Label&) { return Note(labelled); }),
        stopped_(100 * kSecond, schedule_,
                 [this](const std::string& device) { return device == "a" ? Note(ended) : absl::OkStatus(); }) {
    schedule_.Add({.device = "a", .time = 21 * kSecond});
  }

  void Feed(const std::string& device, int64_t first, int64_t last) {
    for (int64_t second = first; second <= last; ++second) {
      const Sample sample{.device = device, .time = second * kSecond};
      now_ = second;
      ASSERT_TRUE(schedule_.BeforeSample(sample).ok() && schedule_.AfterSample(sample, "", {}).ok());
      stopped_.Note(device, sample.time);
      ASSERT_TRUE(stopped_.LookAtNext().ok());
    }
  }

  int64_t labelled = -1, ended = -1;  // the time of the row that brought it about

 private:
  absl::Status Note(int64_t& when) const {
    when = now_;
    return absl::OkStatus();
  }

  LabelSchedule schedule_;
  StoppedDevices stopped_;
  int64_t now_ = 0;
};

auto SoonAfter(int64_t second) { return testing::AllOf(testing::Ge(second), testing::Le(second + 8)); }

TEST(StoppedDevices, GetTheirLabelsWhenTheOthersHaveGoneOnForTheDelay) {
  for (const LabelDelay delay : {LabelDelay{.time = 30 * kSecond}, LabelDelay{.samples = 30}}) {
    for (const int64_t offset : {0, 1'000'000, -1'000'000}) {
      StoppedFleet fleet(delay);
      for (int64_t second = 0; second < 200; ++second) {
        if (second <= 20) fleet.Feed("a", second, second);
        fleet.Feed("b", offset + second, offset + second);
      }
      EXPECT_THAT(fleet.labelled - offset, SoonAfter(51));
      EXPECT_THAT(fleet.ended - offset, SoonAfter(120));
    }
  }
}

TEST(StoppedDevices, MayFollowOneAnotherInTheFile) {
  StoppedFleet fleet({.time = 30 * kSecond});
  fleet.Feed("a", 0, 20);
  fleet.Feed("b", 0, 40);
  EXPECT_THAT(fleet.labelled, SoonAfter(31));
}

TEST(StoppedDevices, AreNotMadeByAWildTime) {
  StoppedFleet fleet({.time = 60 * kSecond});
  fleet.Feed("a", 0, 20);
  fleet.Feed("b", 0, 20);
  fleet.Feed("b", 1'000'000, 1'000'000);
  fleet.Feed("b", 21, 30);
  EXPECT_EQ(fleet.labelled, -1);
}

TEST(StoppedDevices, AreNotMadeByTakingTurns) {
  StoppedFleet fleet({.time = 60 * kSecond});
  for (int64_t first = 0; first < 80; first += 20) {
    for (const char* device : {"a", "b", "c", "d"}) fleet.Feed(device, first, first + 19);
  }
  EXPECT_EQ(fleet.labelled, -1);
  EXPECT_EQ(fleet.ended, -1);
}

TEST(FailureScorer, CountsCaughtMissedAndFalse) {
  LearnerOptions options;
  options.schema.classes = {"ok", "leak", "jam"};
  options.alerts.classes = {{"leak", 0.5}, {"jam", 0.5}};
  options.label_within = kDay;
  FailureScorer scorer(options);
  for (const int day : {5, 10, 15, 20, 99}) scorer.AddEvent("<a>", day * kDay, 1);
  for (int day = 0; day <= 60; ++day) scorer.AddRow("<a>", day * kDay, day == 20 ? 1 : day == 40 || day == 41 ? 2 : 0);
  const auto incident = [&](const char* name, double opened, double resolved) {
    Incident record{.device = "<a>", .input = name, .kind = IncidentKind::kClass};
    for (const double day : {opened, resolved}) {
      record.time = static_cast<Nanos>(day * kDay);
      scorer.AddIncident(record);
      record.open = false;
    }
  };
  incident("leak", 3, 11);      // catches the first, and is no news of the second
  incident("jam", 14.5, 15.5);  // of the wrong class
  incident("leak", 19.5, 19.75);
  incident("leak", 20.25, 21);  // too late
  incident("jam", 40, 42);

  std::string bytes;
  Archive::Writing(bytes)(scorer);
  FailureScorer restored(options);
  Archive::Reading(bytes)(restored);
  EXPECT_EQ(FailureLines(restored.Read()),
            "Failures caught: 3 of 5. Lead time: median 24.0 h, from 12.0 h to 48.0 h. Left out, since they cover no "
            "row: 1.\nFalse incidents: 2, or 1.00 for a device in a month. A class incident was open 20.0% of the "
            "time.\n");
  EXPECT_THAT(FailureSection(restored.Read(), absl::UTCTimeZone()),
              testing::AllOf(testing::HasSubstr("missed"), testing::Not(testing::HasSubstr("<a>"))));
}

}  // namespace
}  // namespace tidemill
