#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>

#include "base/limits.h"
#include "base/status.h"
#include "formats/files/file_reader.h"
#include "formats/text/json_text.h"
#include "formats/text/text.h"
#include "tests/formats/scratch_folder.h"

namespace tidemill {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

const Schema kSchema{.inputs = {"temp", "air_flow"}};
const SourceOptions kTimed{.device = {"dev"}, .time = {"time"}};

// A line for each row, "device time values..." or its problem, then for any warning or error.
std::vector<std::string> Read(const std::string& text, const SourceOptions& source = {},
                              const Schema& schema = kSchema) {
  const ScratchFolder folder;
  const auto reader = OpenSampleFile(folder.Write("in.csv", text), schema, source);
  if (!reader.ok()) return {"error " + Message(reader.status())};
  std::vector<std::string> lines;
  Sample sample;
  absl::StatusOr<bool> more;
  while ((more = (*reader)->Next(sample)).value_or(false)) {
    std::string line = sample.device;
    if (sample.time != kNoTime) absl::StrAppend(&line, " @", sample.time / kSecond);
    for (const double value : sample.values) AppendJsonNumber(value, line += ' ');
    for (const double value : sample.label) AppendJsonNumber(value, line += " label ");
    lines.push_back(sample.problem.empty() ? line : sample.problem);
  }
  for (const std::string& warning : (*reader)->warnings()) lines.push_back("warning " + warning);
  if (!more.ok()) lines.push_back("error " + Message(more.status()));
  return lines;
}

auto Error(const std::string& cause) {
  return AllOf(testing::StartsWith("error"), HasSubstr("in.csv"), HasSubstr(cause));
}

TEST(CsvReader, ReadsOneTableHoweverItWasSaved) {
  const std::string clean = "dev,time,temp,air_flow\n007,1970-01-01 00:01,1234.5,-2\nb,1970-01-01 00:02,,0.25\n";
  const auto with = [&](std::initializer_list<std::pair<absl::string_view, absl::string_view>> changes) {
    return absl::StrReplaceAll(clean, changes);
  };
  for (const std::string& text : {
           clean,
           clean.substr(0, clean.size() - 1),
           "\xef\xbb\xbf" + clean,
           with({{"\n", "\r\n"}}),
           with({{"\n", "\r"}}),
           with({{"\n", "\n\n,,,\n  \n"}}),
           with({{"\n", ",,\n"}}),
           with({{"-2\n", "-2,\n"}}),
           with({{"-2\n",
                  "-2\n\xef\xbb\xbf"
                  "dev,time,temp,air_flow\n"}}),
           with({{",", " , "}}),
           with({{",", "\t"}}),
           with({{",", "|"}}),
           with({{",", ";"}, {".", ","}}),
           with({{",", ";"}, {"1234.5", "1.234,5"}, {".", ","}}),
           with({{"1234.5", "\"1,234.5\""}}),
           with({{"1234.5",
                  "1\xc2\xa0"
                  "234.5"},
                 {"-2",
                  "\xe2\x88\x92"
                  "2"}}),
           with({{"1234.5", "\"1234,5\""}, {"0.25", "\"0,25\""}}),
           with({{",,", ",NA,"}}),
           with({{"temp", "TEMP\xc2\xa0"}, {"air_flow", "Air Flow"}, {"dev", "# dev"}}),
           with({{"007", "\"1\",007"}, {"b,", "\"2\",b,"}}),
           with({{"dev", "\"\",dev"}, {"007", "1,007"}, {"b,", "2,b,"}}),
           "\"Plant 3; \"temp\" log\nsep=,\ntime,12:00\n\n" + clean,
       }) {
    EXPECT_THAT(Read(text, kTimed), ElementsAre("007 @60 1234.5 -2", "b @120 null 0.25")) << text;
  }
}

TEST(CsvReader, JoinsColumnsAndKnowsMissingByNumber) {
  const SourceOptions source{.device = {"site", "unit"},
                             .time = {"Date", "Time"},
                             .time_format = "%d/%m/%Y %H.%M",
                             .missing = {"-200", "9.9"}};
  EXPECT_THAT(
      Read("site;unit;Date;Time;temp;air_flow;;\na;1;02/01/1970;00.01;-200,0;2,5;;\na;1;02/01/1970;00.02;9,9;1;;\n",
           source),
      ElementsAre("a/1 @86460 null 2.5", "a/1 @86520 null 1"));
}

TEST(CsvReader, FollowsTheSettingsForWhatAFileCannotShow) {
  EXPECT_THAT(Read("temp;air_flow\n1.234;5\n", {.decimal = ','}), ElementsAre("default 1234 5"));
  EXPECT_THAT(Read("temp;air_flow\n1.234;5\n", {.decimal = '.'}), ElementsAre("default 1.234 5"));
  EXPECT_THAT(Read("temp,air_flow\nx,1,2\n", {.row_names = true}), ElementsAre("default 1 2"));
  EXPECT_THAT(Read("temp\n1,5\n", {.decimal = ','}, {.inputs = {"temp"}}), ElementsAre("default 1.5"));
  EXPECT_THAT(Read(" 9  1\t2  \n", {.separator = ' ', .columns = {"n", "temp", "air_flow"}}),
              ElementsAre("default 1 2"));
  EXPECT_THAT(Read("1,5;2\n", {.separator = ';', .columns = {"temp", "air_flow"}}), ElementsAre("default 1.5 2"));
  EXPECT_THAT(Read("1\t2\n", {.columns = {"temp", "air_flow"}}), ElementsAre("default 1 2"));
}

TEST(CsvReader, AnAmbiguousFileGetsTheSettingToUse) {
  EXPECT_THAT(Read("temp;air_flow\n1.234;5\n"), ElementsAre(Error("decimal")));
  EXPECT_THAT(Read("temp,air_flow\n\"1,234\",5\n"), ElementsAre(Error("decimal")));
  EXPECT_THAT(Read("temp;air_flow\n1.5;2,5\n"), ElementsAre(Error("decimal")));
  EXPECT_THAT(Read("temp,air_flow\n1,2,3\n2,2,3\n"), ElementsAre(Error("row_names")));
  EXPECT_THAT(Read("1,5;2\n", {.columns = {"temp", "air_flow"}}), ElementsAre(Error("separator")));
  for (const std::string time : {"01/02/2025", "20250201", "45689.5"}) {
    EXPECT_THAT(Read("dev,time,temp,air_flow\na," + time + ",1,2\n", kTimed), ElementsAre(Error("line 2: the time")));
  }
}

TEST(CsvReader, LaterRowsSettleTheDecimalMark) {
  EXPECT_THAT(Read("temp;air_flow\n1.234;5\n0,5;6\n"), ElementsAre("default 1234 5", "default 0.5 6"));
  EXPECT_THAT(Read("temp,air_flow\n1.234,5\n"), ElementsAre("default 1.234 5"));
}

TEST(CsvReader, AMissingColumnListsThoseFound) {
  EXPECT_THAT(Read("Log\ntemp;flow\n1;2\n"),
              ElementsAre(Error(R"(no column "air_flow". The columns found are "temp", "flow")")));
  EXPECT_THAT(Read("temp,air_flow,temp\n1,2,3\n"), ElementsAre(Error("more than one column")));
  EXPECT_THAT(Read("T\n1\n", {}, {.inputs = {"t", "T"}}), ElementsAre(Error("no column \"t\"")));
  EXPECT_THAT(Read(std::string("\xff\xfet\0e\0", 6)), ElementsAre(Error("UTF-8")));
  EXPECT_THAT(Read(""), ElementsAre(Error("empty")));
}

TEST(CsvReader, AnUnreadableRowGivesItsLineAndHarmsNoOther) {
  EXPECT_THAT(Read("dev,time,temp,air_flow\n\"a\r\nb\",1,1,1\na,2,1\n\na,3,1,1,1\n\"a,4,1,1\na,5,1,1\n\"a\",x,1,1\n"
                   ",7,1,1\na,,1,1\n\xe9,9,1,1\na,10,1,1",
                   kTimed),
              ElementsAre("a\r\nb @1 1 1", "line 4: the row has 3 cells instead of 4",
                          "line 6: the row has 5 cells instead of 4", HasSubstr("line 7: a cell starts with a quote"),
                          "a @5 1 1", HasSubstr("line 9: the time"), HasSubstr("line 10: there is no device"),
                          "line 11: the time is empty", HasSubstr("line 12: the device"), "a @10 1 1"));
  EXPECT_THAT(Read("temp;air_flow\n1,5;1\n2;1\n", {.decimal = '.'}), ElementsAre(HasSubstr("line 2"), "default 2 1"));
}

TEST(CsvReader, WarnsOfTextAmongNumbersAndOfAbsentLabels) {
  EXPECT_THAT(Read("temp,air_flow\n21 C,NA\nopen,1\n"),
              ElementsAre("default null null", "default null 1", HasSubstr("\"21 C\" on line 2 and 1 more")));
  const Schema schema{.task = TaskKind::kRegress, .inputs = {"x"}, .labels = {"y"}};
  EXPECT_THAT(Read("x,y\n1,2\n3,\n", {}, schema), ElementsAre("default 1 label 2", "default 3"));
  EXPECT_THAT(Read("x\n1\n", {}, schema), ElementsAre("default 1", HasSubstr("no label column \"y\"")));
}

TEST(CsvReader, StopsAtALaterHeaderWithOtherColumns) {
  const std::string first = "n,temp,air_flow\na,1,2\n";
  for (const char* header : {"n,air_flow,temp", "N,Air Flow,TEMP", "n,temp,pressure", "n,x,temp,air_flow"}) {
    EXPECT_THAT(Read(first + header + "\nb,3,4\n"), ElementsAre(Error("line 3 is another header"))) << header;
  }
  EXPECT_THAT(Read(first + "note,TEMP,Air Flow\nb,3,4\n"), ElementsAre("default 1 2", "default 3 4"));
  EXPECT_THAT(Read(first + "temp,NA,\n"), ElementsAre("default 1 2", "default null null"));
}

TEST(CsvReader, WarnsOfQuotesThatSwallowRows) {
  const std::string header = "temp,air_flow,note\n";
  EXPECT_THAT(Read(header + "1,2,\"\n3,4,x\n5,6,\"\n"), ElementsAre("default 1 2", HasSubstr("lines 2 to 4")));
  EXPECT_THAT(Read(header + "1,2,\"\n5,6,\"\n"), ElementsAre("default 1 2", HasSubstr("lines 2 to 3")));
  EXPECT_THAT(Read(header + "1,2,\"cleaned,\nthen dried\"\n"), ElementsAre("default 1 2"));
  EXPECT_THAT(Read(header + "1,2,\"" + std::string(199, '\n') + "\"\n"), ElementsAre("default 1 2"));
  std::string chained = header;
  for (int i = 0; i < 300; ++i) chained += "5\",\"y\n";
  const std::vector<std::string> lines = Read(chained);
  ASSERT_EQ(lines.size(), 300);
  EXPECT_THAT(lines[0], HasSubstr("within 200 lines"));
}

TEST(CsvReader, DoubtsNumbersThatMayNotCountFrom1970) {
  const std::string start = "dev,time,temp,air_flow\na,";
  for (const char* time : {"06.40", "18.05", "1.77079E+12", "1.77E+09"}) {
    EXPECT_THAT(Read(start + time + ",1,2\n", kTimed), ElementsAre(Error("time_unit"))) << time;
  }
  for (const char* time : {"3", "3.5", "1.770792e9"}) {
    EXPECT_THAT(Read(start + time + ",1,2\n", kTimed), ElementsAre(testing::StartsWith("a @"))) << time;
  }
}

TEST(CsvReader, KeepsItsPlaceFarIntoAFile) {
  std::string text = "temp;air_flow\r\n";
  for (int i = 0; i < 30000; ++i) absl::StrAppend(&text, i, ";\"1\"\r\n");
  const std::vector<std::string> lines = Read(text + "0,5;1\r\n0.5;1\r\n");
  ASSERT_EQ(lines.size(), 30002);
  for (int i = 0; i < 30000; ++i) ASSERT_EQ(lines[i], absl::StrCat("default ", i, " 1"));
  EXPECT_EQ(lines[30000], "default 0.5 1");
  EXPECT_THAT(lines[30001], HasSubstr("line 30003: \"0.5\" does not fit decimal"));
}

TEST(CsvReader, RefusesAnEndlessRow) {
  EXPECT_THAT(Read("temp,air_flow\n1," + std::string(kMaxMessageBytes, '1')), ElementsAre(Error("line 2 is longer")));
}

TEST(CsvReader, ReadsBackWhateverIsQuoted) {
  EXPECT_TRUE(rc::check([](const std::vector<std::pair<std::string, int16_t>>& rows) {
    const char separator = *rc::gen::element(',', ';', '\t');
    const std::string end = *rc::gen::element<std::string>("\n", "\r\n", "\r");
    std::string text = std::string("dev") + separator + "temp" + end;
    std::vector<std::string> expected;
    for (const auto& [bytes, value] : rows) {
      std::string name = "<";
      for (const unsigned char byte : bytes) name += "a\",;\t\r\n "[byte % 8];
      name += '>';
      absl::StrAppend(&text, "\"", absl::StrReplaceAll(name, {{"\"", "\"\""}}), "\"", std::string(1, separator), value,
                      end);
      expected.push_back(absl::StrCat(name, " ", value));
    }
    std::vector<std::string> lines = Read(text, {.device = {"dev"}}, {.inputs = {"temp"}});
    // A name with a separator and a line end does look like two rows.
    std::erase_if(lines, [](const std::string& line) { return line.find("looks like a row") != std::string::npos; });
    RC_ASSERT(lines == expected);
  }));
}

TEST(CsvReader, AnyBytesGiveValidTextAndAtMostARowALine) {
  EXPECT_TRUE(rc::check([](const std::vector<uint8_t>& bytes) {
    std::string text = "dev,temp\n";
    for (const uint8_t byte : bytes) text += byte < 200 ? "1.,,\"\n\n -e"[byte % 10] : static_cast<char>(byte);
    const std::vector<std::string> lines = Read(text, {.device = {"dev"}}, {.inputs = {"temp"}});
    RC_ASSERT(std::ranges::all_of(lines, IsUtf8));
    RC_ASSERT(std::ssize(lines) <= std::ranges::count(text, '\n') + 1);
  }));
}

TEST(CsvReader, ReadsLabelsByIdAndEvents) {
  const ScratchFolder folder;
  const Schema schema{.task = TaskKind::kClassify, .labels = {"y"}, .classes = {"ok", "leak"}};
  const auto reader =
      OpenLabelFile(folder.Write("l.csv", "dev;id;time;y\na;07;;ok\nb;;60;leak\nc;;;ok\n"), schema, kTimed);
  Label label;
  ASSERT_TRUE(reader.value()->Next(label).value());
  EXPECT_EQ(std::tuple(label.device, label.id, label.time, label.values),
            std::tuple("a", "07", kNoTime, std::vector{0.0}));
  ASSERT_TRUE(reader.value()->Next(label).value());
  EXPECT_EQ(std::tuple(label.device, label.id, label.time, label.values),
            std::tuple("b", "", 60 * kSecond, std::vector{1.0}));
  ASSERT_TRUE(reader.value()->Next(label).value());
  EXPECT_EQ(label.problem, "line 4: a label needs an id or a time");
  EXPECT_FALSE(reader.value()->Next(label).value());
}

}  // namespace
}  // namespace tidemill
