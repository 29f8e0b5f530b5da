#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <utility>

#include "app/init/judge.h"
#include "app/init/survey.h"
#include "base/utf8.h"
#include "tests/fuzz/targets.h"

namespace tidemill::fuzz {
namespace {

void JudgeSurvey(const absl::StatusOr<SurveyTable>& table, const std::string& pattern, Findings& findings) {
  if (!table.ok()) return;
  if (findings.inputs.empty() && !JudgeColumns(*table, pattern, {}, findings).ok()) return;
  Expect(!findings.inputs.empty() && findings.inputs.size() <= kMostInputs);
  Expect(std::ranges::all_of(findings.inputs, IsUtf8));
}

void SurveyAsFile(std::string_view input) {
  Findings findings;
  JudgeSurvey(SurveyFile(AsFile(input), findings), "", findings);
}

// Each line, up to a CR LF, is a topic, a space and a payload.
void SurveyAsMessages(std::string_view input) {
  std::vector<HeardMessage> messages;
  const Texts lines = absl::StrSplit(std::string(input), "\r\n");
  for (const std::string& line : lines) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(line, absl::MaxSplits(' ', 1));
    // A broker passes on no other topics.
    if (parts.first.empty() || !IsUtf8(parts.first)) continue;
    messages.push_back({parts.first, parts.second, std::ssize(messages) * kSecond});
  }
  if (messages.empty()) return;
  Findings findings;
  JudgeSurvey(SurveyMessages(messages, "#", {}, findings), "#", findings);
}

// `head`, and then enough rows for the columns to be judged.
std::string TwoSeries(std::string head, const char* before, const char* between, const char* after) {
  for (int i = 0; i < 24; ++i) absl::StrAppend(&head, before, i % 2, between, i % 2 * 50 + i / 4, after, "\r\n");
  return head;
}

}  // namespace

std::vector<Target> InitTargets() {
  return {{"init_file",
           SurveyAsFile,
           {TwoSeries("Title\nDate;Time;tag;value;quality\n;;;m;\n", "14.03.2026;10:00;T", ";", ",5;Good"),
            TwoSeries("#group,false\n,result,table,k,_value,_time\n", ",,0,", ",", ",2026-03-14T10:00:00Z"),
            TwoSeries("", R"({"ts":1773446400,"p":[1,2],"feeds":[{"id":)", R"(,"a":)", "}]}")}},
          {"init_messages",
           SurveyAsMessages,
           {TwoSeries("", "solar/", "/power ", ""), TwoSeries("", "lines air,room=r", " t=", "i 1773446400000000000"),
            TwoSeries("", R"(gw/a {"values":[{"id":"T)", R"(","v":)", R"(,"q":true,"t":1773446400000}]})"),
            TwoSeries("", R"(pack [{"bn":"d)", R"(","n":"t","v":)", "}]"),
            "spBv1.0/g/NBIRTH/n \x12\x07\x0a\x01T\x20\x03\x50\x15"}}};
}

}  // namespace tidemill::fuzz
