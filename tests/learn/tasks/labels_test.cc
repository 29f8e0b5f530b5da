#include <gmock/gmock.h>

#include "base/random.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;

// Class 1 whenever the value before this one was positive.
std::vector<Sample> Lagged(int count) {
  Random random(1);
  std::vector<Sample> samples;
  for (int i = 0; i < count; ++i) {
    samples.push_back(At(i, {random.Normal()}));
    samples[i].id = std::to_string(i);
    samples[i].label = {i > 0 && samples[i - 1].values[0] > 0 ? 1.0 : 0.0};
  }
  return samples;
}

std::vector<Sample> Unlabelled(std::vector<Sample> samples) {
  for (Sample& sample : samples) sample.label.clear();
  return samples;
}

Label ById(std::string id, std::string device = "d") {
  return {.device = std::move(device), .id = std::move(id), .values = {1}};
}
Label Event(int minute) { return {.device = "d", .time = kStart + minute * kMinute, .values = {1}}; }

std::string Apply(Learner& learner, const Label& label) {
  const LabelAnswer answer = learner.ApplyLabel(label).value();
  return std::string(Name(answer.outcome)) + " " + std::to_string(answer.samples);
}

LearnerOptions EventOptions() {
  LearnerOptions options = ClassifyOptions();
  options.label_within = 10 * kMinute;
  options.label_wait = 5 * kMinute;
  options.default_class = "ok";
  return options;
}

TEST(Classify, LearnsFromTheStreamsPastAndScoresWhatItGaveOut) {
  const auto learner = Make(ClassifyOptions());
  const auto samples = Lagged(4000);
  const auto results = FeedAll(*learner, samples);
  double right = 0, late_right = 0, claimed = 0, found = 0, actual = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    const bool hit = results[i].predicted_class == samples[i].label[0];
    right += hit;
    late_right += hit && i >= 3000;
    claimed += results[i].predicted_class;
    actual += samples[i].label[0];
    found += hit && samples[i].label[0] == 1;
    ASSERT_NEAR(results[i].loss, -std::log(results[i].values[samples[i].label[0]]), 1e-9);
  }
  EXPECT_GT(late_right, 930);
  const Scores scores = StatsOf(*learner).lifetime;
  EXPECT_DOUBLE_EQ(scores.accuracy, right / 4000);
  EXPECT_DOUBLE_EQ(scores.classes[1].precision, found / claimed);
  EXPECT_DOUBLE_EQ(scores.classes[1].recall, found / actual);
  EXPECT_THAT(scores.baseline_accuracy, DoubleNear(0.5, 0.03));
}

TEST(Classify, RandomLabelsCanOnlyBeGuessed) {
  auto samples = Lagged(4000);
  Random random(2);
  for (Sample& sample : samples) sample.label = {static_cast<double>(random.Below(2))};
  const auto learner = Make(ClassifyOptions());
  FeedAll(*learner, samples);
  EXPECT_THAT(StatsOf(*learner).lifetime.accuracy, DoubleNear(0.5, 0.03));
}

TEST(Classify, TellsThreeClassesFromACategoryAlone) {
  LearnerOptions options = ClassifyOptions(0);
  options.schema.categories = {"code"};
  options.schema.classes = {"a", "b", "c"};
  Random random(3);
  std::vector<Sample> samples;
  for (int i = 0; i < 3000; ++i) {
    const uint32_t code = random.Below(12);
    samples.push_back({.device = "d", .categories = {"E" + std::to_string(code)}, .label = {1.0 * (code % 3)}});
  }
  const auto results = Replay(options, samples);
  for (size_t i = 2500; i < 3000; ++i) ASSERT_EQ(results[i].predicted_class, samples[i].label[0]);
}

TEST(Classify, RehearsalKeepsAClassThatHasNotComeForLong) {
  LearnerOptions options = ClassifyOptions();
  options.training.rehearsal_buffer = 16;  // the common class alone would refill this twenty times
  Random random(4);
  std::vector<Sample> samples;
  for (int i = 0; i < 12000; ++i) {
    const bool fault = (i >= 500 && i < 540) || i >= 11995;
    samples.push_back(At(i, {random.Normal() + (fault ? 6 : 0)}));
    if (i < 11995) samples.back().label = {fault ? 1.0 : 0.0};
  }
  EXPECT_EQ(Replay(options, samples).back().predicted_class, 1);
}

TEST(Regress, LearnsSeveralTargetsOfAnyScaleDespiteMissingAndGarbageLabels) {
  Random random(5);
  std::vector<Sample> samples;
  for (int i = 0; i < 5000; ++i) {
    const double a = random.Normal(), b = random.Normal();
    samples.push_back(At(i, {1000 + a, b}, i % 2 == 0 ? "even" : "odd"));
    samples.back().label = {9e7 + 0.1 * a, i % 3 == 0 ? kMissing : i % 500 == 1 ? 1e15 : 200 * b};
  }
  const auto learner = Make(RegressOptions(2, 2));
  const auto results = FeedAll(*learner, samples);
  EXPECT_THAT(results[0].values, testing::Each(testing::IsNan()));
  double first = 0, second = 0;
  for (size_t i = 4000; i < 5000; ++i) {
    first += std::pow((results[i].values[0] - samples[i].label[0]) / 0.1, 2) / 1000;
    second += std::pow(results[i].values[1] / 200 - samples[i].values[1], 2) / 1000;
  }
  EXPECT_LT(first, 0.05);
  EXPECT_LT(second, 0.05);
  EXPECT_THAT(StatsOf(*learner).lifetime.columns[0].baseline_rmse, DoubleNear(0.1, 0.01));
}

TEST(Regress, OneDevicesGarbageDoesNotSpoilTheFleetsScale) {
  Random random(6);
  std::vector<Sample> samples;
  for (int i = 0; i < 5000; ++i) {
    const double x = random.Normal();
    samples.push_back(i % 5 == 0 ? At(i, {1e12 * x}, "broken") : At(i, {x}));
    if (i % 5 != 0) samples.back().label = {3 * x};
  }
  const auto learner = Make(RegressOptions(1, 1));
  FeedAll(*learner, samples);
  EXPECT_LT(StatsOf(*learner).recent.error_ratio, 0.15);
}

TEST(Classify, ADeviceThatSendsMostOfTheSamplesAndAllGarbageSpoilsNothing) {
  for (const bool stuck : {false, true}) {
    Random random(3);
    std::vector<Sample> samples;
    for (int step = 0; step < 1000; ++step) {
      for (const char* device : {"a", "b"}) {
        const double value = random.Normal();
        samples.push_back(At(step, {value}, device));
        samples.back().label = {value > 0 ? 1.0 : 0.0};
      }
      for (int i = 0; i < 3; ++i)
        samples.push_back(At(3 * step + i, {stuck ? 65535 : 65535 * random.Uniform()}, "mad"));
    }
    const auto learner = Make(ClassifyOptions());
    FeedAll(*learner, samples);
    EXPECT_GT(StatsOf(*learner).recent.accuracy, 0.85);
  }
}

TEST(Labels, EventsAheadOfTheirSamplesAreKeptForThem) {
  LearnerOptions options = ClassifyOptions();
  options.label_within = 10 * kMinute;
  options.label_wait = kDay;
  const auto learner = Make(options);
  const auto samples = Wave(100);
  FeedAll(*learner, std::span(samples).first(25));
  const auto event = [&](int minute) { return learner->ApplyLabel({"d", "", At(minute, {}).time, {1}}).value(); };
  EXPECT_EQ(event(30).samples, 5);
  EXPECT_THAT(event(70).reason, testing::HasSubstr("will get the label"));
  EXPECT_EQ(event(5).samples, 6);
  FeedAll(*learner, std::span(samples).subspan(25));
  EXPECT_EQ(StatsOf(*learner).waiting_samples, 100 - 11 - 11 - 6);
}

TEST(Labels, WithoutAnyNothingIsLearnt) {
  const auto learner = Make(ClassifyOptions());
  EXPECT_THAT(FeedAll(*learner, Unlabelled(Lagged(500))).back().values, ElementsAre(0.5, 0.5));
  EXPECT_EQ(StatsOf(*learner).steps, 0);
  EXPECT_EQ(StatsOf(*learner).waiting_samples, 500);
}

TEST(Labels, ThatComeLaterByIdTeachAndScoreTheEarlierPrediction) {
  const auto labelled = Lagged(4000), samples = Unlabelled(labelled);
  const auto learner = Make(ClassifyOptions());
  std::vector<Result> results(samples.size());
  double right = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    ASSERT_TRUE(learner->Feed(samples[i], results[i]).ok());
    if (i < 100) continue;
    const Sample& old = labelled[i - 100];
    ASSERT_EQ(Apply(*learner, {.device = "d", .id = old.id, .values = old.label}), "matched 1");
    right += results[i - 100].predicted_class == old.label[0];
  }
  const LearnerStats stats = StatsOf(*learner);
  EXPECT_DOUBLE_EQ(stats.lifetime.accuracy, right / 3900);
  EXPECT_GT(stats.recent.accuracy, 0.85);
  EXPECT_EQ(stats.waiting_samples, 100);
}

TEST(Labels, ByIdAreMatchedExpiredOrUnknown) {
  LearnerOptions options = ClassifyOptions();
  options.max_waiting = 50;
  const auto learner = Make(options);
  auto samples = Unlabelled(Lagged(100));
  samples[99].id.clear();
  const std::string assigned = FeedAll(*learner, samples)[99].id;
  EXPECT_EQ(StatsOf(*learner).waiting_samples, 50);
  EXPECT_EQ(Apply(*learner, ById(assigned)), "matched 1");
  EXPECT_EQ(Apply(*learner, ById("50")), "matched 1");
  EXPECT_EQ(Apply(*learner, ById("50")), "expired 0");
  EXPECT_EQ(Apply(*learner, ById("49")), "expired 0");
  EXPECT_EQ(Apply(*learner, ById("500")), "unknown 0");
  EXPECT_EQ(Apply(*learner, ById("60", "other")), "unknown 0");
  EXPECT_THAT(learner->ApplyLabel(Event(90)).value().reason, HasSubstr("label_within"));
  EXPECT_THAT(learner->ApplyLabel({.device = "d", .id = "60", .values = {2}}).value().reason, HasSubstr("classes"));
  EXPECT_THAT(StatsOf(*learner).labels, ElementsAre(2, 2, 2, 2));
  ASSERT_TRUE(learner->ResetDevice("d").ok());
  EXPECT_EQ(StatsOf(*learner).waiting_samples, 0);
}

TEST(Labels, AnEventClaimsItsSpanAndTheRestGetTheDefaultClassAfterTheWait) {
  const auto learner = Make(EventOptions());
  const auto samples = Unlabelled(Lagged(200));
  FeedAll(*learner, std::span(samples).first(100));
  EXPECT_EQ(StatsOf(*learner).waiting_samples, 17);
  EXPECT_EQ(Apply(*learner, Event(95)), "matched 11");
  EXPECT_EQ(Apply(*learner, Event(95)), "expired 0");
  EXPECT_EQ(Apply(*learner, Event(50)), "matched 11");  // in place of the default class
  EXPECT_EQ(Apply(*learner, Event(-50)), "unknown 0");
  EXPECT_EQ(Apply(*learner, Event(500)), "unknown 0");
  EXPECT_EQ(Apply(*learner, Event(102)), "matched 4");  // and three that are still on their way
  FeedAll(*learner, std::span(samples).subspan(100));
  EXPECT_DOUBLE_EQ(StatsOf(*learner).lifetime.baseline_accuracy, (183.0 - 29) / 183);
}

TEST(Labels, EventsAloneTeachWhatComesBeforeAFailure) {
  const auto learner = Make(EventOptions());
  Random random(7);
  for (int cycle = 0; cycle < 60; ++cycle) {
    std::vector<Sample> samples;
    samples.reserve(100);
    for (int i = 0; i < 100; ++i) samples.push_back(At(100 * cycle + i, {random.Normal() + (i >= 89 ? 5 : 0)}));
    FeedAll(*learner, samples);
    ASSERT_EQ(Apply(*learner, Event(100 * cycle + 99)), "matched 11");
  }
  EXPECT_GT(StatsOf(*learner).recent.classes[1].precision, 0.9);
  EXPECT_GT(StatsOf(*learner).recent.classes[1].recall, 0.85);
}

TEST(Labels, AWildTimeNeitherEndsWaitsNorHoldsThemUp) {
  const auto learner = Make(EventOptions());
  auto samples = Unlabelled(Lagged(200));
  samples[50].time += 30000 * kDay;
  FeedAll(*learner, std::span(samples).first(52));
  EXPECT_GE(StatsOf(*learner).waiting_samples, 16);
  FeedAll(*learner, std::span(samples).subspan(52));
  EXPECT_EQ(StatsOf(*learner).waiting_samples, 17);
}

TEST(Labels, ASilentDevicesWaitEndsByTheServicesClock) {
  const auto learner = Make(EventOptions());
  FeedAll(*learner, std::vector<Sample>{{.device = "silent", .arrival = kStart, .values = {1}},
                                        {.device = "d", .arrival = kStart + 16 * kMinute, .values = {1}}});
  EXPECT_EQ(StatsOf(*learner).waiting_samples, 1);
}

}  // namespace
}  // namespace tidemill
