#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cmath>
#include <map>
#include <set>

#include "base/limits.h"
#include "base/random.h"
#include "formats/mapping/topic.h"
#include "formats/messages/message_decoder.h"
#include "formats/proto/protobuf.h"
#include "formats/results/result_file.h"
#include "formats/text/json_text.h"
#include "formats/text/text.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Lines = std::vector<std::string>;

const Schema kMessageSchema{.model = "m", .inputs = {"a", "b"}, .targets = {"a"}};
const SourceOptions kSenml{.format = &kSenmlFormat};
const SourceOptions kInflux{.format = &kInfluxFormat, .device = {"dev"}};

// A line for each sample: "device @seconds values...", or its problem.
Lines ReadMessage(const SourceOptions& source, std::string_view payload, std::string_view field = "") {
  Reusable<Sample> samples;
  MakeDecoder(kMessageSchema, source)->Decode({.field = field}, payload, samples);
  Lines lines;
  for (const Sample& sample : samples) {
    std::string line = sample.device;
    if (sample.time != kNoTime) AppendJsonNumber(ToSeconds(sample.time), line += " @");
    for (const double value : sample.values) AppendJsonNumber(value, line += ' ');
    lines.push_back(sample.problem.empty() ? line : sample.problem);
  }
  return lines;
}

std::string Repeated(const std::string& text, size_t count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

TEST(JsonMessages, FollowPointersAndTakeOtherNamesLiterally) {
  const SourceOptions source{.device = {"/who/0"}, .time = {"a.b"}, .fields = {{"a", "/x~1y/~0/1"}, {"b", "/x~1y/b"}}};
  EXPECT_THAT(ReadMessage(source, R"({"a":7,"x/y":{"b":nan,"~":[1,"2",3]},"a.b":5,"who":["d"]})"),
              ElementsAre("d @5 2 null"));
  EXPECT_THAT(ReadMessage(source, R"({"x/y":{"b":1,"~":4},"who":{"0":"d"}})"), ElementsAre("d null 1"));
  EXPECT_THAT(ReadMessage(source, R"({"x/y":3})"), ElementsAre(HasSubstr(R"(no usable value under "/x~1y/~0/1")")));
}

TEST(JsonMessages, AListHoldsReadingsUnlessPointersIndexIt) {
  EXPECT_THAT(ReadMessage({}, R"([{"a":1},{"up":1},7,{"b":2}])"),
              ElementsAre("default 1 null", HasSubstr("no usable"), HasSubstr("no usable"), "default null 2"));
  const SourceOptions indexed{.time = {"/0"}, .fields = {{"a", "/1"}}};
  EXPECT_THAT(ReadMessage(indexed, "[5, 1.5]"), ElementsAre("default @5 1.5 null"));
  EXPECT_THAT(ReadMessage(indexed, "[ [5,1], [6,2] ]"), ElementsAre("default @5 1 null", "default @6 2 null"));
}

TEST(JsonMessages, ReadingsTakeWhatTheyLackFromAroundTheirList) {
  const SourceOptions source{.device = {"dev"}, .readings = "/data/rows"};
  EXPECT_THAT(ReadMessage(source, R"({"data":{"rows":[{"a":1},{"a":2,"dev":"e"}]},"dev":"d"})"),
              ElementsAre("d 1 null", "e 2 null"));
  EXPECT_THAT(ReadMessage(source, R"({"dev":"d","a":99,"data":{"rows":[{"a":null,"b":1},{"a":[1],"b":2},{"b":3}]}})"),
              ElementsAre("d null 1", "d null 2", "d 99 3"));
  EXPECT_THAT(ReadMessage(source, R"({"dev":"d","a":1})"), ElementsAre("d 1 null"));
}

TEST(Messages, AStatusReportOrABrokenListCountsOnce) {
  for (const char* payload : {"[]", R"([{"up":1},{"up":2}])"}) {
    EXPECT_THAT(ReadMessage({.device = {"dev"}}, payload), ElementsAre(HasSubstr("no usable value"))) << payload;
  }
  for (const char* payload : {R"([{"a":1},{"a":2})", R"([{"a":1},])", R"([{"a":1}][])", R"([{"a":1},{"a" 2}])"}) {
    EXPECT_THAT(ReadMessage({}, payload), ElementsAre(HasSubstr("not valid JSON"))) << payload;
  }
}

TEST(Messages, HoldABoundedNumberOfReadings) {
  EXPECT_EQ(ReadMessage(kInflux, Repeated("m,dev=d a=1\n", kMaxBatchSamples)).size(), kMaxBatchSamples);
  const auto refused = ElementsAre(HasSubstr("more than 16384"));
  EXPECT_THAT(ReadMessage(kInflux, Repeated("m,dev=d a=1\n", kMaxBatchSamples + 1)), refused);
  EXPECT_THAT(ReadMessage({}, "[" + Repeated("{},", kMaxBatchSamples) + "{}]"), refused);
  EXPECT_THAT(ReadMessage(kSenml, "[" + Repeated(R"({"n":"a","v":1},)", kMaxBatchSamples + 1) + "{}]"), refused);
}

TEST(Messages, AreConvertedFromTheirEncoding) {
  EXPECT_THAT(ReadMessage({.device = {"dev"}, .encoding = "latin1"},
                          "{\"dev\":\"S\xfc"
                          "d\",\"a\":1}"),
              ElementsAre("Süd 1 null"));
  EXPECT_THAT(ReadMessage({.encoding = "utf-16le"}, "{"), ElementsAre(HasSubstr("do not fit encoding")));
}

TEST(ScalarMessages, FillTheInputThatTheTopicNames) {
  const SourceOptions source{
      .format = &kScalarFormat, .topic = "{device}/+/{field}/state", .time = {"ts"}, .fields = {{"b", "door"}}};
  EXPECT_EQ(TopicPattern::Parse(source.topic)->FieldOf("d/sensor/door/state"), "door");
  EXPECT_THAT(ReadMessage(source, " \"1.50\"\n", "a"), ElementsAre("default 1.5 null"));
  EXPECT_THAT(ReadMessage(source, "ON", "door"), ElementsAre("default null 1"));
  EXPECT_THAT(ReadMessage(source, "unavailable", "a"), ElementsAre(R"("unavailable" is no usable value of "a")"));
  EXPECT_THAT(ReadMessage(source, "1", "b"), ElementsAre(HasSubstr(R"("b" is not one of "a", "door")")));
}

TEST(SenmlMessages, ApplyBaseFieldsAndAreOrderedByTime) {
  EXPECT_THAT(
      ReadMessage(kSenml,
                  R"([{"bn":"u:","bt":1e9,"bv":10,"n":"a","t":5,"v":1},{"n":"x","v":9},{"n":"b","t":5,"vb":true},)"
                  R"({"bn":"a","t":-5,"v":2},{"bn":"","bs":3,"v":4},{"n":"b","t":7,"s":4}])"),
      ElementsAre("default @999999995 12 null", "default @1000000005 11 1", "default @1000000007 null 7"));
  EXPECT_THAT(ReadMessage({.format = &kSenmlFormat, .device = {"bn"}},
                          R"([{"bn":"p","n":"a","v":1},{"bn":"q","n":"a","v":2},{"n":"a","v":3}])"),
              ElementsAre("p 1 null", "q 2 null", "q 3 null"));
  EXPECT_THAT(ReadMessage(kSenml, R"([{"n":"a","v":1,"t":"noon"}])"), ElementsAre(HasSubstr("noon")));
}

TEST(SenmlMessages, SmallTimesCountFromNow) {
  Reusable<Sample> samples;
  const Nanos before = WallTime();
  MakeDecoder(kMessageSchema, kSenml)->Decode({.device = "d"}, R"([{"n":"a","v":2},{"n":"a","t":-60,"v":1}])", samples);
  ASSERT_EQ(samples.size(), 2);
  EXPECT_GE(samples[1].time, before);
  EXPECT_EQ(samples[1].time - samples[0].time, 60 * kSecond);
}

TEST(InfluxMessages, ABrokenLineCostsNoOther) {
  EXPECT_THAT(ReadMessage(kInflux,
                          "# note\r\nm\\ 1,dev=x\\,y\\=z s=\"a=9, \\\" b\",a=3u,b=F 5\r\nm,dev=d s=\"open\nm,dev=d\n"
                          "m,dev=d a=1 5 6\ncpu,dev=d idle=9\nm,dev=d a=-1e1"),
              ElementsAre("x,y=z @5 3 0", HasSubstr("closing quote"), HasSubstr("no fields"), HasSubstr("timestamp"),
                          HasSubstr("no usable"), "d -10 null"));
  const SourceOptions by_measurement{
      .format = &kInfluxFormat, .device = {"_measurement"}, .fields = {{"a", "t.value"}, {"b", "h.value"}}};
  EXPECT_THAT(ReadMessage(by_measurement, "t value=1\nh value=2i"), ElementsAre("t 1 null", "h null 2"));
}

TEST(Messages, EveryFormatGivesBackTheSameReadings) {
  EXPECT_TRUE(rc::check([](const std::vector<std::pair<int32_t, uint16_t>>& readings) {
    RC_PRE(!readings.empty());
    std::string json, senml, influx;
    std::vector<std::pair<Nanos, double>> wanted;
    Nanos time = 1'700'000'000 * kSecond;
    for (const auto& [thousandths, gap] : readings) {
      wanted.emplace_back(time += 1 + gap * Nanos{999'983}, thousandths / 1000.0);
      std::string value;
      AppendJsonNumber(wanted.back().second, value);
      absl::StrAppend(&json, ",{\"v\":{\"a\":", value, "},\"t\":", time, "}");
      absl::StrAppend(&senml, ",{\"n\":\"a\",\"v\":", value, ",\"t\":", time / kSecond, ".",
                      absl::Dec(time % kSecond, absl::kZeroPad9), "}");
      absl::StrAppend(&influx, "m a=", value, " ", time, "\n");
    }
    json[0] = senml[0] = '[';
    for (const auto& [source, payload] :
         {std::pair{SourceOptions{.time = {"t"}, .fields = {{"a", "/v/a"}}}, json + "]"},
          {kSenml, senml + "]"},
          {kInflux, influx}}) {
      Reusable<Sample> samples;
      MakeDecoder(kMessageSchema, source)->Decode({.device = "d"}, payload, samples);
      std::vector<std::pair<Nanos, double>> got;
      for (const Sample& sample : samples) got.emplace_back(sample.time, sample.values[0]);
      RC_ASSERT(got == wanted);
    }
  }));
}

TEST(MessageFormats, EachHasItsOwnNameAndReadsOnlyItsOwnPayloads) {
  v1::SampleBatch batch;
  StartBatch(kMessageSchema, batch);
  ToProto(kMessageSchema, Sample{.values = {2, 3}}, *batch.add_samples());
  const std::map<std::string, std::string> payloads = {{"json", R"({"a":2})"},
                                                       {"protobuf", batch.SerializeAsString()},
                                                       {"scalar", "2"},
                                                       {"senml", R"([{"n":"a","v":2}])"},
                                                       {"influx", "m a=2"}};
  std::set<std::string> names;
  for (const MessageFormat* format : kMessageFormats) {
    EXPECT_TRUE(names.insert(format->name).second) << format->name;
    for (const auto& [name, payload] : payloads) {
      EXPECT_EQ(ReadMessage({.format = format}, payload).at(0).starts_with("default 2"), name == format->name)
          << format->name << " given " << name;
    }
  }
  for (const auto& [name, payload] : payloads) EXPECT_TRUE(names.contains(name)) << name;
}

TEST(Messages, DamageGivesValidTextAndSpoilsNoLaterMessage) {
  const std::pair<SourceOptions, std::string> cases[] = {
      {{.device = {"/d/0"}, .readings = "r"}, R"({"d":["é",{}],"r":[{"a":1},{"b":[2],"a":"3"}]})"},
      {kSenml, R"([{"bn":"é","bt":1e9,"n":"a","v":1},{"n":"b","t":2,"vs":"3"}])"},
      {kInflux, "m,dev=é\\ x a=1i,s=\"q\\\"\" 5\nm,dev=d b=t"}};
  for (const auto& [source, good] : cases) {
    const auto decoder = MakeDecoder(kMessageSchema, source);
    Random random(1);
    for (int round = 0; round < 5000; ++round) {
      std::string damaged = good;
      damaged.replace(random.Below(good.size()), random.Below(4), random.Below(3),
                      "{}[]\",:\\= \n\xc3"[random.Below(12)]);
      Reusable<Sample> samples;
      decoder->Decode({}, damaged, samples);
      ASSERT_FALSE(samples.empty());
      for (const Sample& sample : samples) ASSERT_TRUE(IsUtf8(sample.device) && IsUtf8(sample.problem)) << damaged;
      samples.Clear();
      decoder->Decode({}, good, samples);
      ASSERT_TRUE(samples.size() == 2 && samples[0].problem.empty() && samples[0].values[0] == 1) << damaged;
    }
  }
}

// Rome's clocks went back from 03:00 to 02:00 at this instant.
constexpr Nanos kChange = 1'761'440'400 * kSecond, kMinute = 60 * kSecond;

class RomanFleet {
 public:
  // The minutes after the change at which a reading is taken to be, if it states the local time of `minutes`.
  int64_t Read(const std::string& device, int64_t minutes, const std::string& values) {
    std::string local;
    AppendTime(kChange + (minutes + (minutes < 0 ? 120 : 60)) * kMinute, local);
    local.pop_back();
    return ReadStated(device, local, values);
  }
  int64_t ReadStated(const std::string& device, const std::string& time, const std::string& values) {
    Reusable<Sample> samples;
    decoder_->Decode({.device = device}, absl::StrCat("{\"t\":\"", time, "\",", values, "}"), samples);
    return (samples[0].time - kChange) / kMinute;
  }

 private:
  std::unique_ptr<MessageDecoder> decoder_ = MakeDecoder(kMessageSchema, {.time = {"t"}, .time_zone = "Europe/Rome"});
};

TEST(RepeatedHour, RegularDevicesPassThroughItWholeOrInParts) {
  RomanFleet fleet;
  for (int64_t minute = -300; minute < 300; ++minute) {
    for (const int spacing : {1, 5, 7, 15, 20, 30, 45, 60}) {
      if (minute % spacing != 0) continue;
      ASSERT_EQ(fleet.Read(absl::StrCat("whole", spacing), minute, R"("a":1,"b":2)"), minute) << spacing;
      for (const char* part : {R"("a":1)", R"("b":2)"}) {
        ASSERT_EQ(fleet.Read(absl::StrCat("parts", spacing), minute, part), minute) << spacing;
      }
    }
  }
}

TEST(RepeatedHour, IrregularDevicesPassThroughIt) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    Random random(seed);
    RomanFleet fleet;
    for (int64_t minute = -300; minute < 300; minute += 1 + static_cast<int64_t>(random.Below(50))) {
      RC_ASSERT(fleet.Read("d", minute, absl::StrCat("\"a\":", minute)) == minute);
    }
  }));
}

TEST(RepeatedHour, NeitherARedeliveryNorAnOvertakenReadingIsTakenForIt) {
  RomanFleet fleet;
  const auto read = [&](int64_t minute) { return fleet.Read("d", minute, absl::StrCat("\"a\":", minute)); };
  for (int64_t minute = -70; minute <= -30; ++minute) read(minute);
  for (const int64_t minute : {-50, -49, -30, -28, -29, -2, 0, -1, 1, 1, 2}) EXPECT_EQ(read(minute), minute);
  EXPECT_EQ(fleet.ReadStated("d", "2025-10-26T02:03:00+02:00", R"("a":1)"), -57);
  EXPECT_EQ(fleet.Read("new", 10, R"("a":1)"), -50);  // nothing tells
}

TEST(ResultCsv, KeepsColumnsAlignedAndTextFromBecomingAFormula) {
  const ResultFile file(kMessageSchema, /*resampled=*/false, "out.CSV", "");
  std::string text = file.Header();
  file.Append({.device = "=1+1", .id = "a;@b\"", .time = kDay, .inputs = {-1.5, kMissing}, .values = {2}}, text);
  file.Append({.device = "-d", .outcome = Outcome::kRejected, .reason = "x,\n+y"}, text);
  EXPECT_EQ(text,
            "model,device,id,time,outcome,reason,model_step,inputs.a,inputs.b,loss,anomaly,alert,"
            "forecast.a.value.1,forecast.a.lower.1,forecast.a.upper.1,forecast_times.1\n"
            "m,'=1+1,\"a;'@b\"\"\",1970-01-02T00:00:00Z,accepted,,0,-1.5,,,,false,2,,,\n"
            "m,'-d,,,rejected,\"x,\n'+y\",0,,,,,false,,,,\n");
  EXPECT_EQ(ResultFile(kMessageSchema, false, "out.csv", "jsonl").Header(), "");
}

}  // namespace
}  // namespace tidemill
