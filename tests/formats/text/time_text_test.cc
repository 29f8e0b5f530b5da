#include "formats/text/time_text.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "base/status.h"

namespace tidemill {
namespace {

using testing::HasSubstr;

// The time in RFC 3339, or the error.
std::string ReadTime(std::string_view text, const SourceOptions& source = {}) {
  const absl::StatusOr<Nanos> time = TimeParser::Create(source).value().Parse(text);
  if (!time.ok()) return Message(time.status());
  std::string out;
  AppendTime(*time, out);
  return out;
}

TEST(TimeParser, ReadsOneInstantInEverySpelling) {
  for (const char* text :
       {"2025-02-11T05:40:00Z", "2025-02-11 05:40:00", "2025-02-11t05:40z", "2025/2/11 5:40",
        "2025-02-11T06:40:00+01:00", "2025-02-11T06:40:00+0100", "2025-02-11 06:40:00 +01",
        "2025-02-11T02:10:00.000-03:30", "2025-02-11 05:40:00 UTC", "1739252400", "1739252400.0", "1739252400000",
        "1739252400000000", "1739252400000000000", "1.7392524e9", "1.7392524E+12"}) {
    EXPECT_EQ(ReadTime(text), "2025-02-11T05:40:00Z") << text;
  }
}

TEST(TimeParser, KeepsEveryNanosecond) {
  for (const char* text : {"1739252403000000129", "1739252403.000000129", "1739252403000.000129",
                           "2025-02-11T05:40:03.000000129Z", "2025-02-11T05:40:03,0000001299"}) {
    EXPECT_EQ(ReadTime(text), "2025-02-11T05:40:03.000000129Z") << text;
  }
  EXPECT_EQ(ReadTime("-0.25"), "1969-12-31T23:59:59.75Z");
}

TEST(TimeParser, ReadsTheEdgesOfADay) {
  EXPECT_EQ(ReadTime("2024-02-29"), "2024-02-29T00:00:00Z");
  EXPECT_EQ(ReadTime("2024-02-29 24:00:00"), "2024-03-01T00:00:00Z");
  EXPECT_EQ(ReadTime("2016-12-31T23:59:60Z"), "2017-01-01T00:00:00Z");
}

TEST(TimeParser, UsesTheZoneUnlessTheTextHasAnOffset) {
  const SourceOptions rome{.time_zone = "Europe/Rome"};
  EXPECT_EQ(ReadTime("2025-02-11 06:40", rome), "2025-02-11T05:40:00Z");
  EXPECT_EQ(ReadTime("2025-07-11 06:40", rome), "2025-07-11T04:40:00Z");
  EXPECT_EQ(ReadTime("2025-07-11 06:40Z", rome), "2025-07-11T06:40:00Z");
  EXPECT_EQ(ReadTime("2025-10-26 02:30", rome), "2025-10-26T00:30:00Z");
  EXPECT_THAT(Message(TimeParser::Create({.time_zone = "Rome"}).status()), HasSubstr("time_zone"));
}

TEST(TimeParser, FollowsFormatAndUnit) {
  const SourceOptions italian{.time_format = "%d/%m/%Y %H.%M.%S", .time_zone = "Europe/Rome"};
  EXPECT_EQ(ReadTime("10/03/2004 18.00.00", italian), "2004-03-10T17:00:00Z");
  EXPECT_THAT(ReadTime("2004-03-10", italian), HasSubstr("does not fit time_format"));
  EXPECT_THAT(ReadTime("infinite-future", italian), HasSubstr("not within"));
  EXPECT_EQ(ReadTime("1500", {.time_unit = TimeUnit::kMilliseconds}), "1970-01-01T00:00:01.5Z");
  EXPECT_EQ(ReadTime("45699.2361111", {.time_unit = TimeUnit::kSpreadsheet}), "2025-02-11T05:40:00Z");
}

TEST(TimeParser, RefusesWhatItWouldHaveToGuess) {
  for (const char* text : {"01/02/2025", "11.02.25 05:40", "2025-02-30", "2025-13-01", "2025-02-11 25:00", "05:40", "-",
                           "2025-02-11 05:40 PM", "2025-02-11T05:40+1", "2025-02-11T05:40-", "1e999", "9999-01-01"}) {
    EXPECT_THAT(ReadTime(text), HasSubstr("time_format")) << text;
  }
  const TimeParser parser = TimeParser::Create({}).value();
  for (const char* text : {"45699.5", "20250211", "202502110540"}) EXPECT_FALSE(parser.CheckUnambiguous(text).ok());
  for (const char* text : {"0", "1739252400", "2025-02-11"}) EXPECT_TRUE(parser.CheckUnambiguous(text).ok());
}

TEST(AppendTime, AgreesWithAbseilAndReadsBack) {
  const auto holds = [](Nanos time) {
    std::string text;
    AppendTime(time, text);
    return text == absl::FormatTime("%Y-%m-%dT%H:%M:%E*SZ", absl::FromUnixNanos(time), absl::UTCTimeZone()) &&
           TimeParser::Create({}).value().Parse(text).value() == time;
  };
  EXPECT_TRUE(holds(kNoTime + 1));
  EXPECT_TRUE(holds(kNever - 1));
  EXPECT_TRUE(rc::check([&](Nanos time) { return time == kNoTime || time == kNever || holds(time); }));
}

TEST(ParseDuration, ReadsUnitsAndRefusesTheRest) {
  EXPECT_EQ(ParseDuration("0ms").value(), 0);
  EXPECT_EQ(ParseDuration("1ms").value(), kMillisecond);
  EXPECT_EQ(ParseDuration("15m").value(), 900 * kSecond);
  EXPECT_EQ(ParseDuration("1.5h").value(), ParseDuration("1h30m").value());
  EXPECT_EQ(ParseDuration("7d").value(), 7 * kDay);
  for (const char* text : {"", "5", "m", "-1s", "1 s", "1min", "1,500s", "99999999999999999999999999999999999999d"}) {
    EXPECT_FALSE(ParseDuration(text).ok()) << text;
  }
}

}  // namespace
}  // namespace tidemill
