#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "tests/learn/seasons/series.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// The names that are taken, of one sample from each.
std::string Taken(Learner& learner, std::string_view names, int step = 0) {
  std::vector<Sample> samples;
  for (const char name : names) samples.push_back(At(step, {1}, std::string(1, name)));
  std::string taken;
  for (const Result& result : FeedAll(learner, samples)) {
    if (result.outcome == Outcome::kAccepted) {
      taken += result.device;
    } else {
      EXPECT_THAT(result.reason, HasSubstr("raise max_memory"));
    }
  }
  return taken;
}

TEST(DeviceLimits, NewDevicesAreRefusedUntilOneLeavesAndKnownOnesCarryOn) {
  LearnerOptions options = ForecastOptions();
  options.memory.devices = 2;
  const auto learner = Make(options);
  EXPECT_EQ(StatsOf(*learner).room_for_devices, 2);
  EXPECT_EQ(Taken(*learner, "abc"), "ab");
  EXPECT_EQ(Taken(*learner, "cba", 1), "ba");
  EXPECT_EQ(StatsOf(*learner).room_for_devices, 0);
  EXPECT_EQ(StatsOf(*learner).refused_for_memory, 2);
  ASSERT_TRUE(learner->ResetDevice("a").ok());
  EXPECT_EQ(Taken(*learner, "cab", 2), "cb");
}

TEST(DeviceLimits, ASnapshotKeepsItsDevicesAndTellsItsLimits) {
  LearnerOptions large = ForecastOptions(), small = large;
  large.memory.devices = 4;
  small.memory.devices = 2;
  const auto learner = Make(large);
  EXPECT_EQ(learner->stored_limits().affordable, kUnlimited);
  ASSERT_EQ(Taken(*learner, "abc"), "abc");
  const auto restored = Restored(SnapshotOf(*learner), large, small).value();
  EXPECT_EQ(Taken(*restored, "dabc", 1), "abc");
  EXPECT_EQ(restored->stored_limits(), LimitsOf(large));
  ASSERT_TRUE(restored->SetLimits(restored->stored_limits()).ok());
  EXPECT_EQ(Taken(*restored, "de", 2), "d");
}

TEST(DeviceLimits, EachPartitionHasItsOwnRoomAndAdoptedDevicesCount) {
  LearnerOptions options = ForecastOptions();
  options.memory = {.devices = 4, .partitions = 2, .own_partitions = 2};
  options.memory.partition_of = [](std::string_view name, int) { return name[0] >= 'n' ? 1 : 0; };
  const auto learner = Make(options), other = Make(options);
  EXPECT_EQ(Taken(*learner, "abcxyz"), "abxy");
  EXPECT_EQ(Taken(*Make(options), "xyzabc"), "xyab");
  ASSERT_EQ(other->AdoptDevices(*learner, [](const std::string& name) { return name != "y"; }).value(), 3);
  EXPECT_EQ(Taken(*other, "czy"), "z");
}

TEST(DeviceLimits, WithoutSpareMemorySeasonsAreCoarserAndStillOfUse) {
  const auto daily = [](const std::string& device) {
    return Series(6 * 96, 15 * kMinute, [](int i) { return TwoPeaks(i / 96.0); }, device);
  };
  const auto run = [&](uint64_t spare) {
    LearnerOptions options = QuickForecast(24);
    options.memory.spare_bytes = spare;
    const auto learner = Make(options);
    std::vector<Result> results = FeedAll(*learner, Interleave({daily("a"), daily("b")}));
    std::erase_if(results, [](const Result& result) { return result.device == "a"; });
    EXPECT_LT(MaeAt(results, size_t{4} * 96, 20), 0.3);  // the last value is out by more than 1
    EXPECT_EQ(StatsOf(*learner).seasonal_devices, 2);
    return StatsOf(*learner);
  };
  const LearnerStats fine = run(kUnlimited), coarse = run(0);
  EXPECT_EQ(fine.seasons_refused, 0);
  EXPECT_GT(coarse.seasons_refused, 0);
  EXPECT_LT(coarse.season_bytes, fine.season_bytes / 2);
  EXPECT_EQ(run(fine.season_bytes - coarse.season_bytes).season_bytes, (fine.season_bytes + coarse.season_bytes) / 2);
}

TEST(DeviceLimits, WithoutSpareMemoryADeviceKeepsTwoHorizonsOfValuesKnownAhead) {
  LearnerOptions options = ForecastOptions(1, 24);
  options.schema.known_ahead = {"price"};
  options.memory.spare_bytes = 0;
  const auto learner = Make(options);
  std::string problem;
  int taken = 0;
  while ((problem = learner->SetKnownAhead({"d", kStart + taken * kMinute, {1}}).value()).empty()) ++taken;
  EXPECT_EQ(taken, 2 * 24 + 48);
  EXPECT_THAT(problem, HasSubstr("raise max_memory"));
  EXPECT_EQ(learner->SetKnownAhead({"d", kStart, {2}}).value(), "");
}

TEST(History, GivesTheSameInStepsAndStartsAgainOnAnotherLearner) {
  LearnerOptions options = ForecastOptions(1, 4);
  options.resample = 3 * kMinute;
  const auto learner = Make(options), successor = Make(options);
  const std::vector<Sample> history = Wave(100);
  const Result whole = learner->Predict("d", history).value();
  HistoryProgress progress;
  ASSERT_FALSE(learner->PredictInSteps("d", history, 0, {}, 30, progress).value());
  std::optional<Result> result;
  int calls = 0;
  for (; !result; ++calls) result = successor->PredictInSteps("d", history, 0, {}, 7, progress).value();
  EXPECT_EQ(calls, 15);
  EXPECT_THAT(Exactly({&*result, 1}), ElementsAre(Exactly({&whole, 1})[0]));
}

}  // namespace
}  // namespace tidemill
