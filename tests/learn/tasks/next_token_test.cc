#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "base/random.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

Sample EventOf(const std::string& device, const std::string& event) {
  return {.device = device, .categories = {event}};
}

// Two devices that are out of step, each going round a cycle in which what follows "a" takes two events to tell.
std::vector<Sample> Cycles(int count) {
  const std::vector<std::string> cycle = {"a", "b", "a", "c"};
  std::vector<Sample> samples;
  samples.reserve(count);
  for (int i = 0; i < count; ++i) samples.push_back(EventOf(i % 2 == 0 ? "one" : "two", cycle[(i / 2 + i % 2) % 4]));
  return samples;
}

TEST(NextToken, PredictsEachDevicesNextEventAndIsSurprisedByAnother) {
  const auto learner = Make(SequenceOptions(TaskKind::kNextToken, "events"));
  const auto results = FeedAll(*learner, Cycles(1606));
  EXPECT_TRUE(std::isnan(results[1].loss));
  EXPECT_LT(results.back().loss, 0.05);
  EXPECT_LT(results.back().anomaly, 0.05);
  EXPECT_TRUE(results.back().next_tokens.empty());
  EXPECT_LT(StatsOf(*learner).recent.error_ratio, 0.2);

  const std::vector<NextToken> next = learner->Predict("one", {}, 10).value().next_tokens;  // after b, a
  ASSERT_EQ(next.size(), 3);
  EXPECT_EQ(next[0].word, "c");
  EXPECT_GT(next[0].probability, 0.95);
  EXPECT_EQ(learner->Predict("two", {}, 1).value().next_tokens[0].word, "a");

  // With few events, the surprise is exactly that of the probability given out.
  const std::vector<Sample> odd = {EventOf("one", next[2].word), EventOf("two", "never seen")};
  const auto surprised = FeedAll(*learner, odd);
  EXPECT_NEAR(surprised[0].loss, -std::log(next[2].probability), 1e-4);
  for (const Result& result : surprised) EXPECT_GT(result.anomaly, 0.65);
  EXPECT_TRUE(surprised[1].alert);
  EXPECT_EQ(StatsOf(*learner).alerts, surprised[0].alert ? 2 : 1);
}

TEST(NextToken, TakesAnEventTwiceInOneTickUnlessItsIdRepeats) {
  std::vector<Sample> samples(6, {.time = kStart, .categories = {"open"}});
  samples[2].id = samples[4].id = "a";
  samples[3].id = "b";
  samples[5].time -= kSecond;
  std::vector<std::string> outcomes;
  for (const Result& result : Replay(SequenceOptions(TaskKind::kNextToken, "events"), samples)) {
    outcomes.emplace_back(Name(result.outcome));
  }
  EXPECT_THAT(outcomes, testing::ElementsAre("accepted", "accepted", "accepted", "accepted", "duplicate", "late"));
}

TEST(NextToken, LearnsAChainOfManyTokensBySampling) {
  LearnerOptions options = SequenceOptions(TaskKind::kNextToken, "tokens");
  options.schema.sequence = false;
  options.context = 1;
  options.network.embedding = options.network.hidden = 24;
  options.training.windows_per_step = 64;
  options.training.rehearsal = 2;
  // Each of 400 tokens has two successors, so the least surprise is log 2 where a unigram's is about log 400.
  const auto successor = [](int32_t token, uint32_t which) {
    return (token * 7 + 1 + 133 * static_cast<int32_t>(which)) % 400;
  };
  Random random(0);
  std::vector<Sample> samples(600);
  int32_t token = 0;
  for (Sample& sample : samples) {
    for (int i = 0; i < 40; ++i) sample.tokens.push_back(token = successor(token, random.Below(2)));
  }
  const auto learner = Make(options);
  EXPECT_LT(FeedAll(*learner, samples).back().loss, 2);
  const std::vector<NextToken> next = learner->Predict("", {}, 600).value().next_tokens;
  EXPECT_THAT((std::vector{next[0].id, next[1].id}),
              testing::UnorderedElementsAre(successor(token, 0), successor(token, 1)));
  double total = 0;
  for (const NextToken& each : next) total += each.probability;
  EXPECT_THAT(total, testing::AllOf(testing::Gt(0.99), testing::Le(1 + 1e-9)));
}

TEST(NextToken, ImportedWithoutCountsKeepsItsProbabilitiesAsItLearns) {
  LearnerOptions options = SequenceOptions(TaskKind::kNextToken, "tokens");
  options.network.vocabulary = 20000;
  options.training.learning_rate = 0;
  NamedWeights weights = Make(options)->Export().value();
  weights.scales.clear();
  std::vector<float>& bias = weights.tensors["head.bias"].values;
  std::ranges::fill(bias, 0.0F);
  bias[3] = std::log(19999.0F);  // half of all
  const auto learner = Make(options);
  ASSERT_EQ(learner->Import(weights), absl::OkStatus());
  std::vector<Sample> samples(200);
  for (int i = 0; i < 200; ++i) samples[i].tokens = {i % 2 == 0 ? 100 + i : 3};
  EXPECT_NEAR(FeedAll(*learner, samples).back().loss, std::log(2), 0.05);
  EXPECT_NEAR(learner->Predict("", {}, 1).value().next_tokens[0].probability, 0.5, 0.01);

  Reusable<Result> results;
  EXPECT_THAT(learner->PredictBatch(std::vector<Sample>(7000), 1, results).ToString(),
              testing::HasSubstr("6710 samples"));
}

TEST(NextToken, WithALabelPredictsOnlyThat) {
  LearnerOptions options = SequenceOptions(TaskKind::kNextToken, "tokens");
  options.schema.labels = {"next"};
  const std::vector<Sample> batch = {{.label = {7}, .tokens = {1, 2}}, {.label = {8}, .tokens = {2, 1}}};
  const auto learner = Make(options);
  Reusable<Result> results;
  EXPECT_NEAR(learner->TrainBatch(batch, results).value(), std::log(600), 1e-6);
  for (int i = 0; i < 100; ++i) ASSERT_TRUE(learner->TrainBatch(batch, results).ok());
  ASSERT_TRUE(learner->PredictBatch(batch, 9, results).ok());
  for (size_t i = 0; i < 2; ++i) {
    ASSERT_EQ(results[i].next_tokens.size(), 2);
    EXPECT_EQ(results[i].next_tokens[0].id, 7 + i);
    EXPECT_GT(results[i].next_tokens[0].probability, 0.9);
  }
  const Sample wrong{.label = {600}, .tokens = {1}};
  EXPECT_THAT(FeedAll(*learner, {&wrong, 1})[0].reason, testing::HasSubstr("token 600"));
}

TEST(NextToken, IsNotSurprisedByNewWordsWhereThoseAreUsual) {
  LearnerOptions options = SequenceOptions(TaskKind::kNextToken, "text");
  options.network.vocabulary = 100;
  std::vector<Sample> lines(1500);
  for (size_t i = 0; i < lines.size(); ++i) lines[i].text = absl::StrCat("request r", i, " done");
  EXPECT_LT(Replay(options, lines).back().loss, 0.05);
}

}  // namespace
}  // namespace tidemill
