#include <algorithm>

#include "base/utf8.h"
#include "formats/files/file_reader.h"
#include "formats/files/tfrecord/tfrecord.h"
#include "tests/fuzz/targets.h"

namespace tidemill::fuzz {
namespace {

using std::string_literals::operator""s;

void Read(const std::string& path, const Schema& schema, const SourceOptions& source) {
  const auto reader = OpenSampleFile(path, schema, source);
  for (Sample sample; reader.ok() && (*reader)->Next(sample).value_or(false);) {
    Expect(IsUtf8(sample.device) && IsUtf8(sample.id) && IsUtf8(sample.problem) && IsUtf8(sample.text));
    Expect(std::ranges::all_of(sample.categories, IsUtf8));
    if (!sample.problem.empty()) continue;
    Expect(schema.inputs.empty() || sample.values.size() % schema.inputs.size() == 0);
    Expect(schema.classes.empty() || sample.label.empty() || (sample.label[0] >= 0 && sample.label[0] < 2));
  }
}

void ReadExamples(std::string_view input) {
  const std::string path = AsFile(input);
  Schema schema{.task = TaskKind::kClassify, .inputs = {"a", "b"}, .labels = {"y"}, .classes = {"ok", "leak"}};
  Read(path, schema, {.device = {"s"}, .time = {"y"}, .id = "/a/0", .fields = {{"a", "/a/1"}}, .missing = {"-1"}});
  schema.sequence = true;
  Read(path, schema, {});
  Read(path, schema, {.window = "t"});
  Read(path, {.task = TaskKind::kRegress, .categories = {"y"}, .labels = {"b"}, .sequence = true, .text = "s"}, {});
  Read(path, {.task = TaskKind::kNextToken, .sequence = true, .tokens = "b"}, {});
}

// No mutation would get past the checksums.
std::string Framed(std::string_view example) {
  std::string file;
  AppendTfRecord(example, file);
  return file;
}

// Of under 128 bytes.
std::string Field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

std::string Entry(const std::string& name, int kind, const std::string& values) {
  return Field(1, Field(1, name) + Field(2, Field(kind, Field(1, values))));
}

}  // namespace

std::vector<Target> TfRecordTargets() {
  const std::string floats = "\0\0\x80\x3f\0\0\0\x40"s;
  const std::string tensor = "\x08\x01" + Field(2, Field(2, "\x08\x01") + Field(2, "\x08\x02")) + Field(4, floats);
  const std::string example = Field(1, Entry("a", 2, floats) + Entry("b", 3, "\x05\x07") + Entry("y", 3, "\x01") +
                                           Entry("s", 1, "pump 7") + Entry("t", 1, tensor));
  return {{"tfrecord", ReadExamples, {Framed(example) + Framed(example)}},
          {"example", [](std::string_view input) { ReadExamples(Framed(input)); }, {example}}};
}

}  // namespace tidemill::fuzz
