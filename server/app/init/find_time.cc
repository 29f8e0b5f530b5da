#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "app/init/judge.h"
#include "app/init/names.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/text/text.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

Texts TimeFormats() {
  constexpr const char* kTimes[] = {"", " %H:%M", " %H:%M:%E*S", " %H.%M.%S", " %I:%M %p", " %I:%M:%S %p"};
  Texts formats = {"", "%Y-%m-%d %H.%M.%S", "%Y %m %d", "%Y %m %d %H", "%Y %m %d %H %M", "%Y %m %d %H %M %S"};
  for (const char* date : {"%d/%m/", "%m/%d/", "%d.%m.", "%d-%m-", "%m-%d-", "%d-%b-", "%d %b ", "%b %d, "}) {
    for (const char* year : {"%Y", "%y"}) {
      for (const char* time : kTimes) {
        formats.push_back(absl::StrCat(date, year, time));
      }
    }
  }
  for (const char* date : {"%y/%m/%d", "%y-%m-%d", "%y.%m.%d"}) {
    for (const char* time : kTimes) formats.push_back(absl::StrCat(date, time));
  }
  return formats;
}

// Each row's time, or nothing if too few of the texts fit the format.
std::vector<Nanos> ReadTimes(const Texts& texts, const std::string& format) {
  const TimeParser parser = TimeParser::Create({.time_format = format}).value();
  std::vector<Nanos> times(texts.size(), kNoTime);
  size_t fitting = 0, failing = 0;
  for (size_t row = 0; row < texts.size() && failing < fitting + kTelling; ++row) {
    const std::string_view text = Trimmed(texts[row]);
    if (text.empty()) continue;
    const Nanos time = parser.CheckUnambiguous(text).ok() ? parser.Parse(text).value_or(kNoTime) : kNoTime;
    // A number must mean 2001 or later, or any count would do.
    const bool date = !format.empty() || (text.size() >= 8 && std::ranges::count(text, text[4]) >= 2 &&
                                          !absl::ascii_isdigit(text[4]) && text[4] != ',');
    const bool fits = time != kNoTime && (date || time > 1'000'000'000 * kSecond);
    ++(fits ? fitting : failing);
    if (fits) times[row] = time;
  }
  if (fitting * 2 <= texts.size() || fitting < 9 * failing) times.clear();
  return times;
}

absl::StatusOr<bool> TryTime(const Columns& columns, Judgement& judgement) {
  Findings& findings = judgement.findings;
  SourceOptions& source = findings.source;
  const Texts texts = Joined(columns, " ");
  Texts best;
  size_t most = 1;
  for (const std::string& format : source.time_format.empty() ? TimeFormats() : Texts{source.time_format}) {
    std::vector<Nanos> times = ReadTimes(texts, format);
    const size_t fitting = times.size() - std::ranges::count(times, kNoTime);
    if (fitting < most) continue;
    if (fitting > most) best.clear();
    best.push_back(format);
    most = fitting;
    judgement.times = std::move(times);
  }
  if (best.empty()) return false;
  const auto first = std::ranges::find_if(judgement.times, [](Nanos time) { return time != kNoTime; });
  const std::string& example = texts[first - judgement.times.begin()];
  if (best.size() > 1) {
    return absl::FailedPreconditionError(
        absl::StrCat("times such as ", Quoted(example),
                     " can be read in more than one way: give --time-format with one of ", QuotedList(best)));
  }
  source.time_format = best.front();
  judgement.Use(columns, source.time);
  const TimeParser elsewhere =
      TimeParser::Create({.time_format = best.front(), .time_zone = "Fixed/UTC+01:00:00"}).value();
  findings.local_times = elsewhere.Parse(Trimmed(example)) != TimeParser::Create(source)->Parse(Trimmed(example));
  findings.on_change = IsOneOf(source.time.front(), "lastchanged lastchangedts");
  findings.Note("The time is in ", QuotedList(source.time), ", such as ", Quoted(example),
                findings.local_times ? ". It states no offset, and is taken as UTC until you set time_zone." : ".");
  return true;
}

std::string_view FirstText(const Column& column) {
  const auto first = std::ranges::find_if(column.texts, [](const std::string& text) { return !text.empty(); });
  return first == column.texts.end() ? std::string_view() : *first;
}

// A time of day under any name, with a column beside it whose texts repeat, as dates would, unless another
// column has the whole time.
std::vector<Columns> DatesWithTimes(const Columns& columns) {
  std::vector<Columns> pairs;
  for (size_t i = 0; i < columns.size(); ++i) {
    const std::string_view text = Trimmed(FirstText(*columns[i]));
    const size_t colon = text.find_first_not_of("0123456789");
    if (colon == 0 || colon > 2 || text[colon] != ':') continue;
    for (const size_t beside : {i - 1, i + 1}) {
      if (beside >= columns.size() || columns[beside]->distinct * 2 > columns[i]->distinct) continue;
      const auto says_as_much = [&](const Column* other) {
        return other != columns[i] && other->distinct >= columns[i]->distinct && HoldsTimes(*other);
      };
      if (std::ranges::none_of(columns, says_as_much)) pairs.push_back({columns[beside], columns[i]});
    }
  }
  return pairs;
}

// The likeliest first.
std::vector<Columns> TimeCandidates(const Judgement& judgement) {
  std::vector<Columns> candidates = DatesWithTimes(judgement.unused);
  const Column *date = judgement.Named("date datum"), *time = judgement.Named("time zeit uhrzeit");
  if (date != nullptr && time != nullptr) candidates.insert(candidates.begin(), {date, time});
  Columns parts;
  for (const char* part : {"year", "month", "day", "hour", "minute", "second"}) {
    if (judgement.Named(part) == nullptr) break;
    parts.push_back(judgement.Named(part));
  }
  if (parts.size() >= 3) candidates.push_back(parts);

  const auto usual = [](const Column* column) {
    return IsOneOf(
        column->name,
        "time ts t tst timestamp sourcetimestamp date datetime epoch unixtime receivedat clock zeit zeitstempel");
  };
  Columns singles = judgement.unused;
  std::erase_if(singles,
                [&](auto* column) { return !usual(column) && !SuggestsTime(column->name) && column->numeric > 0; });
  // A gateway's tag has its own time in "t", and the message has that of sending.
  if (!judgement.findings.source.readings.empty()) {
    std::ranges::stable_partition(singles, [](auto* column) { return IsOneOf(column->name, "t"); });
  }
  // One that hardly varies is that of the export, or of the message that holds the readings.
  size_t most = 0;
  for (const Column* column : singles) most = std::max(most, HoldsTimes(*column) ? column->distinct : 0);
  std::ranges::stable_sort(singles, {},
                           [&](auto* column) { return std::pair(column->distinct * 2 <= most, !usual(column)); });
  for (const Column* column : singles) candidates.push_back({column});
  return candidates;
}

}  // namespace

bool HoldsTimes(const Column& column) {
  const std::string first(FirstText(column));
  if (first.empty()) return false;
  const bool named = SuggestsTime(column.name) || IsOneOf(column.name, "t start stop end");
  if (column.is_numeric()) return named && ParseNumber(first) > 1e9;
  const bool of_series = HasWord(LastKey(column.name), "id name tag key path series timeseries");
  return (named && !of_series) || !ReadTimes({first}, "").empty();
}

absl::Status FindTime(Judgement& judgement) {
  for (const Columns& columns : TimeCandidates(judgement)) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool found, TryTime(columns, judgement));
    if (found) return absl::OkStatus();
  }
  if (!judgement.findings.source.time_format.empty()) {
    return absl::FailedPreconditionError("no column fits --time-format");
  }
  judgement.findings.Note("No time was found, so readings are taken in the order they come.");
  return absl::OkStatus();
}

}  // namespace tidemill
