#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "app/init/init_survey.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/text/decimal_mark.h"
#include "formats/text/text.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

using Column = SurveyTable::Column;
using Columns = std::vector<const Column*>;
using Texts = std::vector<std::string>;

constexpr size_t kMostInputs = 32;
// It takes this many readings to say that a column never changes, or that times are irregular.
constexpr size_t kTelling = 10;

std::string LastKey(const std::string& name) { return name.starts_with('/') ? name.substr(name.rfind('/') + 1) : name; }

// `words` are parted by spaces.
bool IsOneOf(const std::string& name, const char* words) {
  const Texts each = absl::StrSplit(words, ' ');
  return std::ranges::count(each, Loosely(name)) > 0;
}

// Of the radio link and the firmware, which nobody wants a forecast of.
bool IsHousekeeping(const std::string& name) {
  const Texts keys = absl::StrSplit(name, '/');
  return std::ranges::any_of(keys, [](const std::string& key) {
    return IsOneOf(key,
                   "berry channel consumedairtime fcnt fport heap id index linkquality loadavg lqi mqttcount no msgid "
                   "rssi seq settings sleep snr unnamed:0 update uptime uptimesec version wifi wifisignal");
  });
}

Texts NamesOf(const Columns& columns) {
  Texts names;
  for (const Column* column : columns) names.push_back(column->name);
  return names;
}

Texts Joined(const Columns& columns) {
  Texts texts = columns.front()->texts;
  for (size_t i = 1; i < columns.size(); ++i) {
    for (size_t row = 0; row < texts.size(); ++row) absl::StrAppend(&texts[row], " ", columns[i]->texts[row]);
  }
  return texts;
}

size_t Distinct(const Texts& texts) { return std::set<std::string_view>(texts.begin(), texts.end()).size(); }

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

class Judge {
 public:
  Judge(const SurveyTable& table, Findings& findings) : findings_(findings), source_(findings.source) {
    for (const Column& column : table.columns()) unused_.push_back(&column);
    for (const SurveyTable::Row& row : table.rows()) {
      devices_.push_back(row.topic_device);
      times_.push_back(row.time);
    }
  }

  absl::Status Run() {
    if (source_.format == &kJsonFormat) TIDEMILL_RETURN_IF_ERROR(FindTime());
    if (!source_.format->one_field) FindDevice();
    TIDEMILL_RETURN_IF_ERROR(FindInputs());
    JudgeSpacing();
    return absl::OkStatus();
  }

 private:
  template <typename... Parts>
  void Note(const Parts&... parts) {
    findings_.notes.push_back(absl::StrCat(parts...));
  }

  const Column* Named(const char* words) const {
    const auto found =
        std::ranges::find_if(unused_, [&](auto* column) { return IsOneOf(LastKey(column->name), words); });
    return found == unused_.end() ? nullptr : *found;
  }

  void Use(const Columns& columns, Texts& names) {
    names = NamesOf(columns);
    for (const Column* column : columns) std::erase(unused_, column);
  }

  absl::Status FindTime() {
    std::vector<Columns> candidates;
    if (Named("date") != nullptr && Named("time") != nullptr) candidates.push_back({Named("date"), Named("time")});
    Columns parts;
    for (const char* part : {"year", "month", "day", "hour", "minute", "second"}) {
      if (Named(part) == nullptr) break;
      parts.push_back(Named(part));
    }
    if (parts.size() >= 3) candidates.push_back(parts);
    for (const bool hinted : {true, false}) {
      for (const Column* column : unused_) {
        const bool hint =
            IsOneOf(LastKey(column->name), "time ts t tst timestamp date datetime epoch unixtime receivedat");
        const bool number =
            std::ranges::any_of(column->texts, [](auto& text) { return !std::isnan(ParseNumber(text)); });
        const bool like_time = Loosely(column->name).find("time") != std::string::npos;
        if (hint == hinted && (hint || like_time || !number)) candidates.push_back({column});
      }
    }
    for (const Columns& columns : candidates) {
      TIDEMILL_ASSIGN_OR_RETURN(const bool found, TryTime(columns));
      if (found) return absl::OkStatus();
    }
    if (!source_.time_format.empty()) return absl::FailedPreconditionError("no column fits --time-format");
    Note("No time was found, so readings are taken in the order they come.");
    return absl::OkStatus();
  }

  absl::StatusOr<bool> TryTime(const Columns& columns) {
    const Texts texts = Joined(columns);
    Texts best;
    size_t most = 0;
    for (const std::string& format : source_.time_format.empty() ? TimeFormats() : Texts{source_.time_format}) {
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
      if (fitting * 2 <= texts.size() || fitting < 9 * failing || fitting < most) continue;
      if (fitting > most) best.clear();
      best.push_back(format);
      most = fitting;
      times_ = std::move(times);
    }
    if (best.empty()) return false;
    const std::string& example =
        texts[std::ranges::find_if(times_, [](Nanos time) { return time != kNoTime; }) - times_.begin()];
    if (best.size() > 1) {
      return absl::FailedPreconditionError(
          absl::StrCat("times such as ", Quoted(example),
                       " can be read in more than one way: give --time-format with one of ", QuotedList(best)));
    }
    source_.time_format = best.front();
    Use(columns, source_.time);
    const TimeParser elsewhere =
        TimeParser::Create({.time_format = best.front(), .time_zone = "Fixed/UTC+01:00:00"}).value();
    findings_.local_times = elsewhere.Parse(Trimmed(example)) != TimeParser::Create(source_)->Parse(Trimmed(example));
    Note("The time is in ", QuotedList(source_.time), ", such as ", Quoted(example),
         findings_.local_times ? ". It states no offset, and is taken as UTC until you set time_zone." : ".");
    return true;
  }

  // Whether the readings that share a time differ in this column.
  bool PartsEqualTimes(const Column& column) const {
    std::set<std::pair<Nanos, std::string_view>> pairs;
    for (size_t row = 0; row < times_.size(); ++row) pairs.emplace(times_[row], column.texts[row]);
    return pairs.size() * 20 >= times_.size() * 19 && Distinct(column.texts) * 4 <= times_.size();
  }

  Columns DeviceColumns() const {
    if (Named("model") != nullptr && Named("id") != nullptr) {  // as rtl_433 has them
      Columns columns = {Named("model"), Named("channel"), Named("id")};
      std::erase_if(columns,
                    [&](auto* column) { return column == nullptr || std::ranges::count(column->texts, "") > 0; });
      if (!columns.empty()) return columns;
    }
    const size_t rows = devices_.size(), named_by_topic = Distinct(devices_);
    for (const auto& [words, fewest] :
         {std::pair<const char*, size_t>{
              "device deviceid devicename dev deveui station stationid sensorid machine machineid meterid nodeid src",
              1},
          {"name sensor node meter site unit id bn", 2},
          {"host bn", 1}}) {
      for (const Column* column : unused_) {
        if (!IsOneOf(LastKey(column->name), words) || std::ranges::count(column->texts, "") * 2 >= rows) continue;
        const size_t distinct = Distinct(column->texts);
        const bool words_only =
            std::ranges::all_of(column->texts, [](auto& text) { return std::isnan(ParseNumber(text)); });
        const bool whole =
            std::ranges::none_of(column->texts, [](auto& text) { return std::fmod(ParseNumber(text), 1) > 0; });
        const bool repeats = distinct * 2 <= rows || (words_only && rows < 100);
        if (distinct >= fewest && whole && repeats && (devices_.front().empty() || distinct > named_by_topic))
          return {column};
      }
    }
    if (source_.time.empty() || !devices_.front().empty() ||
        std::set(times_.begin(), times_.end()).size() * 3 > rows * 2)
      return {};
    const auto found = std::ranges::find_if(unused_, [&](auto* column) { return PartsEqualTimes(*column); });
    return found == unused_.end() ? Columns() : Columns{*found};
  }

  void FindDevice() {
    const bool several_in_topic = Distinct(devices_) > 1 && Named("model") == nullptr;
    const Columns columns = several_in_topic ? Columns() : DeviceColumns();
    if (!columns.empty()) {
      devices_ = Joined(columns);
      Use(columns, source_.device);
      source_.topic = absl::StrReplaceAll(source_.topic, {{"{device}", "+"}, {"{device...}", "#"}});
    }
    if (devices_.front().empty() && columns.empty()) return Note("No device is named, so all readings are of one.");
    Note("The device is in ", columns.empty() ? "the topic" : QuotedList(source_.device), ": ", Distinct(devices_),
         " seen, such as ", Quoted(devices_.front()), ".");
  }

  // Empty unless most of its values are numbers, under either decimal mark.
  static std::vector<double> NumbersOf(const Column& column) {
    DecimalMark point('.', ','), comma(',', ';');
    std::vector<double> numbers;
    size_t others = 0;
    for (std::string text : column.texts) {
      if (text.empty() || MeansMissing(text)) continue;
      if (!point.Respell(text, 0).ok()) comma.Respell(text, 0).IgnoreError();
      const double number = ParseNumber(text);
      if (std::isnan(number)) {
        ++others;
      } else {
        numbers.push_back(number);
      }
    }
    return numbers.size() >= 4 * others ? numbers : std::vector<double>();
  }

  absl::Status FindInputs() {
    std::map<std::string, Texts> left_out;  // by reason
    for (const Column* column : unused_) {
      const std::vector<double> numbers = NumbersOf(*column);
      const auto always_steps = [&](double step) {
        return numbers.size() >= kTelling &&
               std::ranges::adjacent_find(numbers, [&](double a, double b) { return b - a != step; }) == numbers.end();
      };
      const char* const reason = numbers.empty()                            ? "not numbers"
                                 : IsHousekeeping(column->name)             ? "housekeeping"
                                 : always_steps(1) && numbers[0] <= 1       ? "row numbers"
                                 : always_steps(0) && source_.topic.empty() ? "never changing"
                                 : inputs_.size() == kMostInputs            ? "beyond the first 32"
                                                                            : nullptr;
      if (reason != nullptr) {
        left_out[reason].push_back(column->name);
        continue;
      }
      inputs_.push_back(column);
      NoteSentinel(numbers);
    }
    if (inputs_.empty()) {
      return absl::FailedPreconditionError("there are no readings to forecast among " + QuotedList(NamesOf(unused_)));
    }
    NameInputs();
    Note("The inputs are ", QuotedList(findings_.inputs), ".");
    for (const auto& [reason, names] : left_out) Note("Left out as ", reason, ": ", QuotedList(names), ".");
    if (!source_.missing.empty())
      Note(QuotedList(source_.missing), " lies far below the other values, and is taken as missing.");
    return absl::OkStatus();
  }

  void NoteSentinel(const std::vector<double>& numbers) {
    for (const char* text : {"-127", "-200", "-999", "-999.9", "-9999"}) {
      const double sentinel = ParseNumber(text);
      const bool apart = std::ranges::all_of(numbers, [&](double x) { return x == sentinel || x > sentinel / 2; });
      if (apart && std::ranges::count(numbers, sentinel) > 0 && std::ranges::count(source_.missing, text) == 0) {
        source_.missing.emplace_back(text);
      }
    }
  }

  // A nested value is called by its last key or, where that is not its alone, by all of them.
  void NameInputs() {
    for (const Column* column : inputs_) {
      std::string name = LastKey(column->name);
      if (name != column->name) {
        const auto alike = std::ranges::count_if(inputs_, [&](auto* other) { return LastKey(other->name) == name; });
        if (alike > 1 || name.empty()) name = absl::StrReplaceAll(column->name.substr(1), {{"/", "_"}});
        source_.fields.emplace_back(name, column->name);
      }
      findings_.inputs.push_back(name);
    }
  }

  // The distances between each device's values of one input, sorted.
  std::vector<Nanos> GapsOf(const Column& column) const {
    std::map<std::string_view, Nanos> previous;
    std::vector<Nanos> gaps;
    for (size_t row = 0; row < times_.size(); ++row) {
      if (times_[row] == kNoTime || (findings_.partial && column.texts[row].empty())) continue;
      const auto [last, added] = previous.emplace(devices_[row], times_[row]);
      if (times_[row] > last->second) gaps.push_back(Between(last->second, times_[row]));
      last->second = times_[row];
    }
    std::ranges::sort(gaps);
    return gaps;
  }

  void JudgeSpacing() {
    size_t readings = 0, values = 0;
    for (size_t row = 0; row < times_.size(); ++row) {
      const size_t count = std::ranges::count_if(inputs_, [&](auto* column) { return !column->texts[row].empty(); });
      readings += count > 0;
      values += count;
    }
    findings_.partial = values * 4 < readings * inputs_.size() * 3;
    Nanos slowest = 0;
    bool irregular = false;
    for (const Column* column : inputs_) {
      const std::vector<Nanos> gaps = GapsOf(*column);
      if (gaps.empty()) continue;
      slowest = std::max(slowest, gaps[gaps.size() / 2]);
      irregular |= gaps.size() >= kTelling && gaps[gaps.size() * 4 / 5] / 2 > gaps[gaps.size() / 5];
    }
    const bool timeless = std::ranges::count(times_, kNoTime) == times_.size();
    if (timeless || !(findings_.partial || irregular)) return;
    findings_.resample = "1m";
    // A few seconds of listening say little about how often the slowest input comes.
    if (source_.topic.empty() || slowest > 60 * kSecond) {
      for (const char* length : {"1d", "6h", "1h", "30m", "15m", "10m", "5m", "1m", "30s", "10s", "5s", "1s"}) {
        const Nanos row = ParseDuration(length).value();
        if (row == kDay || row >= slowest - slowest / 10) findings_.resample = length;
      }
    }
    Note(findings_.partial ? "A reading has only some of the inputs, so resample = "
                           : "Readings come at irregular times, so try resample = ",
         Quoted(findings_.resample), findings_.partial ? " gathers them into rows." : ".");
  }

  Findings& findings_;
  SourceOptions& source_;
  Columns unused_, inputs_;
  Texts devices_;             // by row
  std::vector<Nanos> times_;  // by row
};

}  // namespace

absl::Status JudgeColumns(const SurveyTable& table, Findings& findings) { return Judge(table, findings).Run(); }

}  // namespace tidemill
