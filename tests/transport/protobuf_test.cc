#include "formats/proto/protobuf.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>

#include "base/random.h"
#include "formats/messages/message_decoder.h"
#include "formats/results/result_json.h"
#include "formats/text/text.h"
#include "tidemill/quantiles.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Schema SchemaFor(TaskKind task) {
  Schema schema{.model = "m", .task = task, .inputs = {"a", "b", "c"}, .categories = {"k", "l"}};
  if (task == TaskKind::kForecast) schema.targets = {"c"}, schema.horizon = 2, schema.quantiles = {0.1, 0.9};
  if (task == TaskKind::kRegress) schema.labels = {"x", "y"};
  if (task == TaskKind::kClassify) schema.labels = {"x"}, schema.classes = {"ok", "bad"};
  return schema;
}

std::string Json(const Schema& schema, const Result& result) {
  std::string text;
  AppendJson(schema, result, text);
  return text;
}

TEST(ProtobufTest, NextTokensAreTheSameJsonAfterTheWire) {
  for (const Schema& schema : {Schema{.task = TaskKind::kNextToken, .text = "line"},
                               Schema{.task = TaskKind::kNextToken, .sequence = true, .tokens = "ids"}}) {
    const Result result{.loss = 2, .anomaly = 0.5, .next_tokens = {{"open", 0, 0.75}, {"é", 9, 0.25}}};
    v1::PredictResponse wire;
    ToProto(schema, *wire.mutable_schema());
    ToProto(schema, result, *wire.mutable_result());
    Result back;
    FromProto(FromProto(wire.schema()), wire.result(), back);
    EXPECT_EQ(Json(FromProto(wire.schema()), back), Json(schema, result));
  }
}

TEST(ProtobufTest, EachStepOfAWindowIsPutInTheModelsOrder) {
  const Schema schema{
      .task = TaskKind::kRegress, .inputs = {"a", "b"}, .labels = {"y"}, .sequence = true, .max_steps = 2};
  v1::SampleBatch batch;
  for (const char* name : {"b", "other", "a"}) batch.add_columns(name);
  for (const int count : {6, 5, 9}) {
    v1::Sample& sample = *batch.add_samples();
    for (int i = 0; i < count; ++i) sample.add_float_values(static_cast<float>(i));
  }
  batch.add_samples()->CopyFrom(batch.samples(0));
  batch.mutable_samples(3)->add_values(1);
  Reusable<Sample> samples;
  ASSERT_TRUE(ReadSamples(batch, schema, "d", samples).ok());
  EXPECT_THAT(samples[0].values, ElementsAre(2, 0, 5, 3));
  EXPECT_THAT(samples[1].problem, HasSubstr("not whole steps"));
  EXPECT_THAT(samples[2].problem, HasSubstr("3 steps, and max_steps is 2"));
  EXPECT_EQ(samples[2].values.capacity(), 0);
  EXPECT_THAT(samples[3].problem, HasSubstr("both"));
}

TEST(ProtobufTest, TextAndTokensAreBounded) {
  const auto read = [](const Schema& schema, const Sample& sample) {
    v1::SampleBatch batch;
    StartBatch(schema, batch);
    ToProto(schema, sample, *batch.add_samples());
    Reusable<Sample> samples;
    EXPECT_TRUE(ReadSamples(batch, schema, "d", samples).ok());
    return samples[0];
  };
  const Schema text{.task = TaskKind::kNextToken, .text = "line", .max_steps = 1};
  const Schema tokens{
      .task = TaskKind::kNextToken, .labels = {"next"}, .sequence = true, .tokens = "ids", .max_steps = 1};
  EXPECT_EQ(read(text, {.text = "é"}).text, "é");
  EXPECT_THAT(read(text, {.text = std::string(65, 'x')}).problem, HasSubstr("65 bytes"));
  EXPECT_THAT(read(text, {.tokens = {1}}).problem, HasSubstr("reads `text`"));
  EXPECT_THAT(read(text, {.label = {1}, .text = "a"}).problem, HasSubstr("no `label`"));
  EXPECT_THAT(read(tokens, {.label = {2}, .tokens = {1}}).label, ElementsAre(2));
  EXPECT_THAT(read(tokens, {.tokens = {1, 2}}).problem, HasSubstr("max_steps is 1"));
}

TEST(ProtobufTest, AResultIsTheSameJsonAfterTheWire) {
  for (const TaskKind task : {TaskKind::kForecast, TaskKind::kRegress, TaskKind::kClassify}) {
    const Schema schema = SchemaFor(task);
    Result result{.device = "d", .id = "7", .time = 0, .model_step = 3, .inputs = {1, kMissing, 3}, .loss = 0};
    result.values = {0.25, 0.75};
    if (task == TaskKind::kClassify) result.predicted_class = 1;
    if (task == TaskKind::kForecast) {
      result.lower = {0, 0.5}, result.upper = {1, 2}, result.forecast_times = {5, 10};
      result.quantiles = {0.125, 0.625, 0.5, 1.5};
      result.anomaly = 0.9, result.alert = true;
    }
    v1::PredictResponse wire;
    ToProto(schema, *wire.mutable_schema());
    ToProto(schema, result, *wire.mutable_result());
    ASSERT_TRUE(wire.ParseFromString(wire.SerializeAsString()));
    Result back;
    FromProto(FromProto(wire.schema()), wire.result(), back);
    EXPECT_EQ(Json(FromProto(wire.schema()), back), Json(schema, result));
  }
}

TEST(ProtobufTest, StreamedMessagesKeepTheirMemoryWhenCleared) {
  v1::IngestStreamRequest request;
  v1::IngestStreamResponse response;
  v1::WatchResponse watched;
  request.mutable_batch()->add_samples()->add_values(1);
  response.mutable_batch()->add_results()->add_forecast(1);
  watched.mutable_batch()->add_results()->add_forecast(1);
  request.Clear(), response.Clear(), watched.Clear();
  EXPECT_GT(request.mutable_batch()->add_samples()->values().Capacity(), 0);
  EXPECT_GT(response.mutable_batch()->add_results()->forecast().Capacity(), 0);
  EXPECT_GT(watched.mutable_batch()->add_results()->forecast().Capacity(), 0);
}

TEST(ProtobufTest, AReasonThatIsNotUtf8IsEscaped) {
  v1::Result wire;
  ToProto(SchemaFor(TaskKind::kForecast), Result{.outcome = Outcome::kRejected, .reason = "caf\xe9"}, wire);
  ASSERT_TRUE(wire.ParseFromString(wire.SerializeAsString()));
  EXPECT_THAT(wire.reason(), HasSubstr("caf\\xe9"));
}

TEST(ProtobufTest, EveryKindOfColumnIsMatchedByName) {
  const Schema sender{
      .task = TaskKind::kRegress, .inputs = {"c", "spare", "a", "b"}, .categories = {"l", "k"}, .labels = {"y", "x"}};
  v1::SampleBatch batch;
  StartBatch(sender, batch);
  ToProto(sender, Sample{.values = {3, 9, 1, 2}, .categories = {"L", "K"}, .label = {20, 10}}, *batch.add_samples());
  Reusable<Sample> samples;
  ASSERT_TRUE(ReadSamples(batch, SchemaFor(TaskKind::kRegress), "d", samples).ok());
  EXPECT_EQ(samples[0].problem, "");
  EXPECT_THAT(samples[0].values, ElementsAre(1, 2, 3));
  EXPECT_THAT(samples[0].categories, ElementsAre("K", "L"));
  EXPECT_THAT(samples[0].label, ElementsAre(10, 20));

  ASSERT_TRUE(ReadSamples(batch, SchemaFor(TaskKind::kClassify), "d", samples).ok());
  EXPECT_THAT(samples[1].problem, HasSubstr("takes `label_class`"));
}

TEST(ProtobufTest, ALongHorizonLowersTheBatchLimit) {
  const Schema schema{.targets = {"a", "b"}, .horizon = 1024};
  EXPECT_TRUE(CheckBatchSize(schema, 2048).ok());
  EXPECT_THAT(CheckBatchSize(schema, 2049).ToString(), HasSubstr("at most 2048"));
  EXPECT_THAT(CheckBatchSize({.targets = {"a", "b"}, .horizon = 1024, .quantiles = {0.1, 0.5, 0.9}}, 513).ToString(),
              HasSubstr("at most 512"));
}

TEST(ProtobufTest, TheClientFindsAQuantileByTargetAndLevel) {
  const Schema schema{.targets = {"a", "b"}, .horizon = 2, .quantiles = {0.1, 0.5, 0.9}};
  v1::PredictResponse wire;
  ToProto(schema, *wire.mutable_schema());
  const auto find = [&](const char* target, double level) {
    return client::QuantileOf(wire.schema(), wire.result(), target, level);
  };
  EXPECT_TRUE(find("b", 0.5).value().empty());
  ToProto(schema, Result{.quantiles = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}}, *wire.mutable_result());
  EXPECT_THAT(find("a", 0.9).value(), ElementsAre(4, 5));
  EXPECT_THAT(find("b", 0.5).value(), ElementsAre(8, 9));
  EXPECT_TRUE(absl::IsNotFound(find("c", 0.5).status()));
  EXPECT_TRUE(absl::IsNotFound(find("a", 0.25).status()));
}

TEST(ProtobufTest, ADamagedPayloadGivesSamplesThatAreWholeOrHaveAProblem) {
  const Schema schema = SchemaFor(TaskKind::kClassify);
  v1::SampleBatch batch;
  StartBatch(schema, batch);
  const Sample sample{.device = "dev", .id = "id", .values = {1, 2, 3}, .categories = {"K", "L"}, .label = {1}};
  for (int i = 0; i < 2; ++i) ToProto(schema, sample, *batch.add_samples());
  const auto decoder = MakeDecoder(schema, {.format = &kProtobufFormat});
  const google::protobuf::LogSilencer quiet;
  EXPECT_TRUE(rc::check([&](uint64_t seed) {
    Random random(seed);
    std::string payload = batch.SerializeAsString();
    for (uint32_t n = random.Below(4); n > 0; --n)
      payload[random.Below(payload.size())] = static_cast<char>(random.Next());
    if (random.Below(4) == 0) payload.resize(random.Below(payload.size()));
    Reusable<Sample> samples;
    decoder->Decode({.device = "t"}, payload, samples);
    RC_ASSERT(!samples.empty());
    for (const Sample& read : samples) {
      RC_ASSERT(IsUtf8(read.device) && IsUtf8(read.id) && IsUtf8(read.problem));
      RC_ASSERT(!read.problem.empty() || (read.values.size() == 3 && read.categories.size() == 2));
    }
  }));
}

}  // namespace
}  // namespace tidemill
