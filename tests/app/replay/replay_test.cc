#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <sys/wait.h>

#include <cmath>

#include "app/replay/labels/label_schedule.h"
#include "tests/formats/scratch_folder.h"

namespace tidemill {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// Writes down what a schedule does: "s5" for a sample at second 5, "L5" for its label, "E" for an event.
class Story {
 public:
  explicit Story(const char* delay)
      : schedule(LabelDelay::Parse(delay).value(), [this](const Label& label) {
          absl::StrAppend(&text_, label.id.empty() ? "E" : "L", label.id, " ");
          return absl::OkStatus();
        }) {}

  Story& Feed(const std::string& device, std::initializer_list<int64_t> seconds, bool labelled = false) {
    for (const int64_t second : seconds) {
      const Sample sample{.device = device, .time = second * kSecond};
      EXPECT_TRUE(schedule.BeforeSample(sample).ok());
      absl::StrAppend(&text_, "s", second, " ");
      EXPECT_TRUE(schedule.AfterSample(sample, absl::StrCat(second), std::vector<double>(labelled)).ok());
    }
    return *this;
  }
  std::string Finish() {
    text_ += "| ";
    EXPECT_TRUE(schedule.Finish().ok());
    return text_;
  }

  LabelSchedule schedule;

 private:
  std::string text_;
};

TEST(LabelSchedule, DelaysByEachDevicesOwnSamplesOrTimes) {
  EXPECT_EQ(Story("0").Feed("a", {1, 2}, true).Finish(), "s1 L1 s2 L2 | ");
  EXPECT_EQ(Story("2").Feed("a", {1, 2}, true).Feed("b", {7, 8}).Feed("a", {3}).Finish(), "s1 s2 s7 s8 s3 L1 | L2 ");
  EXPECT_EQ(Story("10s").Feed("a", {1, 2}, true).Feed("b", {98, 99}).Feed("a", {11, 13}).Finish(),
            "s1 s2 s98 s99 s11 L1 L2 s13 | ");
}

TEST(LabelSchedule, HoldsAFilesLabelsUntilTheirStreamsReachThem) {
  Story story("1");
  story.schedule.Add({.device = "a", .time = 3 * kSecond});
  story.schedule.Add({.device = "a", .id = "1"});
  story.schedule.Add({.device = "a", .id = "77"});
  EXPECT_EQ(story.Feed("a", {1, 2, 3, 4}).Finish(), "s1 s2 L1 s3 s4 E | L77 ");
}

TEST(LabelSchedule, AWildTimeReleasesNothingButARealGapDoes) {
  Story story("0s");
  story.schedule.Add({.device = "a", .time = 100 * kSecond});
  EXPECT_EQ(story.Feed("a", {4000000000, 1, 2, 4000000000, 3, 9000000, 9000001}).Finish(),
            "s4000000000 s1 s2 s4000000000 s3 s9000000 E s9000001 | ");
}

TEST(LabelSchedule, AppliesEveryLabelOnceAndNeverEarly) {
  EXPECT_TRUE(rc::check([](const std::vector<std::pair<bool, uint8_t>>& steps, uint8_t delay) {
    std::map<std::string, Nanos> now;
    size_t applied = 0;
    LabelSchedule schedule({.time = delay}, [&](const Label& label) {
      RC_ASSERT(now[label.device] >= std::stoll(label.id) + delay);
      ++applied;
      return absl::OkStatus();
    });
    for (const auto& [first, gap] : steps) {
      Sample sample{.device = first ? "a" : "b"};
      sample.time = now[sample.device] += gap;
      RC_ASSERT(schedule.BeforeSample(sample).ok());
      RC_ASSERT(schedule.AfterSample(sample, absl::StrCat(sample.time), {1}).ok());
    }
    now = {{"a", kNever}, {"b", kNever}};
    RC_ASSERT(schedule.Finish().ok());
    RC_ASSERT(applied == steps.size());
  }));
}

// Runs the executable.
class Replay : public testing::Test {
 protected:
  static constexpr int kRows = 1500;

  Replay() {
    Configure("task = 'forecast'");
    folder_.Write("in.csv", Rows(0, kRows));
  }

  void Configure(const std::string& keys) {
    folder_.Write("c.toml",
                  "[models.m]\ninputs = ['x']\nbackend = 'cpu'\nnetwork.hidden = 16\n"
                  "source = { device = 'dev', time = 'ts', id = 'n' }\n" +
                      keys);
  }

  // Two devices' waves, a row a minute each. From `flipped` on, the labels are the opposite.
  static std::string Rows(int first, int last, int flipped = kRows) {
    std::string text = "dev,n,ts,x,y\n";
    for (int i = first; i < last; ++i) {
      const int minute = i / 2;
      const double x = std::sin(0.4 * minute + i % 2);
      absl::StrAppend(&text, "d", i % 2, ",", i, ",", 1700000000 + 60 * minute, ",", x, ",",
                      (x > 0) != (i >= flipped) ? "high" : "low", "\n");
    }
    return text;
  }

  // The exit code. `arguments` are for a shell in the folder.
  int Run(const std::string& arguments) {
    const std::string command = "cd '" + folder_.path() + "' && '" TIDEMILL_EXECUTABLE "' >out 2>err " + arguments;
    const int status = std::system(command.c_str());
    lines_ = absl::StrSplit(folder_.Read("out"), '\n', absl::SkipEmpty());
    errors_ = folder_.Read("err");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  ScratchFolder folder_;
  std::vector<std::string> lines_;
  std::string errors_;
};

constexpr char kClassify[] = "task = 'classify'\nlabel = 'y'\nclasses = ['low', 'high']\n";

TEST_F(Replay, AnswersEveryRowInOrderAndBeatsTheLastValue) {
  ASSERT_EQ(Run("replay in.csv --config c.toml"), 0) << errors_;
  ASSERT_EQ(lines_.size(), kRows);
  for (int i = 0; i < kRows; ++i) {
    ASSERT_THAT(lines_[i], AllOf(HasSubstr(absl::StrCat("\"id\":\"", i, "\"")), HasSubstr("\"forecast\":{\"x\"")));
  }
  EXPECT_THAT(errors_, AllOf(HasSubstr("1500 accepted"), HasSubstr("Squared error: 0."), HasSubstr("last value")));
}

TEST_F(Replay, GivesTheSameResultsHoweverTheRowsComeAndGo) {
  ASSERT_EQ(Run("replay in.csv --config c.toml"), 0);
  const std::string whole = folder_.Read("out");
  folder_.Write("a.csv", Rows(0, 333));
  folder_.Write("b.csv", Rows(333, kRows));
  ASSERT_EQ(Run("replay a.csv - --config c.toml --output results <b.csv"), 0) << errors_;
  EXPECT_TRUE(lines_.empty());
  EXPECT_TRUE(folder_.Read("results") == whole);
}

TEST_F(Replay, ABadRowKeepsItsPlaceAndGivesItsLine) {
  folder_.Write("in.csv", "dev,n,ts,x\na,1,1,1\na,2,noon,1\na,3,3,1\n");
  ASSERT_EQ(Run("replay in.csv --config c.toml"), 0);
  ASSERT_EQ(lines_.size(), 3);
  EXPECT_THAT(lines_[1], HasSubstr(R"("outcome":"rejected","reason":"line 3: )"));
  EXPECT_THAT(errors_, AllOf(HasSubstr("line 3"), HasSubstr("2 accepted, 1 rejected")));
}

TEST_F(Replay, FailsWithTheCauseAndLosesNoFile) {
  folder_.Write("other.csv", "dev,n,ts,z\n");
  folder_.Write("bare.csv", "dev,n,ts,x\n");
  folder_.Write("kept", "earlier results");
  std::filesystem::create_symlink("in.csv", folder_.path() + "/link");
  const std::tuple<const char*, int, const char*> cases[] = {
      {"", 2, "replay"},
      {"replay in.csv", 2, "--config"},
      {"replay in.csv --config in.csv", 2, "line 1"},
      {"replay in.csv --config c.toml --model z", 2, "no model"},
      {"replay in.csv --config c.toml --label-delay 1", 2, "takes no labels"},
      {"replay in.csv --config c.toml --output link", 2, "overwrite"},
      {"replay in.csv --config c.toml --output c.toml", 2, "overwrite"},
      {"replay - --config c.toml --output in.csv <in.csv", 2, "overwrite"},
      {"replay in.csv --config c.toml >>in.csv", 2, "overwrite"},
      {"replay none.csv --config c.toml --output kept", 2, "none.csv"},
      {"replay in.csv other.csv --config c.toml --output kept", 1, "other.csv: there is no column \"x\""},
      {"replay . --config c.toml", 1, "directory"},
      {"replay bare.csv --config c.toml", 1, "no rows"},
      {"replay in.csv --config c.toml --output none/x", 1, "cannot write"},
      {"replay in.csv --config c.toml --output /dev/full", 1, "No space"},
  };
  for (const auto& [arguments, code, cause] : cases) {
    EXPECT_EQ(Run(arguments), code) << arguments;
    EXPECT_THAT(errors_, HasSubstr(cause)) << arguments;
  }
  EXPECT_TRUE(folder_.Read("in.csv") == Rows(0, kRows));
  EXPECT_EQ(folder_.Read("kept"), "earlier results");
}

TEST_F(Replay, NoResultDependsOnALabelBeforeItsDelayIsOver) {
  Configure(kClassify);
  folder_.Write("flipped.csv", Rows(0, kRows, 600));
  const auto first_difference = [&](const std::string& flags) {
    EXPECT_EQ(Run("replay in.csv --config c.toml " + flags), 0) << errors_;
    const std::vector<std::string> plain = lines_;
    EXPECT_EQ(Run("replay flipped.csv --config c.toml " + flags), 0) << errors_;
    return std::ranges::mismatch(plain, lines_).in1 - plain.begin();
  };
  EXPECT_LT(first_difference(""), 700);
  for (const char* flags : {"--label-delay 120", "--label-delay 2h"}) {
    EXPECT_THAT(first_difference(flags), AllOf(testing::Gt(840), testing::Lt(kRows))) << flags;
    EXPECT_THAT(errors_, HasSubstr("Labels: 1500 matched, 0 expired, 0 unknown."));
  }
}

TEST_F(Replay, CountsWhatBecomesOfAFilesLabels) {
  Configure(std::string(kClassify) + "label_within = '10m'\nlabel_wait = '1h'");
  std::string rows = Rows(0, kRows);
  folder_.Write("in.csv", rows.replace(rows.find('y'), 1, "z"));
  folder_.Write("labels.csv", "dev,n,ts,y\nd1,,1700030000,high\nd0,10,,low\nd0,99999,,low\nd0,12,,wet\n");
  ASSERT_EQ(Run("replay in.csv --config c.toml --labels labels.csv --label-delay 30m"), 0) << errors_;
  EXPECT_THAT(errors_, AllOf(HasSubstr("2 matched, 0 expired, 1 unknown, 1 rejected"), HasSubstr("line 5")));
  ASSERT_EQ(Run("replay in.csv --config c.toml --labels labels.csv --label-delay 3h"), 0) << errors_;
  EXPECT_THAT(errors_, HasSubstr("0 matched, 2 expired, 1 unknown, 1 rejected"));
}

}  // namespace
}  // namespace tidemill
