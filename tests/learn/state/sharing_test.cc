// Learners that share a fleet: devices that move between them, and weights.

#include <gmock/gmock.h>

#include "base/status.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

bool IsMover(const std::string& device) { return device == "d1"; }

std::vector<Sample> FleetOf(const Schema& schema, int first, int count) {
  if (schema.kind().sequence_network()) return Sequences(schema, count, first);
  std::vector<Sample> samples;
  for (int i = first; i < first + count; ++i) {
    Sample& sample = samples.emplace_back(At(i, {std::sin(i / 7.0) + i % 3}, "d" + std::to_string(i % 3)));
    sample.id = std::to_string(i);
    if (!schema.labels.empty() && i % 2 == 0) sample.label = {i % 4 / 2.0};
  }
  return samples;
}

// The taker starts as a copy without the device, so that all but the move is the same.
TEST(Sharing, AnAdoptedDeviceGoesOnAsItWouldHave) {
  LearnerOptions resampled = ForecastOptions();
  resampled.resample = 10 * kMinute;
  for (const LearnerOptions& options :
       {ForecastOptions(1, 3), resampled, ClassifyOptions(), SequenceOptions(TaskKind::kClassify, "text"),
        SequenceOptions(TaskKind::kNextToken, "events")}) {
    const auto donor = Make(options);
    const auto before = FleetOf(options.schema, 0, 200);
    FeedAll(*donor, before);
    ASSERT_TRUE(donor->SetTraining(false).ok());
    const auto taker = Restored(SnapshotOf(*donor), options, options).value();
    EXPECT_EQ(taker->ForgetDevices(IsMover).value(), 1);
    EXPECT_EQ(taker->Predict("d1", {}).status().code(), absl::StatusCode::kNotFound);
    EXPECT_EQ(taker->AdoptDevices(*donor, IsMover).value(), 1);
    EXPECT_EQ(taker->AdoptDevices(*donor, IsMover).value(), 1);
    EXPECT_EQ(StatsOf(*taker).waiting_samples, StatsOf(*donor).waiting_samples);

    const auto stored = Restored(SnapshotOf(*taker), options, options).value();
    const auto after = FleetOf(options.schema, 200, 100);
    EXPECT_EQ(Exactly(FeedAll(*stored, after)), Exactly(FeedAll(*donor, after))) << Name(options.schema.task);
  }
}

TEST(Sharing, DuplicatesAndLateLabelsFollowADeviceToAStranger) {
  for (const LearnerOptions& options : {ClassifyOptions(), SequenceOptions(TaskKind::kClassify, "text")}) {
    const auto donor = Make(options), taker = Make(options);
    auto samples = FleetOf(options.schema, 0, 50);
    for (Sample& sample : samples) sample.device = "d1";
    FeedAll(*donor, samples);
    ASSERT_EQ(taker->AdoptDevices(*donor, IsMover).value(), 1);
    for (const Result& result : FeedAll(*taker, samples)) EXPECT_EQ(result.outcome, Outcome::kDuplicate);
    EXPECT_EQ(taker->ApplyLabel({.device = "d1", .id = samples[7].id, .values = {1}})->outcome, LabelOutcome::kMatched);
    EXPECT_THAT(Message(Make(ClassifyOptions(2))->AdoptDevices(*donor, IsMover).status()), testing::Not(""));
  }
}

TEST(Sharing, AddedWeightsBringWhatAnotherLearnt) {
  LearnerOptions options = ForecastOptions();
  options.blend = false;
  const auto taught = Make(options), other = Make(options);
  FeedAll(*taught, Wave(1500));
  std::vector<float> change, own;
  ASSERT_TRUE(taught->ReadWeights(change).ok() && other->ReadWeights(own).ok());
  for (size_t i = 0; i < own.size(); ++i) change[i] -= own[i];
  ASSERT_TRUE(other->AddToWeights(change).ok() && other->SetTraining(false).ok());
  EXPECT_LT(ErrorRatio(FeedAll(*other, Wave(400, 1)), 200), 0.3);

  change[5] = NAN;
  EXPECT_FALSE(other->AddToWeights(change).ok());
  EXPECT_FALSE(other->AddToWeights({}).ok());
  EXPECT_FALSE(other->failed());
}

TEST(Sharing, TheWeightsThatAreSharedAreThoseThatAnswer) {
  const auto one = Make(ForecastOptions()), other = Make(ForecastOptions());
  FeedAll(*one, Wave(500));
  FeedAll(*other, Wave(300, 1));
  std::vector<float> change, own;
  ASSERT_TRUE(one->ReadWeights(change).ok() && other->ReadWeights(own).ok());
  for (size_t i = 0; i < own.size(); ++i) change[i] -= own[i];
  ASSERT_TRUE(other->AddToWeights(change).ok());
  const auto head = [](Learner& learner) { return learner.Export().value().tensors.at("head.weight").values; };
  EXPECT_THAT(head(*other), testing::Pointwise(testing::FloatNear(1e-6), head(*one)));
}

TEST(Sharing, TrainingGoesOnFromWeightsThatWereAddedOrSet) {
  LearnerOptions options = ForecastOptions();
  options.training.learning_rate = 1e-7;
  for (const bool add : {true, false}) {
    const auto learner = Make(options);
    std::vector<float> before, after;
    ASSERT_TRUE(learner->ReadWeights(before).ok());
    const std::vector<float> given(before.size(), 0.01F);
    ASSERT_TRUE((add ? learner->AddToWeights(given) : learner->SetWeights(given)).ok());
    FeedAll(*learner, Wave(400));
    ASSERT_TRUE(learner->ReadWeights(after).ok());
    for (size_t i = 0; i < after.size(); ++i) ASSERT_NEAR(after[i], (add ? before[i] : 0) + given[i], 1e-3);
  }
}

TEST(Sharing, ClearedCountsStartFromNothingAndAreStored) {
  const LearnerOptions options = ForecastOptions();
  const auto learner = Make(options);
  FeedAll(*learner, Wave(300));
  learner->ClearCounts();
  const auto restored = Restored(SnapshotOf(*learner), options, options).value();
  FeedAll(*restored, Wave(100, 1, "new"));
  EXPECT_EQ(StatsOf(*restored).samples[0], 100);
  EXPECT_NEAR(StatsOf(*restored).samples_trained, 100, 16);
}

}  // namespace
}  // namespace tidemill
