#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <bit>
#include <cmath>

#include "base/limits.h"
#include "formats/messages/message_decoder.h"
#include "formats/results/result_json.h"
#include "formats/text/json_text.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsNan;

const Schema kForecast{.model = "m", .inputs = {"a", "b"}, .targets = {"a", "b"}, .horizon = 2};
const Schema kRegress{.model = "m", .task = TaskKind::kRegress, .inputs = {"a"}, .labels = {"y", "z"}};
const Schema kClassify{.model = "m",
                       .task = TaskKind::kClassify,
                       .inputs = {"a"},
                       .categories = {"mode"},
                       .labels = {"y"},
                       .classes = {"ok", "7", "true"}};
const SourceOptions kSource{.device = {"dev"}, .time = {"ts"}, .id = "n", .missing = {"-200", "?"}};

Sample Decode(std::string_view payload, const Schema& schema = kForecast, std::string_view topic_device = "t") {
  Reusable<Sample> samples;
  MakeDecoder(schema, kSource)->Decode({.device = topic_device}, payload, samples);
  EXPECT_EQ(samples.size(), 1);
  return samples[0];
}

Label DecodeLabel(std::string_view payload, const Schema& schema) {
  Reusable<Label> labels;
  MakeJsonLabelDecoder(schema, {})->Decode("", payload, labels);
  return labels[0];
}

TEST(JsonDecoder, ReadsAMessage) {
  const Sample sample = Decode(
      R"({"b": 90000000.05, "x": {"a": [9]}, "dev": 12345678901234567890, "n": "007", "ts": 1739252403000000129, "\u0061": -1e2})",
      kForecast, "");
  EXPECT_EQ(sample.problem, "");
  EXPECT_EQ(sample.device, "12345678901234567890");
  EXPECT_EQ(sample.id, "007");
  EXPECT_EQ(sample.time, 1739252403000000129);
  EXPECT_THAT(sample.values, ElementsAre(-100, 90000000.05));
}

TEST(JsonDecoder, TakesTheDeviceFromTheTopicFirst) {
  EXPECT_EQ(Decode(R"({"a":1,"dev":"other"})").device, "t");
  EXPECT_THAT(Decode(R"({"a":1,"dev":null})", kForecast, "").problem, HasSubstr("no device under \"dev\""));
}

TEST(JsonDecoder, ReadsNumbersHoweverTheyAreSpelt) {
  for (const std::string one : {"1", "1.0", "\"1\"", "\" +01.0 \"", "true", "\"ON\"", "10e-1"}) {
    EXPECT_THAT(Decode("{\"a\":" + one + " ,\"b\":false}").values, ElementsAre(1, 0)) << one;
  }
}

TEST(JsonDecoder, OneMissingValueCostsNoOther) {
  for (const std::string none :
       {"nan", "NaN", "null", "-inf", "Infinity", "1e999", "\"N\"", "\"\"", "\"1x\"", "[1,2]", "{\"b\":3}"}) {
    const Sample sample = Decode("{\"a\":" + none + ",\"b\":2}");
    EXPECT_EQ(sample.problem, "") << none;
    EXPECT_THAT(sample.values, ElementsAre(IsNan(), 2)) << none;
  }
  EXPECT_THAT(Decode(R"({"a":-200.0,"b":2})").values, ElementsAre(kUnavailable, 2));
}

TEST(JsonDecoder, OverlooksWhatFirmwarePutsAroundAMessage) {
  EXPECT_EQ(Decode(std::string("\xef\xbb\xbf {\"a\":1}\r\n") + '\0').problem, "");
}

TEST(JsonDecoder, NamesWhatIsWrongAndKeepsTheDevice) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "not a JSON object"},
      {"Offline", "not a JSON object"},
      {R"({"uptime":5,"a":null})", "no usable value under \"a\", \"b\""},
      {R"({"a":1)", "not valid JSON"},
      {R"({"a":1,5})", "not valid JSON"},
      {R"({"a":,"b":1})", "not valid JSON"},
      {R"({"a":1}{"a":2})", "not valid JSON"},
      {R"({"a":1,"x":{"y":1})", "not valid JSON"},
      {"{\"a\":1,\"x\":\"\xff\"}", "UTF-8"},
      {R"({"a":1,"ts":"noon"})", "time_format"},
      {R"({"a":1,"ts":{"s":1}})", "not a single value"},
      {R"({"a":1,"n":")" + std::string(257, 'x') + "\"}", "longer than 256"},
      {R"({"a":1,"x":)" + std::string(100000, '[') + std::string(100000, ']') + "}", "nested"},
      {std::string(kMaxMessageBytes + 1, ' '), "larger than 16 MiB"},
  };
  for (const auto& [payload, cause] : cases) {
    const Sample sample = Decode(payload);
    EXPECT_THAT(sample.problem, HasSubstr(cause)) << payload.substr(0, 40);
    EXPECT_EQ(sample.device, "t");
  }
}

TEST(JsonDecoder, ReadsCategoriesAndLabels) {
  EXPECT_THAT(Decode(R"({"a":1,"mode":3})", kClassify).categories, ElementsAre("3"));
  EXPECT_THAT(Decode(R"({"a":1,"mode":"?"})", kClassify).categories, ElementsAre(""));
  const std::pair<std::string, int> classes[] = {{"\"ok\"", 0}, {"\"OK\"", 0}, {"7", 1}, {"7.0", 1}, {"true", 2}};
  for (const auto& [text, index] : classes) {
    EXPECT_THAT(Decode(R"({"a":1,"y":)" + text + "}", kClassify).label, ElementsAre(index)) << text;
  }
  EXPECT_THAT(Decode(R"({"a":1,"y":null})", kClassify).label, IsEmpty());
  EXPECT_THAT(Decode(R"({"a":1,"y":"leak"})", kClassify).problem, HasSubstr(R"("ok", "7", "true")"));
  EXPECT_THAT(Decode(R"({"a":1,"z":4})", kRegress).label, ElementsAre(IsNan(), 4));
  EXPECT_THAT(Decode(R"({"a":1})", kRegress).label, IsEmpty());
}

TEST(JsonDecoder, WordsForNoValueAreNeitherLabelsNorCategories) {
  for (const std::string word : {"NA", "unknown", "Unavailable"}) {
    // NOLINTNEXTLINE(performance-inefficient-string-concatenation): a few short strings.
    const Sample sample = Decode(R"({"a":1,"mode":")" + word + R"(","y":")" + word + "\"}", kClassify);
    EXPECT_EQ(sample.problem, "");
    EXPECT_THAT(sample.label, IsEmpty());
    EXPECT_THAT(sample.categories, ElementsAre(""));
    EXPECT_THAT(Decode(R"({"mode":")" + word + "\"}", kClassify).problem, HasSubstr("no usable value"));
  }
  for (const std::string word : {"none", "-"}) {
    EXPECT_THAT(Decode(R"({"mode":")" + word + "\"}", kClassify).categories, ElementsAre(word));
  }
  Schema schema = kClassify;
  schema.classes = {"ok", "unknown"};
  EXPECT_THAT(Decode(R"({"a":1,"y":"Unknown"})", schema).label, ElementsAre(1));
}

TEST(JsonDecoder, RefusesADateWithoutSeparatorsAndKeepsCounters) {
  for (const std::string time : {"20260211", "\"202602110640\"", "20260211064000", "1.77079E+12"}) {
    EXPECT_THAT(Decode(R"({"a":1,"ts":)" + time + "}").problem, HasSubstr("time_unit")) << time;
  }
  for (const std::string time : {"1", "0.25", "30000", "1770792000.5"}) {
    EXPECT_EQ(Decode(R"({"a":1,"ts":)" + time + "}").problem, "") << time;
  }
  Reusable<Sample> samples;
  const auto decoder = MakeDecoder(kForecast, kSource);
  for (const char* payload : {R"({"a":1,"ts":2001007200})", R"({"a":1,"ts":2001011200})"}) {
    decoder->Decode({.device = "d"}, payload, samples);
  }
  EXPECT_EQ(samples[1].problem, "");
}

TEST(JsonDecoder, DamageGivesValidTextAndSpoilsNoLaterMessage) {
  const std::string good =
      R"({"dev":"é\u00e9\ud83d\ude00","n":5,"x":[{"k":"\""}],"ts":"2025-02-11 05:40","a":1.5,"b":2})";
  const auto decoder = MakeDecoder(kForecast, kSource);
  EXPECT_TRUE(rc::check([&](uint16_t seed, char byte) {
    for (size_t at = 0; at < good.size(); ++at) {
      std::string damaged = good;
      damaged.replace(at, seed % 5, seed % 2, seed % 3 == 0 ? byte : "{}[]\",:\\"[seed % 8]);
      Reusable<Sample> samples;
      decoder->Decode({}, damaged, samples);
      decoder->Decode({}, good, samples);
      RC_ASSERT(IsUtf8(samples[0].device) && IsUtf8(samples[0].id) && IsUtf8(samples[0].problem));
      RC_ASSERT(samples[1].problem.empty() && samples[1].values == std::vector({1.5, 2.0}));
    }
  }));
}

TEST(JsonDecoder, QuotesBrokenAndCutCharactersSafely) {
  EXPECT_THAT(Decode("caf\xe9").problem, HasSubstr(R"("caf\xe9")"));
  EXPECT_THAT(Decode(std::string(79, 'x') + "€€").problem, testing::EndsWith("x€\"..."));
}

TEST(JsonLabelDecoder, ReadsLabelsByIdAndEvents) {
  const Label by_id = DecodeLabel(R"({"device":"p7","id":41,"y":2.5})", kRegress);
  EXPECT_EQ(by_id.device + " " + by_id.id, "p7 41");
  EXPECT_EQ(by_id.time, kNoTime);
  EXPECT_THAT(by_id.values, ElementsAre(2.5, IsNan()));

  const Label event = DecodeLabel(R"({"time":"1970-01-02T00:00:00Z","y":"7"})", kClassify);
  EXPECT_EQ(event.device, "default");
  EXPECT_EQ(event.time, kDay);
  EXPECT_THAT(event.values, ElementsAre(1));

  EXPECT_NE(DecodeLabel(R"({"y":"ok"})", kClassify).time, kNoTime);
  EXPECT_THAT(DecodeLabel(R"({"id":1})", kClassify).problem, HasSubstr("no label under \"y\""));
}

TEST(JsonText, WhatIsWrittenReadsBack) {
  EXPECT_TRUE(rc::check([](uint64_t bits, std::string text) {
    std::erase_if(text, [](unsigned char c) { return c >= 0x80; });
    text = std::string("é").append(text).append("\"\\");
    const auto number = std::bit_cast<double>(bits * 0x9e3779b97f4a7c15);
    std::string json = "{";
    AppendJsonKey("a", json);
    AppendJsonNumber(number, json);
    AppendJsonKey("n", json);
    AppendJsonString(text, json);
    const Sample sample = Decode(json + ",\"b\":1}");
    RC_ASSERT(sample.id == text);
    RC_ASSERT((std::isfinite(number) ? sample.values[0] == number : std::isnan(sample.values[0])));
  }));
}

std::string Json(const Schema& schema, const Result& result) {
  std::string out;
  AppendJson(schema, result, out);
  return out;
}

TEST(ResultJson, WritesAForecast) {
  Result result{.device = "b\"7", .id = "8", .time = kDay, .model_step = 3, .inputs = {61.5, kMissing}, .loss = 0.1};
  result.alert = true;
  result.values = {1, 2, 3, HUGE_VAL};
  result.forecast_times = {kDay + kMillisecond, 2 * kDay};
  EXPECT_EQ(
      Json(kForecast, result),
      R"({"model":"m","device":"b\"7","id":"8","time":"1970-01-02T00:00:00Z","outcome":"accepted","model_step":3,)"
      R"("inputs":{"a":61.5,"b":null},"loss":0.1,"anomaly":null,"alert":true,)"
      R"("forecast":{"a":{"value":[1,2]},"b":{"value":[3,null]}},)"
      R"("forecast_times":["1970-01-02T00:00:00.001Z","1970-01-03T00:00:00Z"]})");
  result.lower = {0, 1, 2, 3};
  result.upper = {4, 5, 6, 7};
  EXPECT_THAT(Json(kForecast, result), HasSubstr(R"("b":{"value":[3,null],"lower":[2,3],"upper":[6,7]})"));
}

TEST(ResultJson, WritesPredictionsClassesRejectionsAndAnswers) {
  EXPECT_THAT(Json(kRegress, {.values = {93.1, 2}}), HasSubstr(R"("prediction":{"y":93.1,"z":2}})"));
  EXPECT_THAT(Json(kClassify, {.values = {0.25, 0.75, 0}, .predicted_class = 1}),
              HasSubstr(R"("class":"7","probabilities":{"ok":0.25,"7":0.75,"true":0}})"));
  EXPECT_EQ(Json(kClassify, {.outcome = Outcome::kRejected, .reason = "a\nb"}),
            R"({"model":"m","device":"","id":"","time":null,"outcome":"rejected","reason":"a\u000ab","model_step":0,)"
            R"("loss":null,"anomaly":null,"alert":false})");
  std::string out;
  AppendJson(kClassify, {.device = "d", .id = "4"}, {.outcome = LabelOutcome::kMatched, .samples = 1}, out);
  EXPECT_EQ(out, R"({"model":"m","device":"d","id":"4","time":null,"outcome":"matched","samples":1})");
}

}  // namespace
}  // namespace tidemill
