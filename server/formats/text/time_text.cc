#include "formats/text/time_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/time/civil_time.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "formats/text/compact_date.h"

namespace tidemill {
namespace {

__extension__ using Wide = __int128;

constexpr Wide kBeyondRange = Wide{1} << 80;

// Takes pieces off the front of a text. What fails takes nothing.
struct Cursor {
  std::string_view rest;

  bool at_digit() const { return !rest.empty() && absl::ascii_isdigit(rest.front()); }
  int Digit() {
    const int digit = rest.front() - '0';
    rest.remove_prefix(1);
    return digit;
  }
  bool Word(std::string_view word) {
    if (!rest.starts_with(word)) return false;
    rest.remove_prefix(word.size());
    return true;
  }
  bool OneOf(std::string_view characters) {
    if (rest.empty() || std::ranges::find(characters, rest.front()) == characters.end()) return false;
    rest.remove_prefix(1);
    return true;
  }
  bool Integer(int fewest_digits, int most_digits, int& value) {
    const std::string_view before = rest;
    int digits = 0;
    for (value = 0; digits < most_digits && at_digit(); ++digits) value = value * 10 + Digit();
    if (digits < fewest_digits) rest = before;
    return digits >= fewest_digits;
  }
};

// digits * 10^exponent. A double would lose the nanoseconds of a time.
struct Decimal {
  Wide digits = 0;
  int exponent = 0;

  // Rounded towards zero, and at most kBeyondRange.
  Wide Times(Nanos unit) const {
    Wide product = digits * unit;
    for (int i = exponent; i < 0 && product > 0; ++i) product /= 10;
    for (int i = exponent; i > 0 && product < kBeyondRange; --i) product *= 10;
    return std::min(product, kBeyondRange);
  }
};

std::optional<Decimal> TakeDecimal(Cursor& in) {
  if (!in.at_digit()) return std::nullopt;
  constexpr Wide kFull = Wide{1} << 72;  // leaves room to multiply by a day
  Decimal number;
  while (in.at_digit()) {
    const int digit = in.Digit();
    if (number.digits < kFull) {
      number.digits = number.digits * 10 + digit;
    } else {
      ++number.exponent;
    }
  }
  if (!in.OneOf(".,")) return number;
  while (in.at_digit()) {
    const int digit = in.Digit();
    if (number.digits >= kFull) continue;
    number.digits = number.digits * 10 + digit;
    --number.exponent;
  }
  return number;
}

// All of `text`, which may have an exponent but no sign.
std::optional<Decimal> ParseDecimal(std::string_view text) {
  Cursor in{text};
  std::optional<Decimal> number = TakeDecimal(in);
  if (number && in.OneOf("eE")) {
    const bool negative = in.Word("-");
    if (!negative) in.Word("+");
    int exponent = 0;
    if (!in.Integer(1, 3, exponent)) return std::nullopt;
    number->exponent += negative ? -exponent : exponent;
  }
  return in.rest.empty() ? number : std::nullopt;
}

Wide FromNumber(const Decimal& number, bool negative, TimeUnit unit, const absl::TimeZone& zone) {
  const int sign = negative ? -1 : 1;
  switch (unit) {
    case TimeUnit::kSeconds:
      return sign * number.Times(kSecond);
    case TimeUnit::kMilliseconds:
      return sign * number.Times(kMillisecond);
    case TimeUnit::kMicroseconds:
      return sign * number.Times(1000);
    case TimeUnit::kNanoseconds:
      return sign * number.Times(1);
    case TimeUnit::kSpreadsheet: {
      // A fraction of a day rarely ends, so the nearest second is meant.
      const auto seconds = static_cast<int64_t>((number.Times(kDay) + kSecond / 2) / kSecond);
      return Wide{absl::ToUnixSeconds(zone.At(absl::CivilSecond(1899, 12, 30) + sign * seconds).pre)} * kSecond;
    }
    case TimeUnit::kBySize:
      break;
  }
  // Each unit gets the numbers that mean 1973 or later in it.
  Nanos nanos = kSecond;
  for (Wide size = number.Times(1); size >= 100'000'000'000 && nanos > 1; size /= 1000) nanos /= 1000;
  return sign * number.Times(nanos);
}

// "Z", "UTC", "+01", "+0100" or "+01:00", in seconds.
std::optional<int> TakeOffset(Cursor& in) {
  if (in.OneOf("Zz") || in.Word("UTC")) return 0;
  const bool behind = in.Word("-");
  int hours = 0, minutes = 0;
  if ((!behind && !in.Word("+")) || !in.Integer(2, 2, hours)) return std::nullopt;
  if ((in.Word(":") || in.at_digit()) && !in.Integer(2, 2, minutes)) return std::nullopt;
  if (hours > 23 || minutes > 59) return std::nullopt;
  return (behind ? -60 : 60) * (hours * 60 + minutes);
}

// A date with the year first, and perhaps a time of day and an offset.
std::optional<Wide> FromIso(std::string_view text, const absl::TimeZone& zone) {
  Cursor in{text};
  int year = 0, month = 0, day = 0, hour = 0, minute = 0, second = 0;
  if (!(in.Integer(4, 4, year) && in.OneOf("-/.") && in.Integer(1, 2, month) && in.OneOf("-/.") &&
        in.Integer(1, 2, day))) {
    return std::nullopt;
  }
  Nanos fraction = 0;
  std::optional<int> offset;
  if (in.OneOf("Tt ")) {
    if (!(in.Integer(1, 2, hour) && in.Word(":") && in.Integer(2, 2, minute))) return std::nullopt;
    if (in.Word(":")) {
      if (!in.Integer(2, 2, second)) return std::nullopt;
      if (in.OneOf(".,")) {
        for (Nanos place = kSecond / 10; in.at_digit(); place /= 10) fraction += place * in.Digit();
      }
    }
    in.Word(" ");
    if (!in.rest.empty()) {
      offset = TakeOffset(in);
      if (!offset) return std::nullopt;
    }
  }
  const bool end_of_day = hour == 24 && minute == 0 && second == 0;
  if (!in.rest.empty() || (hour > 23 && !end_of_day) || minute > 59 || second > 60) return std::nullopt;
  if (const absl::CivilDay date(year, month, day); date.month() != month || date.day() != day) return std::nullopt;

  const absl::CivilSecond civil(year, month, day, hour, minute, second);
  const int64_t seconds = offset ? civil - absl::CivilSecond() - *offset : absl::ToUnixSeconds(zone.At(civil).pre);
  return Wide{seconds} * kSecond + fraction;
}

void PutDigits(int64_t value, char* first, int count) {
  for (int i = count - 1; i >= 0; --i, value /= 10) first[i] = static_cast<char>('0' + value % 10);
}

}  // namespace

absl::StatusOr<TimeParser> TimeParser::Create(const SourceOptions& source) {
  TimeParser parser;
  parser.format_ = source.time_format;
  parser.unit_ = source.time_unit;
  if (!absl::LoadTimeZone(source.time_zone, &parser.zone_)) {
    return absl::InvalidArgumentError(absl::StrCat("time_zone ", Quoted(source.time_zone),
                                                   " is not known: use a name from tzdata, such as \"Europe/Rome\""));
  }
  return parser;
}

void TimeParser::AllowIso() {
  // With the year, the day and then the month, only the dates after the 12th would be seen not to fit.
  const size_t day = std::min(format_.find("%d"), format_.find("%e"));
  or_iso_ = !(format_.find('Y') < day && day < format_.find("%m"));
}

absl::StatusOr<Nanos> TimeParser::Parse(std::string_view text) const { return ParseIn(text, zone_); }

absl::StatusOr<TimeParser::Instant> TimeParser::ParseInstant(std::string_view text) const {
  Instant instant;
  TIDEMILL_ASSIGN_OR_RETURN(instant.time, ParseIn(text, zone_));
  if (zone_ == absl::UTCTimeZone()) return instant;
  const absl::Time time = absl::FromUnixNanos(instant.time);
  const absl::TimeZone::CivilInfo local = zone_.At(time);
  if (zone_.At(time + absl::Hours(4)).offset >= local.offset) return instant;
  instant.near_change = true;
  const absl::TimeZone::TimeInfo both = zone_.At(local.cs);
  // A text that states its offset means the same in any zone.
  if (both.post > both.pre &&
      ParseIn(text, absl::FixedTimeZone(local.offset - 3600)).value_or(kNoTime) != instant.time) {
    instant.repeat = absl::ToInt64Nanoseconds(both.post - both.pre);
  }
  return instant;
}

absl::StatusOr<Nanos> TimeParser::ParseIn(std::string_view text, const absl::TimeZone& zone) const {
  const auto refuse = [&](const std::string& why) {
    return absl::InvalidArgumentError(absl::StrCat("the time ", Quoted(text), " ", why));
  };
  const bool negative = text.starts_with('-');
  Wide time = 0;
  if (!format_.empty()) {
    absl::Time parsed;
    if (absl::ParseTime(format_, ToAbsl(text), zone, &parsed, nullptr)) {
      time = absl::ToUnixNanos(parsed);  // which stops at the ends of the range
    } else if (const std::optional<Wide> iso = or_iso_ ? FromIso(text, zone) : std::nullopt) {
      time = *iso;
    } else {
      return refuse("does not fit time_format " + Quoted(format_) + (or_iso_ ? ", and is not ISO 8601" : ""));
    }
  } else if (const std::optional<Decimal> number = ParseDecimal(text.substr(negative))) {
    time = FromNumber(*number, negative, unit_, zone);
  } else if (const std::optional<Wide> iso = FromIso(text, zone)) {
    time = *iso;
  } else {
    return refuse("is neither ISO 8601 nor a number: set time_format, as in \"%d/%m/%Y %H:%M:%S\"");
  }
  if (time <= kNoTime || time >= kNever) {
    return refuse("is not within the years 1678 to 2261: check time_format and time_unit");
  }
  return static_cast<Nanos>(time);
}

absl::Status TimeParser::CheckUnambiguous(std::string_view text) const {
  const std::optional<Decimal> number = ParseDecimal(text);
  if (!number || !guesses()) return absl::OkStatus();
  const auto refuse = [&](const char* other_reading, const char* setting) {
    return absl::InvalidArgumentError(absl::StrCat("the time ", Quoted(text), " may count from 1970 or be ",
                                                   other_reading, ": set time_unit = \"s\" or \"ms\", or ", setting));
  };
  // 1968 to 2064.
  if (const Wide days = number->Times(1); days >= 25'000 && days < 60'000) {
    return refuse("a spreadsheet's day number", "\"spreadsheet\"");
  }
  // A spreadsheet shows, and saves, six digits of a long number.
  if (number->exponent > 0 && number->digits < 1'000'000 && number->Times(1) >= 1'000'000'000) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the time ", Quoted(text),
        " seems to have been rounded by a spreadsheet: save it with all its digits or, if it is exact, set time_unit"));
  }
  Cursor clock{text};
  int hour = 0, minute = 0;
  if (clock.Integer(1, 2, hour) && clock.OneOf(".,") && clock.Integer(2, 2, minute) && clock.rest.empty() &&
      hour < 24 && minute < 60) {
    return refuse("a time of day", "name the date under time as well, with a time_format such as \"%d.%m.%Y %H.%M\"");
  }
  const uint32_t layouts = number->Times(1) >= 1'000'000 ? CompactDateLayouts(text) : 0;
  return layouts == 0 || IsRecentTimestamp(text) ? absl::OkStatus() : MayBeCompactDate(text, layouts);
}

absl::Status MayBeCompactDate(std::string_view text, uint32_t layouts) {
  return absl::InvalidArgumentError(absl::StrCat(
      "the time ", Quoted(text), " may count from 1970 or be a date without separators: set time_unit = \"s\" or ",
      "\"ms\", or a time_format such as \"", CompactDateFormat(layouts), "\""));
}

void AppendTime(Nanos time, std::string& out) {
  // Floor division, which holds at both ends of the range.
  const int64_t days = time / kDay - (time % kDay < 0);
  const Nanos of_day = time % kDay + (time % kDay < 0 ? kDay : 0);
  const std::chrono::year_month_day date{std::chrono::sys_days(std::chrono::days(days))};
  const int64_t seconds = of_day / kSecond;

  char text[] = "0000-00-00T00:00:00.000000000";
  PutDigits(static_cast<int>(date.year()), text, 4);
  PutDigits(static_cast<unsigned>(date.month()), text + 5, 2);
  PutDigits(static_cast<unsigned>(date.day()), text + 8, 2);
  PutDigits(seconds / 3600, text + 11, 2);
  PutDigits(seconds / 60 % 60, text + 14, 2);
  PutDigits(seconds % 60, text + 17, 2);
  size_t size = 19;
  if (of_day % kSecond != 0) {
    PutDigits(of_day % kSecond, text + 20, 9);
    size = std::string_view(text).find_last_not_of('0') + 1;
  }
  out.append(text, size);
  out += 'Z';
}

absl::StatusOr<Nanos> ParseDuration(std::string_view text) {
  // "ms" comes before "m".
  static constexpr std::pair<std::string_view, Nanos> kUnits[] = {
      {"ns", 1},           {"us", 1000},          {"ms", kMillisecond}, {"s", kSecond},
      {"m", 60 * kSecond}, {"h", 3600 * kSecond}, {"d", kDay}};
  Cursor in{text};
  Wide total = 0;
  do {
    const std::optional<Decimal> number = TakeDecimal(in);
    const auto* unit = std::ranges::find_if(kUnits, [&](const auto& known) { return in.Word(known.first); });
    if (!number || unit == std::end(kUnits) || text.find(',') != std::string_view::npos) {
      return absl::InvalidArgumentError(absl::StrCat(
          Quoted(text), " is not a length of time: write a number and ns, us, ms, s, m, h or d, as in \"15m\""));
    }
    total += number->Times(unit->second);
  } while (!in.rest.empty());
  if (total > 36'500 * kDay) return absl::InvalidArgumentError(Quoted(text) + " is longer than 100 years");
  return static_cast<Nanos>(total);
}

}  // namespace tidemill
