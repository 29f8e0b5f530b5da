// The long form, quality flags, sorting, and what is told about rows that would be misread.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "base/status.h"
#include "formats/files/file_reader.h"
#include "formats/files/row_audit.h"
#include "formats/messages/message_decoder.h"
#include "tests/formats/scratch_folder.h"

namespace tidemill::long_form_test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Lines = std::vector<std::string>;

const Schema kPlant{.inputs = {"a", "b", "c"}};
const SourceOptions kWide{.device = {"dev"}, .time = {"t"}};
const SourceOptions kLong{.device = {"dev"}, .time = {"t"}, .field = {"tag"}, .value = "v"};

// "device @seconds values...", with - for a missing value and ! for an unavailable one.
std::string Shown(const Sample& sample) {
  if (!sample.problem.empty()) return sample.problem;
  std::string line = sample.device;
  if (sample.time != kNoTime) absl::StrAppend(&line, " @", sample.time / kSecond);
  for (const double value : sample.values) {
    absl::StrAppend(&line, " ", value == kUnavailable ? "!" : std::isnan(value) ? "-" : absl::StrCat(value));
  }
  for (const std::string& category : sample.categories) absl::StrAppend(&line, " <", category, ">");
  for (const double value : sample.label) absl::StrAppend(&line, " label ", value);
  return line;
}

// The rows, then any warnings or error. With `memory` they are sorted.
Lines FromFiles(const Lines& texts, const SourceOptions& source, size_t memory = 0, const Schema& schema = kPlant) {
  const ScratchFolder folder;
  Lines paths, lines;
  for (const std::string& text : texts) paths.push_back(folder.Write(absl::StrCat("in", paths.size()), text));
  SampleFiles files(schema, source);
  const auto reader = memory > 0 ? files.OpenSorted(paths, memory) : files.Open(paths.front());
  if (!reader.ok()) return {Message(reader.status())};
  Sample sample;
  absl::StatusOr<bool> more;
  while ((more = (*reader)->Next(sample)).value_or(false)) lines.push_back(Shown(sample));
  for (const std::string& warning : (*reader)->warnings()) lines.push_back(warning);
  if (!more.ok()) lines.push_back(Message(more.status()));
  return lines;
}

Lines FromMessages(const Lines& payloads, const SourceOptions& source, std::string_view field = "") {
  const auto decoder = MakeDecoder(kPlant, source);
  Reusable<Sample> samples;
  for (const std::string& payload : payloads) decoder->Decode({.field = field}, payload, samples);
  Lines lines;
  for (const Sample& sample : samples) lines.push_back(Shown(sample));
  return lines;
}

// One random table in each form. No two of its rows share a time, so there is one right order.
struct Forms {
  explicit Forms(std::mt19937& random) {
    for (int row = 0, rows = 1 + static_cast<int>(random() % 40), time = 1'770'000'000; row < rows; ++row) {
      time += 1 + static_cast<int>(random() % 90);
      const std::string device = absl::StrCat("d", random() % 3);
      Lines cells, tags;
      for (const std::string& input : kPlant.inputs) {
        const bool absent = random() % 4 == 0 && (input != "c" || !tags.empty());
        const bool gone = !tags.empty() && random() % 8 == 0;
        const std::string& cell = cells.emplace_back(absent ? ""
                                                     : gone ? "unavailable"
                                                            : absl::StrCat(random() % 99, ".5"));
        if (absent) continue;
        long_rows.push_back(absl::StrCat(input, ",", time, ",", cell, ",", device, "\n"));
        tags.push_back(absl::StrCat(R"({"tag":")", input, R"(","v":")", cell, R"("})"));
      }
      std::ranges::shuffle(tags, random);
      wide_rows.push_back(absl::StrCat(device, ",", time, ",", absl::StrJoin(cells, ","), "\n"));
      messages.push_back(
          absl::StrCat(R"({"dev":")", device, R"(","t":)", time, R"(,"tags":[)", absl::StrJoin(tags, ","), "]}\n"));
    }
  }

  static std::string Wide(const Lines& rows) { return "dev,t,a,b,c\n" + absl::StrJoin(rows, ""); }
  static std::string Long(const Lines& rows) { return "tag,t,v,dev\n" + absl::StrJoin(rows, ""); }

  Lines wide_rows, long_rows, messages;
};

TEST(LongForm, ATableGivesTheSameRowsWideAndLongAndLive) {
  EXPECT_TRUE(rc::check([](uint32_t seed) {
    std::mt19937 random(seed);
    const Forms forms(random);
    const Lines wanted = FromFiles({Forms::Wide(forms.wide_rows)}, kWide);
    RC_ASSERT(wanted.size() == forms.wide_rows.size());
    RC_ASSERT(FromFiles({Forms::Long(forms.long_rows)}, kLong) == wanted);
    SourceOptions listed = kLong;
    listed.readings = "tags";
    RC_ASSERT(FromFiles({absl::StrJoin(forms.messages, "")}, listed) == wanted);
    RC_ASSERT(FromMessages(forms.messages, listed) == wanted);
  }));
}

TEST(Sort, GivesTheSameRowsInAnyOrderOverAnyFilesInAnyMemory) {
  EXPECT_TRUE(rc::check([](uint32_t seed) {
    std::mt19937 random(seed);
    Forms forms(random);
    const Lines wanted = FromFiles({Forms::Wide(forms.wide_rows)}, kWide);
    const auto scattered = [&](Lines& rows, auto file) {
      std::ranges::shuffle(rows, random);
      const auto cut = rows.begin() + static_cast<ptrdiff_t>(random() % rows.size());
      return Lines{file(Lines(rows.begin(), cut)), file(Lines(cut, rows.end()))};
    };
    const size_t memory = size_t{1} << random() % 16;
    RC_ASSERT(FromFiles(scattered(forms.wide_rows, Forms::Wide), kWide, memory) == wanted);
    RC_ASSERT(FromFiles(scattered(forms.long_rows, Forms::Long), kLong, memory) == wanted);
  }));
}

TEST(Sort, IsStableAndCarriesRowsLargerThanItsBuffers) {
  const Schema logs{.task = TaskKind::kNextToken, .text = "x"};
  const ScratchFolder folder;
  std::string text = "t,id,x\n";
  for (int i = 0; i < 300; ++i)
    absl::StrAppend(&text, 9 - i % 3, ",", i, ",", std::string(1 + i * 29 % 9000, 'w'), "\n");
  for (const size_t memory : {size_t{20'000}, size_t{1} << 24}) {
    SampleFiles files(logs, {.time = {"t"}, .id = "id"});
    const auto reader = files.OpenSorted({folder.Write("in.csv", text)}, memory).value();
    Sample row;
    for (int i = 0; i < 300; ++i) {
      const int id = 2 - i / 100 + 3 * (i % 100);
      ASSERT_TRUE(reader->Next(row).value());
      ASSERT_EQ(row.id, absl::StrCat(id));
      ASSERT_EQ(row.text.size(), 1 + id * 29 % 9000);
    }
    EXPECT_FALSE(reader->Next(row).value());
  }
}

TEST(Sort, PlacesTheRepeatedHourInEachSeriesEitherWayRound) {
  SourceOptions local = kLong;
  local.time_zone = "Europe/Rome";
  const Lines clock = {"01:30", "02:00", "02:30", "02:00", "02:30", "03:00", "03:30"};
  Lines rows, wanted;
  for (const char* tag : {"a", "b"}) {
    for (size_t i = 0; i < clock.size(); ++i)
      rows.push_back(absl::StrCat(tag, ",2025-10-26 ", clock[i], ",", i, ",d\n"));
  }
  for (size_t i = 0; i < clock.size(); ++i)
    wanted.push_back(absl::StrCat("d @", 1761435000 + 1800 * i, " ", i, " ", i, " -"));
  EXPECT_EQ(FromFiles({Forms::Long(rows)}, local, 1000), wanted);
  std::ranges::reverse(rows);
  EXPECT_EQ(FromFiles({Forms::Long(rows)}, local, 1000), wanted);
}

TEST(LongForm, JoinsInterleavedDevicesAndTellsWhatItSkips) {
  EXPECT_THAT(
      FromFiles({"tag,t,v,dev\na,1,1,p\na,2,2,q\nnote,1,\"1,2\",p\nb,1,3,p\nb,1,3,p\nb,2,4,q\n,3,5,q\nb,1,6,p\n"},
                kLong),
      ElementsAre("p @1 1 3 -", "q @2 2 4 -", R"(line 8: there is no series under "tag")", "p @1 - 6 -",
                  HasSubstr(R"(1 row is skipped for naming none of the model's series: "note")")));
  EXPECT_THAT(FromFiles({"tag,v\na,1\nb,2\na,1\n"}, {.field = {"tag"}, .value = "v"}),
              ElementsAre("default 1 2 -", "default 1 - -"));
}

TEST(LongForm, HasCategoriesAndLabelsAsSeriesOrAsColumns) {
  const Schema pump{.task = TaskKind::kClassify,
                    .inputs = {"a"},
                    .categories = {"mode", "site"},
                    .labels = {"y"},
                    .classes = {"ok", "worn"}};
  EXPECT_THAT(FromFiles({"tag,t,v,dev,site\nmode,1,auto,p,n\na,1,2,p,n\ny,1,worn,p,n\n"}, kLong, 0, pump),
              ElementsAre("p @1 2 <auto> <n> label 1"));
  for (const char* name : {"mode", "y"}) {  // the column of values is called as one of them is
    SourceOptions source = kLong;
    source.value = name;
    EXPECT_THAT(
        FromFiles({absl::StrCat("tag,t,", name, ",dev\nmode,1,auto,p\na,1,2,p\ny,1,worn,p\n")}, source, 0, pump),
        ElementsAre("p @1 2 <auto> <> label 1"));
  }
}

TEST(LongForm, AValueAloneIsTheOnlyInput) {
  EXPECT_THAT(FromFiles({"entity_id,state,t\nhall,unknown,1\nhall,2,2\nhall,NA,3\n"},
                        {.device = {"entity_id"}, .time = {"t"}, .value = "state"}, 0, {.inputs = {"x"}}),
              ElementsAre("hall @1 !", "hall @2 2", "hall @3 -"));
}

TEST(LongForm, ReadsHomeAssistantsListOfEachEntitysStates) {
  EXPECT_THAT(
      FromFiles({R"([[{"entity_id":"a","state":"1","attributes":{"x":[{}]},"t":1},)"
                 R"({"entity_id":"a","state":"unavailable","t":2}],[],[{"entity_id":"b","state":"on","t":1}]])"},
                {.time = {"t"}, .field = {"entity_id"}, .value = "state"}, 1000),
      ElementsAre("default @1 1 1 -", "default @2 ! - -"));
}

TEST(LongForm, ReadsInfluxTablesWhoseColumnsDiffer) {
  const SourceOptions flux{.device = {"host"},
                           .time = {"_time"},
                           .fields = {{"a", "air/t"}, {"b", "soil/t"}},
                           .field = {"_measurement", "_field"},
                           .value = "_value"};
  const std::string notes = "#group,false,false,true\r\n#datatype,string,long,double\r\n#default,_result,,\r\n";
  for (const std::string& between : {notes, std::string()}) {
    const std::string text = absl::StrCat(
        between,
        ",result,table,_time,_value,_field,_measurement,host\r\n,,0,1,1.5,t,air,h\r\n,,0,2,2.5,t,air,h\r\n\r\n",
        between, ",result,table,_time,_value,_field,_measurement,depth,host\r\n,,1,1,7,t,soil,10,h\r\n\r\n", between,
        ",result,table,_time,_value,_field,_measurement\r\n,,2,1,up,state,link\r\n");
    EXPECT_THAT(FromFiles({text}, flux, 1000), ElementsAre("h @1 1.5 7 -", "h @2 2.5 - -", HasSubstr("link/state")));
  }
}

TEST(LongForm, KeepsInfluxTablesBeforeTheFirstThatHasEveryColumn) {
  EXPECT_THAT(FromFiles({"#default,_result,,,\n,result,table,t,b\n,,0,1,1\n\n,result,table,t,a,b\n,,1,2,2,3\n\n"
                         "#default,_result,,,,,\n,result,table,t,a,b,c\n,,2,3,4,5,6\n"},
                        {.time = {"t"}}),
              ElementsAre("default @1 - 1 -", "default @2 2 3 -", "default @3 4 5 6"));
}

TEST(LongForm, AMessageIsJoinedByTimeAndOtherSeriesAreNoError) {
  const SourceOptions tags{.time = {"t"}, .field = {"tag"}, .value = "v"};
  EXPECT_THAT(FromMessages({R"([{"tag":"a","t":2,"v":1},{"tag":"x","v":{}},{"tag":"b","t":1,"v":2},)"
                            R"({"tag":"b","t":2,"v":3}])",
                            R"({"tag":"x","v":1})", R"({"tag":"a","v":null})"},
                           tags),
              ElementsAre("default @1 - 2 -", "default @2 1 3 -", HasSubstr("no usable value")));
  const SourceOptions topics{.topic = "N/{field}", .value = "value"};
  EXPECT_THAT(FromMessages({R"({"value":81})"}, topics, "b"), ElementsAre("default - 81 -"));
  EXPECT_THAT(FromMessages({"not JSON"}, topics, "serial"), ElementsAre());
  EXPECT_THAT(FromMessages({"a value=1 5\nx value=2 5\nc value=3 5"},
                           {.format = &kInfluxFormat, .field = {"_measurement"}, .value = "value"}),
              ElementsAre("default @5 1 - 3"));
}

TEST(Quality, ABadReadingIsUnavailable) {
  SourceOptions source = kLong;
  source.quality = "q";
  const std::string text =
      "tag,t,v,dev,q\na,1,0,p,Bad_Timeout\nb,1,2,p,GOOD\nc,1,I/O Timeout,p,Uncertain\na,2,3,p,0.0\n";
  EXPECT_THAT(FromFiles({text}, source), ElementsAre("p @1 ! 2 !", AllOf(HasSubstr("\"0.0\""), HasSubstr("`good`"))));
  source.good = {"0"};
  EXPECT_THAT(FromFiles({text}, source), ElementsAre("p @1 ! ! !", "p @2 3 - -"));
  EXPECT_THAT(FromFiles({"a,b,c,q\n1,,3,bad\n1,,-200,\n"}, {.quality = "q", .missing = {"-200"}}),
              ElementsAre("default ! ! !", "default 1 - !"));
}

TEST(Quality, KnowsTheCodesThatMeanTheSameEverywhere) {
  EXPECT_THAT(FromFiles({"a,b,c,q\n1,2,3,192.0\n1,2,3,216\n0,0,0,2150891520\n0,0,0,-2147483648\n1,2,3,100\n"},
                        {.quality = "q"}),
              ElementsAre("default 1 2 3", "default 1 2 3", "default ! ! !", "default ! ! !", HasSubstr("`good`")));
}

TEST(Quality, AJsonFileMayHaveItsFirstFlagLateIfNoFlagIsListedAsGood) {
  std::string text;
  for (int i = 0; i < 1000; ++i) text += "{\"a\":1}\n";
  text += R"({"a":0,"q":2147483648})";
  EXPECT_THAT(FromFiles({text}, {.quality = "q"}), ElementsAre(HasSubstr(R"(list "" under `good`)")));
  const Lines rows = FromFiles({text}, {.quality = "q", .good = {""}});
  ASSERT_GT(rows.size(), 1000);
  EXPECT_EQ(rows[999], "default 1 - -");
  EXPECT_EQ(rows[1000], "default ! ! !");
}

TEST(Quality, AMessageWithNothingElseCountsOnlyIfTheModelHoldsValues) {
  SourceOptions source{.format = &kScalarFormat, .topic = "{field}"};
  EXPECT_THAT(FromMessages({"unavailable"}, source, "a"), ElementsAre(HasSubstr("no usable value")));
  source.holds_values = true;
  EXPECT_THAT(FromMessages({"unavailable", "nan"}, source, "a"), ElementsAre("default ! - -", HasSubstr("no usable")));
}

TEST(LoggerFiles, ReadAsTheCleanOnesDo) {
  const std::string head =
      "\"TOA5\",\"Ridge\",\"CR1000X\",\"1\",\"Std\",\"CPU:r\",\"2\",\"Hourly\"\n\"t\",\"RECORD\",\"a\",\"b\",\"c\"\n"
      "\"TS\",\"RN\",\"W/m2\",\"1/min\",\"\"\n\"\",\"\",\"Avg\",\"Smp\",\"Tot\"\n";
  const std::string joined =
      head + "\"1970-01-01 00:00:01\",0,1,\"NAN\",3\n" + head + "\"1970-01-01 00:00:02\",1,4,5,6\n";
  EXPECT_THAT(FromFiles({joined}, {.time = {"t"}}), ElementsAre("default @1 1 - 3", "default @2 4 5 6"));
  EXPECT_THAT(FromFiles({joined}, {}), ElementsAre("default 1 - 3", "default 4 5 6"));
  EXPECT_THAT(FromFiles({"a,b,c\nNA,NA,NA\n1,2,3\n"}, {}), ElementsAre("default - - -", "default 1 2 3"));
}

Lines WithTimes(int64_t first, int64_t step, int count, const SourceOptions& source = {.time = {"t"}}) {
  std::string text = "t,a,b,c\n";
  for (int i = 0; i < count; ++i) absl::StrAppend(&text, first + i * step, ",1,2,3\n");
  return FromFiles({text}, source);
}

TEST(CompactDates, AreNotTakenForTimestamps) {
  const auto doubted = ElementsAre(AllOf(HasSubstr("time_format"), HasSubstr("time_unit")));
  for (const int64_t date :
       std::initializer_list<int64_t>{20260211, 11022026, 26021106, 2026021106, 2602110640, 260211064000, 202602110640,
                                      110226064000, 20260211064000, 260211064000000}) {
    EXPECT_THAT(WithTimes(date, 0, 3), doubted) << date;
    EXPECT_THAT(FromMessages({absl::StrCat(R"({"a":1,"t":)", date, "}")}, {.time = {"t"}}), doubted) << date;
  }
  EXPECT_THAT(WithTimes(260211064000, 1, 1, {.time = {"t"}, .time_format = "%y%m%d%H%M%S"}),
              ElementsAre("default @1770792000 1 2 3"));
  // Each of these is also a timestamp of 2017.
  std::string text = "t,a,b,c\n";
  for (int i = 0; i < 96; ++i) absl::StrAppend(&text, 1502110000 + i / 4 * 100 + i % 4 * 15, ",1,2,3\n");
  EXPECT_THAT(FromFiles({text}, {.time = {"t"}}), ElementsAre(HasSubstr("%y%m%d%H%M")));
}

TEST(CompactDates, LeaveRealTimestampsAlone) {
  // The first three start on a number that is also a date. The last is of 1995, and passes through some.
  for (const auto& [first, step] : std::initializer_list<std::pair<int64_t, int64_t>>{
           {1701010000, 1}, {1701010000, 100}, {1701010000, 3600}, {1701010000000, 1000}, {801230990000, 990'000}}) {
    const Lines rows = WithTimes(first, step, 300);
    EXPECT_EQ(rows.size(), 300) << first;
    EXPECT_THAT(rows, Each(Not(HasSubstr("time")))) << first;
  }
  // A fast sensor's first rows are all within a few seconds, each of which is also a date.
  std::string text = "t,a,b,c\n";
  for (int i = 0; i < 900; ++i) absl::StrAppend(&text, 1704100810 + i / 90, ".", 10 + i % 90, ",1,2,3\n");
  EXPECT_EQ(FromFiles({text}, {.time = {"t"}}).size(), 900);
}

std::string Audited(const Lines& texts, const SourceOptions& source, bool sorted = false) {
  const ScratchFolder folder;
  Lines paths;
  for (const std::string& text : texts) paths.push_back(folder.Write(absl::StrCat("in", paths.size()), text));
  return Message(AuditAhead(paths, kPlant, source, sorted));
}

TEST(RowAudit, KnowsAFileThatIsGroupedBySeries) {
  const std::string a = "a,1,1,p\na,2,1,p\na,3,1,p\n", b = "b,1,1,p\nb,2,1,p\nb,3,1,p\n";
  const auto grouped = AllOf(HasSubstr("grouped by series"), HasSubstr("\"b\""), HasSubstr("--sort"));
  EXPECT_THAT(Audited({Forms::Long({a, b})}, kLong), grouped);
  EXPECT_THAT(Audited({Forms::Long({a}), Forms::Long({b})}, kLong), grouped);
  EXPECT_EQ(Audited({Forms::Long({a, b})}, kLong, /*sorted=*/true), "");
  EXPECT_EQ(Audited({Forms::Long({a, a, a})}, kLong), "");                           // sent again
  EXPECT_EQ(Audited({Forms::Long({a, "b,1,1,q\nb,2,1,q\nb,3,1,q\n"})}, kLong), "");  // by device
  EXPECT_EQ(Audited({Forms::Long({a, "b,1,1,p\n"})}, kLong), "");  // a tag that has not changed for long
}

TEST(RowAudit, BlamesLateRowsOnTheFilesOnlyIfTheyAreOutOfOrder) {
  RowAudit rising(kPlant, kWide), falling(kPlant, kWide);
  for (int i = 0; i < 10; ++i) {
    rising.Observe({.device = "d", .time = i, .values = {1, 2, kUnavailable}});
    falling.Observe({.device = "d", .time = -i, .values = {1, 2, 3}});
  }
  EXPECT_TRUE(rising.Verdict(/*late=*/9, absl::OkStatus()).ok());
  EXPECT_EQ(rising.Warnings(), "No row has a value for \"c\".\n");
  EXPECT_THAT(Message(falling.Verdict(/*late=*/9, absl::OkStatus())), HasSubstr("--sort"));
  EXPECT_TRUE(falling.Verdict(/*late=*/0, absl::OkStatus()).ok());
  EXPECT_THAT(falling.Warnings(), HasSubstr("--sort"));
}

}  // namespace
}  // namespace tidemill::long_form_test
