#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "cluster/messages.h"

namespace tidemill::cluster {
namespace {

// An Answer of one result, as workers that know of no quantiles write and read it.
struct PlainAnswer {
  void Transfer(Archive& archive) {
    archive(partition, number, shape, loss, code, text, results, outcome);
    archive(result.time, result.model_step, result.loss, result.anomaly, result.predicted_class, result.row_time);
    archive(result.device, result.id, result.reason, result.inputs, result.alert, result.values, result.lower);
    archive(result.upper, result.forecast_times, result.row_inputs, tokens, labels);
  }

  Result result;
  uint32_t partition = 0, results = 1, tokens = 0, labels = 0;
  uint64_t number = 0, shape = 0;
  double loss = kMissing;
  uint8_t code = 0, outcome = 0;
  std::string text;
};

Result TwoSteps() {
  return {.device = "d", .inputs = {1}, .values = {2, 3}, .lower = {1, 2}, .upper = {4, 5}, .forecast_times = {6, 7}};
}

TEST(Answers, WithoutQuantilesTheyAreWhatEveryWorkerKnows) {
  EXPECT_EQ(Encode(Answer{.results = {TwoSteps()}}), Encode(PlainAnswer{TwoSteps()}));
  const LearnerOptions options{.schema = {.inputs = {"a"}, .targets = {"a"}}};
  EXPECT_EQ(AnswerShapeOf(options), ShapeOf(options));
}

TEST(Answers, QuantilesArriveAndEveryWorkerCanReadTheShape) {
  Result result = TwoSteps();
  result.quantiles = {10, 11, 12, 13};
  const std::string bytes = Encode(Answer{.shape = 9, .results = {result}});
  Answer back;
  ASSERT_TRUE(Decode(bytes, back));
  EXPECT_EQ(back.results.at(0).upper, result.upper);
  EXPECT_EQ(back.results.at(0).quantiles, result.quantiles);
  EXPECT_EQ(back.results.at(0).forecast_times, result.forecast_times);
  PlainAnswer plain;
  ASSERT_TRUE(Decode(bytes, plain));
  EXPECT_EQ(plain.shape, 9);

  ASSERT_TRUE(Decode(Encode(Answer{.results = {Result{.device = "passed over"}}}), back));
  EXPECT_THAT(back.results.at(0).quantiles, testing::IsEmpty());
}

TEST(Answers, OtherLevelsChangeTheShapeOfAnswersButNotOfWeights) {
  const auto with = [](std::vector<double> levels) {
    return LearnerOptions{.schema = {.inputs = {"a"}, .targets = {"a"}, .quantiles = std::move(levels)}};
  };
  EXPECT_NE(AnswerShapeOf(with({0.1})), AnswerShapeOf(with({})));
  EXPECT_NE(AnswerShapeOf(with({0.1})), AnswerShapeOf(with({0.9})));
  EXPECT_EQ(ShapeOf(with({0.1})), ShapeOf(with({})));
}

TEST(Requests, WithoutValuesKnownAheadTheyAreWhatEveryWorkerKnows) {
  struct PlainQuestion {
    void Transfer(Archive& archive) { archive(session, number, device, top_k); }

    uint64_t session = 1, number = 2;
    std::string device = "d";
    int32_t top_k = 3;
  };
  struct PlainCalls {
    void Transfer(Archive& archive) { archive(session, first, settled, inputs, categories, records); }

    uint64_t session = 1, first = 2, settled = 3;
    std::vector<std::string> inputs = {"a"}, categories, records = {"record"};
  };
  EXPECT_EQ(Encode(Question{1, 2, "d", 3, {}, {"price"}}), Encode(PlainQuestion()));
  EXPECT_EQ(Encode(Calls{1, 2, 3, {"a"}, {}, {"record"}}), Encode(PlainCalls()));
}

}  // namespace
}  // namespace tidemill::cluster
