// What a stored learner makes of other settings, and how devices expire. properties_test.cc has the exact round trip.

#include <gmock/gmock.h>

#include <algorithm>

#include "tests/learn/streams.h"

namespace tidemill {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// Three waves of different periods and sizes, in the order of `inputs`, which are x0 to x2.
std::vector<Sample> Waves(int first, int count, const Schema& schema) {
  std::vector<Sample> samples;
  for (int i = first; i < first + count; ++i) {
    Sample& sample = samples.emplace_back(At(i, {}));
    for (const std::string& name : schema.inputs) {
      const int which = name[1] - '0';
      sample.values.push_back(std::pow(10, which) * std::sin(i / (2.0 + which)));
    }
    for (const std::string& name : schema.categories) sample.categories.push_back(std::to_string(i % name.size()));
    if (!schema.labels.empty()) sample.label = {std::sin(i / 2.0) > 0 ? 1.0 : 0.0};
  }
  return samples;
}

LearnerOptions WithInputs(LearnerOptions options, const std::vector<std::string>& inputs) {
  options.schema.inputs = inputs;
  if (!options.schema.targets.empty()) options.schema.targets = inputs;
  return options;
}

TEST(Snapshot, ReorderedInputsAndCategoriesGiveTheSameForecasts) {
  LearnerOptions before = ForecastOptions(3, 2);
  before.schema.categories = {"mode", "valve"};
  LearnerOptions after = WithInputs(before, {"x2", "x0", "x1"});
  after.schema.categories = {"valve", "mode"};
  const auto learner = Make(before);
  FeedAll(*learner, Waves(0, 600, before.schema));
  const auto restored = Restored(SnapshotOf(*learner), before, after).value();
  EXPECT_EQ(restored->Predict("d", {})->values[0], learner->Predict("d", {})->values[4]);

  EXPECT_EQ(FeedAll(*restored, Waves(500, 1, after.schema))[0].outcome, Outcome::kDuplicate);

  const Result old = FeedAll(*learner, Waves(600, 100, before.schema)).back();
  const Result now = FeedAll(*restored, Waves(600, 100, after.schema)).back();
  for (size_t i = 0; i < 6; ++i) {
    const double size = std::pow(10, i / 2);
    EXPECT_NEAR(now.values[(i + 2) % 6], old.values[i], 1e-3 * size);
    EXPECT_NEAR(now.upper[(i + 2) % 6], old.upper[i], 1e-2 * size);
  }
}

TEST(Snapshot, AddingOneInputAndRemovingAnotherKeepsWhatWasLearnt) {
  const LearnerOptions before = ForecastOptions(2);
  LearnerOptions after = WithInputs(before, {"x2", "x0"});
  after.schema.categories = {"mode"};
  const auto learner = Make(before);
  FeedAll(*learner, Waves(0, 1500, before.schema));
  const auto restored = Restored(SnapshotOf(*learner), before, after).value();
  EXPECT_TRUE(std::isnan(restored->Predict("d", {})->values[0]));

  const auto samples = Waves(1500, 1000, after.schema);
  const auto results = FeedAll(*restored, samples);
  EXPECT_LT(ErrorRatio(std::span(results).first(30), 0, "d", 1), 0.05);
  EXPECT_GT(ErrorRatio(Replay(after, std::span(samples).first(30)), 0, "d", 1), 0.5);
  EXPECT_LT(ErrorRatio(results, 800, "d", 0), 0.05);
  EXPECT_TRUE(Restored(SnapshotOf(*restored), after, before).ok());
}

TEST(Snapshot, ANewInputDoesNotMoveAClassifier) {
  const LearnerOptions before = ClassifyOptions(2), after = WithInputs(before, {"x1", "x2", "x0"});
  const auto learner = Make(before);
  FeedAll(*learner, Waves(0, 1000, before.schema));
  const auto restored = Restored(SnapshotOf(*learner), before, after).value();
  const auto samples = Waves(1000, 200, after.schema);
  const auto results = FeedAll(*restored, samples);
  EXPECT_NEAR(results[0].values[1], FeedAll(*learner, Waves(1000, 1, before.schema))[0].values[1], 1e-5);
  int right = 0;
  for (size_t i = 0; i < results.size(); ++i) right += results[i].predicted_class == samples[i].label[0];
  EXPECT_GT(right, 180);
}

TEST(Snapshot, AnyOtherDifferenceIsNamed) {
  const LearnerOptions stored = ForecastOptions();
  const auto pieces = SnapshotOf(*Make(stored));
  LearnerOptions other = stored;
  other.blend = false;
  other.network.hidden = 8;
  const absl::Status refusal = Restored(pieces, stored, other).status();
  EXPECT_TRUE(absl::IsInvalidArgument(refusal));
  EXPECT_THAT(refusal.ToString(), AllOf(HasSubstr(R"(blend was "true" and is now "false")"),
                                        HasSubstr(R"(network.hidden was "16" and is now "8")")));
  EXPECT_THAT(Restored(pieces, stored, WithInputs(stored, {"x1"})).status().ToString(), HasSubstr("none is left"));
}

TEST(Snapshot, SmallerBuffersKeepTheNewestWaitingSamples) {
  const LearnerOptions before = ClassifyOptions();
  LearnerOptions after = before;
  after.max_waiting = 10;
  after.training.rehearsal_buffer = 2;
  const auto learner = Make(before);
  FeedAll(*learner, Waves(0, 300, before.schema));
  FeedAll(*learner, std::span<const Sample>(Wave(400)).subspan(300));
  const auto restored = Restored(SnapshotOf(*learner), before, after).value();
  EXPECT_EQ(StatsOf(*restored).waiting_samples, 10);
  EXPECT_EQ(restored->ApplyLabel({.device = "d", .id = "#391", .values = {1}})->outcome, LabelOutcome::kMatched);
  EXPECT_NE(restored->ApplyLabel({.device = "d", .id = "#390", .values = {1}})->outcome, LabelOutcome::kMatched);
  EXPECT_LT(StatsOf(*restored).snapshot_bytes, StatsOf(*learner).snapshot_bytes);
}

TEST(Snapshot, OneWithAPieceMissingIsRefused) {
  const LearnerOptions options = ForecastOptions();
  const auto learner = Make(options);
  FeedAll(*learner, Wave(500));
  const auto pieces = SnapshotOf(*learner);
  for (size_t missing = 0; missing + 1 < pieces.size(); ++missing) {
    auto rest = pieces;
    rest.erase(rest.begin() + missing);
    EXPECT_TRUE(absl::IsDataLoss(Restored(rest, options, options).status())) << missing;
  }
}

TEST(Expiry, IdleDevicesGoAFewAtATimeAndMakeRoom) {
  LearnerOptions options = ForecastOptions();
  options.device_expiry = 10 * kSecond;
  options.max_devices = 101;
  const auto learner = Make(options);
  const auto feed = [&](int step, const std::string& device) {
    return FeedAll(*learner, std::vector{At(step, {1}, device)})[0].outcome;
  };
  for (int device = 0; device <= 100; ++device) feed(0, std::to_string(device));
  EXPECT_EQ(feed(0, "new"), Outcome::kRejected);
  for (int second = 1; second <= 10; ++second) {
    feed(second, "7");
    ASSERT_EQ(learner->Expire(kSecond).value(), 0);
  }
  EXPECT_EQ(learner->Expire(kSecond).value(), Learner::kMostExpired);
  EXPECT_EQ(learner->Expire(0).value(), 100 - Learner::kMostExpired);
  EXPECT_TRUE(learner->Predict("7", {}).ok());
  EXPECT_EQ(StatsOf(*learner).devices, 1);
  EXPECT_EQ(feed(0, "new"), Outcome::kAccepted);
}

}  // namespace
}  // namespace tidemill
