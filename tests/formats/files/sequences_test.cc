// Windows, text and tokens in messages and files.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cmath>

#include "base/random.h"
#include "formats/files/file_reader.h"
#include "formats/messages/message_decoder.h"
#include "formats/results/result_file.h"
#include "formats/results/result_json.h"
#include "tests/formats/scratch_folder.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsNan;

const Schema kWindows{
    .model = "m", .task = TaskKind::kRegress, .inputs = {"a", "b"}, .labels = {"y"}, .sequence = true, .max_steps = 4};
const Schema kText{.model = "m",
                   .task = TaskKind::kClassify,
                   .labels = {"y"},
                   .classes = {"neg", "pos"},
                   .sequence = true,
                   .text = "note",
                   .max_steps = 4};
const Schema kTokens{
    .model = "m", .task = TaskKind::kNextToken, .labels = {"next"}, .sequence = true, .tokens = "ids", .max_steps = 4};
const Schema kEvents{.model = "m", .task = TaskKind::kNextToken, .categories = {"event"}};
const SourceOptions kInOneField{.window = "x", .missing = {"-200", "?"}};

Sample DecodeSequence(const Schema& schema, std::string_view payload, const SourceOptions& source = {}) {
  Reusable<Sample> samples;
  MakeDecoder(schema, source)->Decode({.device = "d"}, payload, samples);
  EXPECT_EQ(samples.size(), 1);
  EXPECT_EQ(samples[0].device, "d");
  return samples[0];
}

Sample Window(const std::string& json) {
  return DecodeSequence(kWindows, "{\"x\": " + json + " , \"y\": 1}", kInOneField);
}

struct Contents {
  std::vector<Sample> samples;
  std::vector<std::string> warnings;
};

Contents ReadSequences(const Schema& schema, const std::string& name, const std::string& text,
                       const SourceOptions& source = {}) {
  const ScratchFolder folder;
  const auto reader = OpenSampleFile(folder.Write(name, text), schema, source);
  if (!reader.ok()) return {.warnings = {reader.status().ToString()}};
  Contents contents;
  for (Sample sample; (*reader)->Next(sample).value();) contents.samples.push_back(sample);
  contents.warnings = (*reader)->warnings();
  return contents;
}

TEST(Windows, AreTheSameHoweverTheyAreLaidOut) {
  for (const char* json : {"[[1, 2], [3, 4]]", "[1,2,3,4]", "[ [ 1 ,\"2\" ]\n,[3.0,4e0] ]", "\"1 2 3 4\"",
                           "\"1;2;3;4\"", "\"1,2,3,4\"", R"("[[1. 2.]\n [3. 4.]]")"}) {
    const Sample sample = Window(json);
    EXPECT_THAT(sample.values, ElementsAre(1, 2, 3, 4)) << json << sample.problem;
    EXPECT_THAT(sample.label, ElementsAre(1));
  }
  EXPECT_THAT(DecodeSequence(kWindows, R"({"b": [2, 4], "a": [[1], [3]]})").values, ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(DecodeSequence(kWindows, R"({"a": 1, "b": [2]})").values, ElementsAre(1, 2));
  EXPECT_THAT(DecodeSequence(kWindows, R"({"v": {"w": [1, 2]}})", {.window = "/v/w"}).values, ElementsAre(1, 2));
  EXPECT_THAT(DecodeSequence(kWindows, "[[1, 2]]", {.format = &kScalarFormat, .window = "x"}).values,
              ElementsAre(1, 2));
}

TEST(Windows, AMissingValueCostsNoOther) {
  for (const std::string none : {"null", "NaN", "nan", "-Infinity", "\"\"", "\"NA\"", "\"?\"", "-200.0", "None"}) {
    EXPECT_THAT(Window("[[1, " + none + "]]").values, ElementsAre(1, IsNan())) << none;
    EXPECT_THAT(Window("[" + none + ", [1, 2]]").values, ElementsAre(IsNan(), IsNan(), 1, 2)) << none;
  }
  EXPECT_THAT(DecodeSequence(kWindows, R"({"b": [2, 4]})").values, ElementsAre(IsNan(), 2, IsNan(), 4));
  for (const char* json : {"[]", "null", "[[null, null]]"}) EXPECT_THAT(Window(json).problem, HasSubstr("no usable"));
}

TEST(Windows, WhatIsMisshapenIsNamedAndHoldsNoMemory) {
  for (const auto& [json, cause] :
       {std::pair{"[[1, 2], [3], [4, 5, 6]]", "\"x\" has 1 value in step 2, and each step needs 2"},
        {"[[1, 2, 3], [4, 5, 6]]", "3 values in step 1"},
        {"[1, [2, 3]]", "1 value in step 1"},
        {"[1, 2, 3]", "not whole steps of the model's 2 inputs"},
        {"[[[1, 2]]]", "nested deeper"},
        {R"({"a": 1})", "is an object"},
        {"[1,2,3,4,5,6,7,8,9,10]", "has 5 steps, and max_steps is 4"},
        {"\"21 C 22 C\"", "\"C\", which is no number"},
        {"\"[1. 2. ... 9.]\"", "shortened"},
        {"\"1,5 2,5\"", "set decimal"},
        {"\"1,5\"", "one number or two"},
        {"\"1,,2\"", "lacks a number"},
        {"\"[1, 2\"", "never closed"},
        {"\"[1, 2] 3\"", "after the end"}}) {
    const Sample sample = Window(json);
    EXPECT_THAT(sample.problem, HasSubstr(cause)) << json;
    EXPECT_THAT(sample.values, IsEmpty());
  }
  EXPECT_EQ(DecodeSequence(kWindows, R"({"a": [1, 2], "b": 3})").problem,
            R"(the inputs differ in their steps: "a" has 2 and "b" has 1)");
}

TEST(Windows, AnyReadsBackFromWhatDecodePrints) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    Random random(seed);
    Sample sample{.device = "d", .values = {1, 2}};
    for (uint32_t n = 2 * random.Below(4); n > 0; --n) {
      sample.values.push_back(random.Below(4) == 0 ? kMissing : random.Normal() * std::exp(30 * random.Normal()));
    }
    std::string printed, again;
    AppendJson(kWindows, sample, printed);
    AppendJson(kWindows, DecodeSequence(kWindows, printed, {.fields = {{"a", "/inputs/a"}, {"b", "/inputs/b"}}}),
               again);
    RC_ASSERT(again == printed);
  }));
}

TEST(Windows, ASmallMessageCannotStandForEndlessOnes) {
  Schema wide = kWindows;
  wide.max_steps = 65536;
  std::string payload = "{\"a\": [1";
  for (int i = 1; i < wide.max_steps; ++i) payload += ",1";
  payload += "], \"rows\": [{}";
  for (int i = 1; i < 1000; ++i) payload += ",{}";
  EXPECT_THAT(DecodeSequence(wide, payload + "]}", {.readings = "rows"}).problem, HasSubstr("more than 128 MiB"));
}

TEST(Windows, AreReadFromFiles) {
  for (const auto& [name, text, source] :
       {std::tuple{"f.csv", "y,x\n7,\"[[1.5, 2], [3, 4]]\"\n", kInOneField},
        {"f.csv", "x,y\n1.5 2 3 4,7\n", kInOneField},
        {"f.csv", "x,y\n\"[[1.5, 2],\n [3, 4]]\",7\n", kInOneField},
        {"f.csv", "A;B;y\r\n1,5 3;[2,4];7\r\n", {.decimal = ','}},
        {"f.jsonl", "{\"X\": [[1.5, 2], [3, 4]], \"y\": 7}\n", kInOneField},
        {"f.json", "[\n{\n\"a\": [\n1.5,\n3\n],\n\"b\": [2, 4], \"y\": 7\n}\n]\n", {}}}) {
    const Contents contents = ReadSequences(kWindows, name, text, source);
    EXPECT_THAT(contents.warnings, IsEmpty()) << text;
    ASSERT_EQ(contents.samples.size(), 1) << text;
    EXPECT_THAT(contents.samples[0].values, ElementsAre(1.5, 2, 3, 4)) << text;
    EXPECT_THAT(contents.samples[0].label, ElementsAre(7));
  }
  EXPECT_THAT(ReadSequences(kWindows, "f.csv", "x,y\n1 2,7\n").warnings, ElementsAre(HasSubstr("set window")));
  EXPECT_THAT(ReadSequences(kWindows, "f.jsonl", R"({"x": [1, 2]})").warnings,
              ElementsAre(HasSubstr("keys found are \"x\"")));
}

TEST(Tokens, AreWholeNumbers) {
  for (const std::string json : {"[3, 1]", "\"3 1\"", "\"3,1\"", "[3.0, null, 1]"}) {
    const Sample sample = DecodeSequence(kTokens, "{\"next\": 2, \"ids\": " + json + "}");
    EXPECT_THAT(sample.tokens, ElementsAre(3, 1)) << json;
    EXPECT_THAT(sample.label, ElementsAre(2));
  }
  EXPECT_THAT(DecodeSequence(kTokens, R"({"ids": 0})").tokens, ElementsAre(0));
  EXPECT_THAT(DecodeSequence(kTokens, R"({"ids": [1.5]})").problem, HasSubstr("1.5, which is no token's id"));
  EXPECT_THAT(DecodeSequence(kTokens, R"({"ids": [4294967297]})").problem, HasSubstr("no token's id"));
  EXPECT_THAT(DecodeSequence(kTokens, R"({"ids": [1, 2, 3, 4, 5]})").problem, HasSubstr("max_steps is 4"));
}

TEST(Text, ComesInEveryFormat) {
  for (const auto& [format, payload] : {std::pair{&kJsonFormat, R"({"note": "door \u00e9"})"},
                                        {&kScalarFormat, "door é\n"},
                                        {&kSenmlFormat, R"([{"n": "note", "vs": "door é"}])"},
                                        {&kInfluxFormat, R"(syslog,host=a note="door é")"}}) {
    EXPECT_EQ(DecodeSequence(kText, payload, {.format = format}).text, "door é") << payload;
  }
  EXPECT_THAT(DecodeSequence(kEvents, "door_open", {.format = &kScalarFormat}).categories, ElementsAre("door_open"));
  EXPECT_EQ(DecodeSequence(kText, R"({"note": "unknown"})").text, "unknown");
}

TEST(Text, ThatCannotBeTakenIsNamedAndDropped) {
  const SourceOptions scalar{.format = &kScalarFormat};
  EXPECT_EQ(DecodeSequence(kText, std::string(256, 'x'), scalar).problem, "");
  for (const auto& [payload, cause] :
       {std::pair<std::string, const char*>{std::string(257, 'x'), "257 bytes, and max_steps allows 256"},
        {"caf\xe9", "set encoding"},
        {" ", "no usable value"}}) {
    const Sample sample = DecodeSequence(kText, payload, scalar);
    EXPECT_THAT(sample.problem, HasSubstr(cause));
    EXPECT_EQ(sample.text, "");
  }
}

TEST(Text, InACsvFileMayHaveCommasQuotesAndLines) {
  const Contents contents =
      ReadSequences(kText, "f.csv", "note,y\n\"Well, \"\"no\"\".\nNever, ever\",neg\n\"1,5\",pos\n");
  EXPECT_THAT(contents.warnings, IsEmpty());
  ASSERT_EQ(contents.samples.size(), 2);
  EXPECT_EQ(contents.samples[0].text, "Well, \"no\".\nNever, ever");
  EXPECT_EQ(contents.samples[1].text, "1,5");
  EXPECT_THAT(ReadSequences(kText, "f.csv", "note,y\n\"a,neg\nb\",pos\n").warnings,
              ElementsAre(HasSubstr("as one row")));
}

TEST(SequenceResults, HaveOnlyWhatApplies) {
  const auto written = [](const Schema& schema, const Result& result, const char* format) {
    const ResultFile file(schema, false, "", format);
    std::string text = file.Header();
    file.Append(result, text);
    return text;
  };
  const std::string start = R"({"model":"m","device":"d","id":"1","time":null,"outcome":"accepted","model_step":0,)";
  const std::string header = "model,device,id,time,outcome,reason,model_step,", row = "\nm,d,1,,accepted,,0,";
  Result result{.device = "d", .id = "1", .loss = 2, .values = {5}};
  EXPECT_EQ(written(kWindows, result, "jsonl"), start + R"("loss":2,"prediction":{"y":5}})"
                                                        "\n");
  EXPECT_EQ(written(kWindows, result, "csv"), header + "loss,prediction.y" + row + "2,5\n");

  result = {.device = "d", .id = "1", .loss = 2, .anomaly = 0.5};
  const std::string scores = start + R"("loss":2,"anomaly":0.5,"alert":false)";
  const std::string cells = header + "loss,anomaly,alert,next_token,probability,next_tokens" + row + "2,0.5,false,";
  EXPECT_EQ(written(kEvents, result, "jsonl"), scores + "}\n");
  EXPECT_EQ(written(kEvents, result, "csv"), cells + ",,\n");
  result.next_tokens = {{"=open", 17, 0.75}};
  EXPECT_EQ(written(kTokens, result, "jsonl"), scores + R"(,"next_tokens":[{"token":17,"probability":0.75}]})"
                                                        "\n");
  EXPECT_EQ(written(kEvents, result, "csv"), cells + R"('=open,0.75,"[{""token"":""=open"",""probability"":0.75}]")"
                                                     "\n");
}

}  // namespace
}  // namespace tidemill
