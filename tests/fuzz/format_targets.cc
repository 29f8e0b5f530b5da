#include <algorithm>

#include "app/config/config.h"
#include "base/limits.h"
#include "formats/files/file_reader.h"
#include "formats/files/row_audit.h"
#include "formats/mapping/json_records.h"
#include "formats/mapping/topic.h"
#include "formats/messages/known_decoder.h"
#include "formats/messages/message_decoder.h"
#include "formats/proto/protobuf.h"
#include "formats/text/text.h"
#include "formats/text/time_text.h"
#include "tests/fuzz/targets.h"

namespace tidemill::fuzz {
namespace {

const Schema kSchema{.model = "m",
                     .task = TaskKind::kClassify,
                     .inputs = {"a", "b"},
                     .categories = {"mode"},
                     .labels = {"y"},
                     .classes = {"ok", "1"}};
const Schema kKnowing{.model = "m", .known_ahead = {"a", "b"}};
const SourceOptions kSource{.device = {"device"}, .time = {"time"}, .id = "id", .missing = {"-200"}};
constexpr size_t kMaxSteps = 4;

// What the rest of the service takes for granted of a sample.
void ExpectSound(const Sample& sample) {
  Expect(IsUtf8(sample.device) && IsUtf8(sample.id) && IsUtf8(sample.problem));
  Expect(std::ranges::all_of(sample.categories, IsUtf8));
  Expect(!sample.problem.empty() || (sample.values.size() == 2 && sample.categories.size() == 1));
}

void ExpectSoundKnown(const KnownValues& known) {
  Expect(IsUtf8(known.problem));
  Expect(!known.problem.empty() || (IsUtf8(known.device) && known.time != kNoTime && known.values.size() == 2));
}

void Decode(MessageDecoder& decoder, std::string_view input, std::string_view field = "") {
  Reusable<Sample> samples;
  decoder.Decode({.field = field}, input, samples);
  std::ranges::for_each(samples, ExpectSound);
}

void ReadJson(std::string_view input) {
  Decode(*MakeDecoder(kSchema, kSource), input);
  Reusable<Label> labels;
  MakeJsonLabelDecoder(kSchema, kSource)->Decode("", input, labels);
  for (const Label& label : labels) Expect(IsUtf8(label.device) && IsUtf8(label.id) && IsUtf8(label.problem));
  Reusable<KnownValues> rows;
  KnownDecoder(kKnowing, kSource).Decode("", input, rows);
  Expect(!rows.empty());
  std::ranges::for_each(rows, ExpectSoundKnown);
}

void ReadNestedJson(std::string_view input) {
  const SourceOptions source{.device = {"/who/0"},
                             .time = {"t"},
                             .fields = {{"a", "/v/a"}, {"b", "/1"}},
                             .readings = "rows",
                             .time_zone = "Europe/Rome"};
  Decode(*MakeDecoder(kSchema, source), input);
  ListJsonValues(Trimmed(input));
}

std::function<void(std::string_view)> Reads(const SourceOptions& source) {
  return [source](std::string_view input) {
    for (const char* field : {"a", "mode"}) Decode(*MakeDecoder(kSchema, source), input, field);
  };
}

void ReadEncodedFile(std::string_view input) {
  if (const auto reader = OpenSampleFile(AsFile(input), kSchema, {.encoding = "utf-16le"}); reader.ok()) {
    for (Sample sample; (*reader)->Next(sample).value_or(false);) ExpectSound(sample);
  }
}

// A gzip file that stores `text`, of under 256 bytes, as it is. It lacks the checksum, so it is cut short.
std::string Packed(const std::string& text) {
  const auto size = static_cast<char>(text.size());
  return std::string{'\x1f', '\x8b', 8, 0, 0, 0, 0, 0, 0, 3, 1, size, 0, static_cast<char>(~size), '\xff'} + text;
}

std::string Wide(std::string_view ascii) {
  std::string wide;
  for (const char c : ascii) wide += {c, '\0'};
  return wide;
}

void ReadFile(std::string_view input) {
  if (const auto reader = OpenSampleFile(AsFile(input), kSchema, kSource); reader.ok()) {
    for (Sample sample; (*reader)->Next(sample).value_or(false);) ExpectSound(sample);
  }
  if (const auto reader = OpenLabelFile(AsFile(input), kSchema, kSource); reader.ok()) {
    for (Label label; (*reader)->Next(label).value_or(false);) Expect(IsUtf8(label.problem));
  }
  if (const auto reader = OpenKnownFile(AsFile(input), kKnowing, kSource); reader.ok()) {
    for (IssuedValues row; (*reader)->Next(row).value_or(false);) ExpectSoundKnown(row);
  }
}

// As a message, and as a file that is read in its own order and sorted by way of a temporary file.
void ReadLongForm(std::string_view input) {
  SourceOptions source{.device = {"device"}, .time = {"time"}, .field = {"tag"}, .value = "v", .quality = "q"};
  source.readings = "rows";
  source.time_zone = "Europe/Rome";
  Decode(*MakeDecoder(kSchema, source), input);
  Decode(*MakeDecoder(kSchema, {.topic = "{field}", .value = "v"}), input, "a");
  Decode(*MakeDecoder(kSchema, {.format = &kInfluxFormat, .field = {"_measurement", "tag"}, .value = "v"}), input);
  for (const bool sort : {false, true}) {
    SampleFiles files(kSchema, source);
    const auto reader = sort ? files.OpenSorted({AsFile(input)}, /*memory=*/256) : files.Open(AsFile(input));
    if (!reader.ok()) continue;
    RowAudit audit(kSchema, source);
    Nanos last = kNoTime;
    for (Sample sample; (*reader)->Next(sample).value_or(false); last = sample.time) {
      ExpectSound(sample);
      Expect(!sort || sample.time >= last);
      audit.Observe(sample);
    }
    Expect(!sort || (audit.CheckSeries(/*ended=*/true).ok() && audit.CheckDirection().ok()));
    Expect(std::ranges::all_of((*reader)->warnings(), IsUtf8));
  }
}

void ExpectSoundSequence(const Sample& sample) {
  Expect(IsUtf8(sample.problem) && IsUtf8(sample.text));
  Expect(sample.values.size() % 2 == 0 && sample.values.size() <= 2 * kMaxSteps);
  Expect(sample.tokens.size() <= kMaxSteps && sample.text.size() <= kMaxSteps * kMaxTextBytesPerStep);
}

// As a message and as a file, for each shape of sequence.
void ReadSequences(std::string_view input) {
  const Schema windows{
      .task = TaskKind::kRegress, .inputs = {"a", "b"}, .labels = {"y"}, .sequence = true, .max_steps = kMaxSteps};
  const Schema text{.task = TaskKind::kNextToken, .text = "x", .max_steps = kMaxSteps};
  const Schema tokens{
      .task = TaskKind::kNextToken, .labels = {"y"}, .sequence = true, .tokens = "x", .max_steps = kMaxSteps};
  const SourceOptions bare{.format = &kScalarFormat, .window = "x", .decimal = ','};
  for (const auto& [schema, source] : {std::pair{windows, SourceOptions{.readings = "rows", .missing = {"-200"}}},
                                       {windows, {.window = "x"}},
                                       {windows, bare},
                                       {text, {}},
                                       {tokens, {}}}) {
    Reusable<Sample> samples;
    MakeDecoder(schema, source)->Decode({}, input, samples);
    MakeDecoder(schema, {.format = &kProtobufFormat})->Decode({}, input, samples);
    std::ranges::for_each(samples, ExpectSoundSequence);
    if (const auto reader = OpenSampleFile(AsFile(input), schema, source); reader.ok()) {
      for (Sample sample; (*reader)->Next(sample).value_or(false);) ExpectSoundSequence(sample);
    }
  }
}

std::string SequenceBatch() {
  v1::SampleBatch batch;
  StartBatch(kSchema, batch);
  ToProto(kSchema, Sample{.values = {1, 2, 3, 4}, .categories = {"x"}, .text = "a b", .tokens = {1, 2}},
          *batch.add_samples());
  return batch.SerializeAsString();
}

// A time that is written reads back the same.
void ReadTime(std::string_view input) {
  static const TimeParser plain = *TimeParser::Create({});
  static const TimeParser local =
      *TimeParser::Create({.time_format = "%d/%m/%Y %H:%M:%E*S", .time_zone = "Europe/Rome"});
  static const TimeParser days = *TimeParser::Create({.time_unit = TimeUnit::kSpreadsheet});
  for (const TimeParser* parser : {&plain, &local, &days}) {
    const absl::StatusOr<Nanos> time = parser->Parse(Trimmed(input));
    if (!time.ok()) continue;
    std::string text;
    AppendTime(*time, text);
    Expect(plain.Parse(text) == time);
  }
  Expect(IsUtf8(std::string(plain.CheckUnambiguous(Trimmed(input)).message())));
  Expect(ParseDuration(input).value_or(0) >= 0);
}

// Lines: a pattern, a template, and a topic or device. A device's name never becomes a wildcard or a level.
void ReadTopics(std::string_view input) {
  const auto line = [&] {
    const std::string_view text = input.substr(0, input.find('\n'));
    input.remove_prefix(std::min(input.size(), text.size() + 1));
    return std::string(text);
  };
  const auto pattern = TopicPattern::Parse(line());
  const auto topics = TopicTemplate::Parse(line());
  const std::string name = line();
  if (pattern.ok() && pattern->Match(name)) Expect(pattern->FieldOf(name).size() <= name.size());
  if (!topics.ok() || name.empty() || !IsUtf8(name)) return;
  std::string topic, plain;
  topics->Render(name, topic);
  topics->Render("d", plain);
  Expect(topic.find_first_of("+#") == std::string::npos &&
         std::ranges::count(topic, '/') == std::ranges::count(plain, '/'));
  if (pattern.ok() && pattern->Match(topic)) Expect(topics->CanMatch(*pattern));
}

std::string Batch() {
  v1::SampleBatch batch;
  StartBatch(kSchema, batch);
  ToProto(kSchema, Sample{.device = "d", .time = 1, .values = {1, 2}, .categories = {"x"}, .label = {1}},
          *batch.add_samples());
  return batch.SerializeAsString();
}

}  // namespace

std::vector<Target> FormatTargets() {
  google::protobuf::SetLogHandler(nullptr);  // it would write a line for each string that is not UTF-8
  return {
      {"json",
       ReadJson,
       {R"({"device": "d", "id": 7, "time": "2026-01-02T03:04:05Z", "a": nan, "b": "1.5", "mode": "é", "y": true})"}},
      {"protobuf",
       [](std::string_view input) { Decode(*MakeDecoder(kSchema, {.format = &kProtobufFormat}), input); },
       {Batch()}},
      {"csv",
       ReadFile,
       {"device,id,time,a,b,mode,y\nd,1,1700000000,1.5,\"2,000\",x,ok\n",
        "Title\r\n\r\nDevice;ID;Time;A;B;Mode\r\n\"1\";d;1;2026-01-02 03:04;1,5;-200;\"x\"\"\"\r\n"}},
      {"jsonl",
       ReadFile,
       {R"({"device": "d", "ID": 7, "time": 1700000000, "a": 1, "b": {"c": 2}})"
        "\r\n[{\"a\": 2}]\n",
        "[\n"
        R"({"device": "}\"", "id": 7,)"
        "\n"
        R"("time": 1700000000, "a": 1}, {}])"}},
      {"sequence",
       ReadSequences,
       {R"({"x": [[1, null], null, ["3", 4]], "a": [1, -200], "rows": [{"b": [2, nan]}], "y": 1})",
        "x,a,b,y\n\"[1, 2]\",1 2,3;4,5\n", "1,5 2,5", SequenceBatch()}},
      {"long",
       ReadLongForm,
       {R"({"device": "d", "rows": [{"tag": "b", "v": 1, "time": 9, "q": true}, {"tag": "mode", "v": "x", "time": 8}]})",
        "#group,a\n,result,table,time,v,tag,device,q\n,,0,2025-10-26 02:30,1,a,d,Good\n\n#datatype,b\n"
        ",result,table,tag,device,v,time\n,,1,y,d,ok,2025-10-26 02:10\n",
        "\"TOA5\",,,,,,,\ntime,device,tag,v,q\nTS,,,C,\n260211064000,d,a,unavailable,Bad\n", "m,tag=a v=1 5"}},
      {"gzip", ReadFile, {Packed("device,id,time,a,b,mode\nd,1,1700000000,1,2,x\n")}},
      {"encoding", ReadEncodedFile, {Wide("a,b,mode\n1,2,x\n"), Wide("{\"a\": 1}\n")}},
      {"nested",
       ReadNestedJson,
       {R"({"who": ["d"], "rows": [{"t": "2025-10-26 02:50", "v": {"a": 1}}, {"t": "2025-10-26 02:10", "1": 2}]})",
        "[[1, 2], [3, nan]]"}},
      {"scalar", Reads({.format = &kScalarFormat, .topic = "{field}", .encoding = "shift_jis"}), {"\"1.5\"", "ON"}},
      {"senml",
       Reads({.format = &kSenmlFormat, .device = {"bn"}}),
       {R"([{"bn": "d", "bt": 1.7e9, "bv": 1, "n": "a", "v": 2}, {"n": "mode", "t": -5, "vs": "x"}, {"n": "b", "s": 1}])"}},
      {"influx",
       Reads({.format = &kInfluxFormat, .device = {"device"}}),
       {"m,device=d\\ 1 a=1i,b=t,mode=\"x\\\"\" 1700000000000000000\n# c\nm,device=e a=2"}},
      {"time",
       ReadTime,
       {"2026-02-11T06:40:00.5+01:00", "1770792000123.5", "29/03/2026 02:30:00", "46054.5", "260211064000", "1h30m"}},
      {"topic",
       ReadTopics,
       {"$share/g/a/{device}/{field}/#\nout/{device}/x\na/b/c", "+/{device...}\n{device}\n$x/+",
        "{device}/{field}/{field}/{device...}\nx\na/b/c/d/e"}},
      {"config",
       [](std::string_view input) { ParseConfig(input, "c").IgnoreError(); },
       {R"(server = { min_free = "1GiB", grpc = "[::1]:1", sync_interval = "1s" }
mqtt = { url = "ssl://b", tls = { ca = "a" } }
tokens.t = { env = "T", roles = ["read"] }
[models.m]
task = "forecast"
inputs = ["a"]
source = { topic = "in/{device}", time = "t", time_format = "%Y" }
history = { fields.a = "/x~1/0", encoding = "latin1" }
output.topic = "out/{device}"
)",
        R"([models.m]
task = "regress"
sample = "sequence"
inputs = 3
label = "y"
max_steps = 9
source.window = "x"
network = { dense = [4], bidirectional = true }
[models.n]
task = "next_token"
text = "t"
context = 2
)"}}};
}

}  // namespace tidemill::fuzz
