#include <gmock/gmock.h>

#include "base/random.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

class Corrections : public testing::Test {
 protected:
  Corrections() {
    options_.label_within = 10 * kMinute;
    options_.label_wait = 5 * kMinute;
    options_.default_class = "ok";
  }

  // Each has its minute as its id. The last 11 of every 100 are higher.
  static std::vector<Sample> Minutes(int first, int end, const std::string& device = "d") {
    Random random(first);
    std::vector<Sample> samples;
    for (int i = first; i < end; ++i) {
      samples.push_back(At(i, {random.Normal() + (i % 100 >= 89 ? 5 : 0)}, device));
      samples.back().id = std::to_string(i);
    }
    return samples;
  }

  // Each returns how many samples it labelled.
  static int Name(Learner& learner, int minute, std::vector<double> values) {
    return learner.ApplyLabel({.device = "d", .id = std::to_string(minute), .values = std::move(values)})->samples;
  }
  static int Report(Learner& learner, int minute, double label) {
    return learner.ApplyLabel({.device = "d", .time = kStart + minute * kMinute, .values = {label}})->samples;
  }

  LearnerOptions options_ = ClassifyOptions();
};

TEST_F(Corrections, ByIdChangeAnyLabelAndRepeatsChangeNothing) {
  const auto learner = Make(options_);
  FeedAll(*learner, Minutes(0, 100));
  EXPECT_EQ(Name(*learner, 5, {1}), 1);  // after the default class
  EXPECT_EQ(Name(*learner, 5, {1}), 0);
  EXPECT_EQ(Name(*learner, 5, {0}), 1);
  EXPECT_EQ(Name(*learner, 6, {0}), 1);  // confirms the default class
  EXPECT_EQ(Report(*learner, 10, 1), 9);
  EXPECT_EQ(Name(*learner, 7, {0}), 1);
  EXPECT_EQ(StatsOf(*learner).corrected_samples, 2 + 9 + 1);
}

TEST_F(Corrections, AnEventCorrectsItselfAndLeavesOtherEventsAlone) {
  const auto learner = Make(options_);
  FeedAll(*learner, Minutes(0, 100));
  EXPECT_EQ(Report(*learner, 30, 1), 11);
  EXPECT_EQ(Report(*learner, 30, 1), 0);
  EXPECT_EQ(Report(*learner, 35, 0), 0);
  EXPECT_EQ(Report(*learner, 30, 0), 11);
  EXPECT_EQ(Report(*learner, 33, 1), 11);
  EXPECT_EQ(Report(*learner, 36, 1), 3);

  EXPECT_EQ(Report(*learner, 120, 1), 0);  // these come ahead of their samples
  EXPECT_EQ(Report(*learner, 120, 0), 0);
  EXPECT_EQ(Report(*learner, 125, 1), 0);
  FeedAll(*learner, Minutes(100, 130));
  EXPECT_EQ(Report(*learner, 125, 0), 11);
}

TEST_F(Corrections, AnEventThatStandsTakesOverFromOneThatIsWithdrawn) {
  const auto learner = Make(options_);
  FeedAll(*learner, Minutes(0, 100));
  EXPECT_EQ(Report(*learner, 30, 1), 11);
  EXPECT_EQ(Report(*learner, 31, 1), 1);
  EXPECT_EQ(Report(*learner, 30, 0), 11);
  EXPECT_EQ(Report(*learner, 31, 0), 11);
}

TEST_F(Corrections, AnEventFindsItsSamplesAmongWildTimes) {
  const auto learner = Make(options_);
  auto samples = Minutes(0, 100);
  samples[50].time += 30000 * kDay;
  FeedAll(*learner, samples);
  FeedAll(*learner, std::vector{At(-5000, {0}), At(-4999, {0}), At(-4998, {0}), At(-4997, {0}), At(-4996, {0}),
                                At(-4995, {0}), At(-4994, {0}), At(-4993, {0}), At(-4992, {0})});
  EXPECT_EQ(Report(*learner, 55, 1), 10);
}

TEST_F(Corrections, ScoresBecomeWhatTheRightLabelsWouldHaveGiven) {
  for (LearnerOptions options : {ClassifyOptions(), RegressOptions(1, 1)}) {
    options.correct_within = 10 * kDay;
    const auto told = Make(options), corrected = Make(options);
    auto samples = Minutes(0, 3000);
    for (size_t i = 0; i < samples.size(); ++i) samples[i].label = {i % 100 >= 89 ? 1.0 : 0.0};
    for (Learner* learner : {told.get(), corrected.get()}) {
      FeedAll(*learner, std::span(samples).first(500));
      ASSERT_TRUE(learner->SetTraining(false).ok());  // so that both predict the same
    }
    FeedAll(*told, std::span(samples).subspan(500));
    for (size_t i = 502; i < samples.size(); i += 7) samples[i].label[0] = 1 - samples[i].label[0];
    FeedAll(*corrected, std::span(samples).subspan(500));
    const auto restored = Restored(SnapshotOf(*corrected), options, options).value();
    EXPECT_GT(StatsOf(*restored).recent.loss, 1.1 * StatsOf(*told).recent.loss);
    for (int i = 502; i < 3000; i += 7) ASSERT_EQ(Name(*restored, i, {1 - samples[i].label[0]}), 1);

    for (const auto which : {&LearnerStats::recent, &LearnerStats::lifetime}) {
      const Scores ours = StatsOf(*restored).*which, right = StatsOf(*told).*which;
      EXPECT_NEAR(ours.loss, right.loss, 1e-9);
      EXPECT_NEAR(ours.error_ratio, right.error_ratio, 1e-9);
    }
  }
}

TEST_F(Corrections, EventsLongAfterTheDefaultClassStillTeach) {
  const auto learner = Make(options_);
  for (int cycle = 0; cycle < 80; ++cycle) {
    FeedAll(*learner, Minutes(100 * cycle, 100 * cycle + 100));
    if (cycle >= 3) {
      ASSERT_EQ(Report(*learner, 100 * (cycle - 3) + 99, 1), 11);
    }
  }
  const auto results = FeedAll(*learner, Minutes(8000, 8100));
  EXPECT_EQ(results[50].predicted_class, 0);
  EXPECT_EQ(results[95].predicted_class, 1);
  EXPECT_LE(StatsOf(*learner).samples_trained, 8100);
}

TEST_F(Corrections, WithdrawnEventsAreUnlearntEvenIfWithdrawnDuringAPause) {
  const auto learner = Make(options_);
  for (int cycle = 0; cycle < 30; ++cycle) {
    FeedAll(*learner, Minutes(100 * cycle, 100 * cycle + 100));
    Report(*learner, 100 * cycle + 99, 1);
  }
  const auto failing = [&] { return learner->Predict("e", Minutes(0, 96))->values[1]; };
  ASSERT_GT(failing(), 0.8);
  ASSERT_TRUE(learner->SetTraining(false).ok());
  for (int cycle = 0; cycle < 30; ++cycle) ASSERT_EQ(Report(*learner, 100 * cycle + 99, 0), 11);
  ASSERT_TRUE(learner->SetTraining(true).ok());
  auto calm = Minutes(3000, 6000);  // only rehearsal shows it high values now
  for (Sample& sample : calm) sample.values[0] = std::min(sample.values[0], 1.0);
  FeedAll(*learner, calm);
  EXPECT_LT(failing(), 0.2);
}

TEST_F(Corrections, ARegressionsCorrectionKeepsTheValuesThatItLeavesOut) {
  const auto learner = Make(RegressOptions(1, 2));
  FeedAll(*learner, Minutes(0, 10));
  EXPECT_EQ(Name(*learner, 3, {1, kMissing}), 1);
  EXPECT_EQ(Name(*learner, 3, {kMissing, 2}), 1);
  EXPECT_EQ(Name(*learner, 3, {1, 2}), 0);
}

TEST_F(Corrections, SamplesAreKeptForCorrectWithinAndOnlyAnEarlierLossIsCounted) {
  options_.correct_within = 30 * kMinute;
  for (const int room : {1000, 42, 30, 10}) {
    options_.max_waiting = room;
    const auto learner = Make(options_);
    FeedAll(*learner, Minutes(0, 200));
    const LearnerStats stats = StatsOf(*learner);
    const int kept = std::min(room, 42);
    EXPECT_EQ(stats.waiting_samples + stats.correctable_samples, kept);
    EXPECT_EQ(stats.waiting_overflow, room < 42 ? 200 - room : 0);
    EXPECT_EQ(Name(*learner, 200 - kept, {1}), 1);
    EXPECT_EQ(Name(*learner, 199 - kept, {1}), 0);
  }
}

TEST_F(Corrections, FollowADeviceToAnotherLearnerWithoutSpoilingItsScores) {
  const auto donor = Make(options_), taker = Make(options_);
  FeedAll(*donor, Minutes(0, 100));
  ASSERT_EQ(Report(*donor, 30, 1), 11);
  ASSERT_EQ(taker->AdoptDevices(*donor, [](const std::string&) { return true; }).value(), 1);
  EXPECT_EQ(Report(*taker, 30, 0), 11);
  EXPECT_THAT(StatsOf(*taker).lifetime.accuracy, testing::IsNan());
}

TEST_F(Corrections, AStoppedDeviceOutlivesDeviceExpiryUntilItsLabelsAreDue) {
  options_.device_expiry = kMinute;
  options_.correct_within = kDay;
  const auto learner = Make(options_);
  FeedAll(*learner, Minutes(0, 15));
  const auto expired_in_a_day = [&] { return learner->Expire(kDay).value() + learner->Expire(kSecond).value(); };
  EXPECT_EQ(expired_in_a_day(), 0);
  EXPECT_EQ(Report(*learner, 20, 1), 5);
  EXPECT_EQ(expired_in_a_day(), 1);
  EXPECT_DOUBLE_EQ(StatsOf(*learner).lifetime.baseline_accuracy, 10.0 / 15);  // the rest were given the default class
}

}  // namespace
}  // namespace tidemill
