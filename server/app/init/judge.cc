#include "app/init/judge.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "app/init/names.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr char kTooMany[] = "beyond the first 32", kRowNumbers[] = "row numbers";

std::vector<int> CodesOf(const Texts& texts) {
  absl::flat_hash_map<std::string, int> known;
  std::vector<int> codes;
  codes.reserve(texts.size());
  for (const std::string& text : texts) codes.push_back(known.try_emplace(text, known.size()).first->second);
  return codes;
}

// Whether at least `share` of the steps from one number of a group to its next are `size`, up or down.
bool StepsBy(const Column& column, const Grouping& groups, double size, double share) {
  std::vector<double> last(groups.count, kMissing);
  size_t steps = 0, up = 0, down = 0;
  for (size_t row = 0; row < column.numbers.size(); ++row) {
    if (std::isnan(column.numbers[row])) continue;
    const double step = column.numbers[row] - std::exchange(last[groups.of_row[row]], column.numbers[row]);
    steps += !std::isnan(step);
    up += step == size;
    down += step == -size;
  }
  return steps + 1 >= kTelling && static_cast<double>(std::max(up, down)) >= share * static_cast<double>(steps);
}

// Gives the keys, the levels of the topic and the values their parts.
class Casting {
 public:
  Casting(Judgement& judgement, Columns keys, const std::string& pattern)
      : judgement_(judgement), findings_(judgement.findings), source_(findings_.source), device_(std::move(keys)) {
    if (!pattern.empty()) levels_.emplace(judgement.table, pattern);
    whole_.of_row.resize(judgement.times.size());
  }

  absl::Status Run() {
    FindValues();
    if (values_.empty()) {
      return absl::FailedPreconditionError("there are no readings to forecast among " +
                                           QuotedList(NamesOf(judgement_.unused)));
    }
    TIDEMILL_RETURN_IF_ERROR(FindField());
    TIDEMILL_RETURN_IF_ERROR(FindDevice());
    if (levels_) source_.topic = levels_->Pattern();
    if (fields_.empty()) {
      NameColumns();
    } else {
      NameSeries();
    }
    if (findings_.inputs.empty()) return absl::FailedPreconditionError("none of its series has readings to forecast");
    for (const Column* column : values_) NoteSentinel(*column);
    findings_.Note("The inputs are ", QuotedList(findings_.inputs), ".");
    for (const auto& [reason, names] : left_out_) findings_.Note("Left out as ", reason, ": ", QuotedList(names), ".");
    if (!source_.missing.empty()) {
      findings_.Note(QuotedList(source_.missing), " lies far below the other values, and is taken as missing.");
    }
    return absl::OkStatus();
  }

 private:
  bool json() const { return source_.format == &kJsonFormat; }

  // Null for a value.
  const char* WhyNoValue(const Column& column, const Grouping& series, bool beside_plain) const {
    if (HoldsTimes(column)) return "other times";
    if (!MayBeValue(column)) {
      return !column.is_numeric() ? "not numbers" : IsHousekeeping(column.name) ? "housekeeping" : "names";
    }
    if (IsPlainValue(column.name)) return nullptr;
    if (NamingOf(column.name) == Naming::kCalendar && !source_.time.empty()) return "other times";
    if (column.whole && !SuggestsMeter(column.name) &&
        (StepsBy(column, whole_, 1, 0.95) || StepsBy(column, series, 1, 0.95))) {
      return kRowNumbers;
    }
    // A few seconds of listening do not show that a value never changes.
    return (!levels_ || beside_plain) && StepsBy(column, series, 0, 1) ? "never changing" : nullptr;
  }

  void FindValues() {
    const Grouping series = judgement_.topics.SplitBy(device_);
    const auto plain = [](const Column* column) { return IsPlainValue(column->name) && MayBeValue(*column); };
    const bool one_plain = std::ranges::count_if(judgement_.unused, plain) == 1;
    // In the long form, further numbers are limits, statistics or codes that belong to the value.
    const bool long_form = one_plain && json() && std::ranges::any_of(device_, [&](const Column* key) {
                             return NamingOf(key->name) == Naming::kField || Hinted(key, judgement_.hints.field) ||
                                    (NamingOf(key->name) == Naming::kMaybeField && !source_.readings.empty());
                           });
    const bool by_topic = one_plain && levels_ && levels_->has_field();
    for (const Column* column : judgement_.unused) {
      const char* reason = WhyNoValue(*column, series, one_plain);
      if (reason == nullptr && (long_form || by_topic) && !plain(column)) reason = "beside the value";
      if (reason == nullptr && values_.size() == kMostInputs) reason = kTooMany;
      if (reason == nullptr) {
        values_.push_back(column);
      } else {
        left_out_[reason].push_back(column->name);
      }
    }
    // A file of nothing else is meant to be forecast.
    if (values_.empty() && left_out_.contains(kRowNumbers)) {
      for (const Column* column : judgement_.unused) {
        if (Hinted(column, left_out_[kRowNumbers])) values_.push_back(column);
      }
      left_out_.erase(kRowNumbers);
    }
  }

  static bool Hinted(const Column* column, const Texts& names) { return std::ranges::count(names, column->name) > 0; }

  // Takes a column that names something, though it has not parted any series so far.
  const Column* TakeConstant(Naming naming) {
    for (const Column* column : judgement_.unused) {
      const bool name = column->words > 0 || (naming == Naming::kDevice && column->whole);
      if (NamingOf(column->name) != naming || !name || column->filled * 2 <= column->texts.size()) continue;
      for (auto& [reason, names] : left_out_) std::erase(names, column->name);
      std::erase_if(left_out_, [](const auto& each) { return each.second.empty(); });
      return column;
    }
    return nullptr;
  }

  // Those of the keys that say which quantity the one value is.
  Columns FieldKeys() {
    Columns keys;
    const auto take = [&](auto suits) {
      for (const Column* key : device_) {
        if (suits(key) && !Hinted(key, judgement_.hints.device)) keys.push_back(key);
      }
      return !keys.empty();
    };
    if (take([&](auto* key) { return Hinted(key, judgement_.hints.field); })) return keys;
    // Where the topics name the devices, no key can.
    const bool plain = IsPlainValue(values_.front()->name);
    if (levels_ && judgement_.topics.count > 1 && !KeysFixTopic() && take([](auto*) { return true; })) return keys;
    const auto words = [](const Column* key, Naming naming) { return key->words > 0 && NamingOf(key->name) == naming; };
    if (take([&](auto* key) { return words(key, Naming::kField) || (plain && words(key, Naming::kMaybeField)); })) {
      return keys;
    }
    if (const Column* constant = plain ? TakeConstant(Naming::kField) : nullptr) return {constant};
    if (plain) take([&](auto* key) { return words(key, Naming::kUnknown) && keys.empty(); });
    return keys;
  }

  // Whether the keys alone tell all series apart.
  bool KeysFixTopic() const { return whole_.SplitBy(device_).count == judgement_.topics.SplitBy(device_).count; }

  absl::Status FindField() {
    const bool one_value = values_.size() == 1 && (json() || source_.format->one_field);
    if (!one_value && (!judgement_.hints.field.empty() || (levels_ && levels_->has_field()))) {
      return absl::FailedPreconditionError("a field needs one value, in JSON or a table, and there are " +
                                           QuotedList(NamesOf(values_)) + ": name the others with --ignore");
    }
    if (!one_value) return absl::OkStatus();
    if (levels_ && (levels_->has_field() || (device_.empty() && IsPlainValue(values_.front()->name)))) {
      levels_->ChooseField(source_.format->one_field);
      if (levels_->has_field()) fields_ = levels_->Fields();
    } else if (const Columns keys = FieldKeys(); !keys.empty()) {
      // Many series learn better as devices of one input than as a few of them would as inputs.
      const bool may_be_devices = judgement_.hints.field.empty() && KeysFixTopic();
      if (whole_.SplitBy(keys).count > kMostInputs && may_be_devices) {
        if (std::ranges::count(device_, keys.front()) == 0) device_.push_back(keys.front());
        return absl::OkStatus();
      }
      fields_ = Joined(keys, "/");
      source_.field = NamesOf(keys);
      for (const Column* key : keys) std::erase(device_, key);
    }
    if (!fields_.empty() && json()) {
      source_.value = values_.front()->name;
      findings_.Note("The value is in ", Quoted(source_.value), ", and ",
                     source_.field.empty() ? "the topic" : QuotedList(source_.field), " says of which input.");
    }
    return absl::OkStatus();
  }

  // By row.
  std::vector<Texts> InputsGiven() const {
    std::vector<Texts> inputs(whole_.of_row.size());
    for (size_t row = 0; row < inputs.size(); ++row) {
      for (const Column* column : values_) {
        if (!std::isnan(column->numbers[row])) inputs[row].push_back(fields_.empty() ? column->name : fields_[row]);
      }
    }
    return inputs;
  }

  // A device is named by the topic or by the payload, but not by both.
  absl::Status LeaveDeviceToKeys() {
    const Grouping by_keys = whole_.SplitBy(device_);
    // Several receivers may hear one of rtl_433's sensors.
    const bool told = std::ranges::any_of(device_, [&](auto* key) { return Hinted(key, judgement_.hints.device); });
    if (!told && by_keys.SplitBy(CodesOf(levels_->Devices())).count > by_keys.count) {
      const std::string names = QuotedList(NamesOf(device_));
      return absl::FailedPreconditionError(absl::StrCat(
          "cannot tell the series apart: they differ both in the topic, as in ", Quoted(levels_->Pattern()),
          ", and in ", names,
          ", and a device cannot be named by both. Make a model for each topic, with a narrower --topic; or if ", names,
          " means the same on every topic, name it with --device"));
    }
    levels_->DropDevice(told || NamingOf(device_.front()->name) == Naming::kDevice);
    return absl::OkStatus();
  }

  absl::Status FindDevice() {
    if (levels_) levels_->ChooseDevice(InputsGiven());
    if (levels_ && !device_.empty()) TIDEMILL_RETURN_IF_ERROR(LeaveDeviceToKeys());
    const bool in_topic = levels_ && levels_->has_device();
    if (device_.empty() && !in_topic) {
      const Column* constant = TakeConstant(Naming::kDevice);
      if (constant == nullptr) {
        findings_.Note("No device is named, so all readings are of one.");
        return absl::OkStatus();
      }
      device_ = {constant};
    }
    // In the order of the table, which is that of the columns' addresses.
    std::ranges::sort(device_);
    source_.device = NamesOf(device_);
    const Texts devices = in_topic ? levels_->Devices() : Joined(device_, "/");
    findings_.Note("The device is in ", in_topic ? "the topic" : QuotedList(source_.device), ", such as ",
                   Quoted(devices.front()), ".");
    return absl::OkStatus();
  }

  // A nested value is called by its last key or, where that is a number or not its alone, by all of them.
  void NameColumns() {
    for (const Column* column : values_) {
      std::string name = LastKey(column->name);
      if (name != column->name) {
        const auto alike = std::ranges::count_if(values_, [&](auto* other) { return LastKey(other->name) == name; });
        if (alike > 1 || std::ranges::all_of(name, absl::ascii_isdigit))
          name = absl::StrReplaceAll(column->name.substr(1), {{"/", "_"}});
        source_.fields.emplace_back(name, column->name);
      }
      findings_.inputs.push_back(name);
    }
  }

  void NameSeries() {
    const Column& value = *values_.front();
    Texts names;
    absl::flat_hash_map<std::string, int> lead;  // of numbers over words
    for (size_t row = 0; row < fields_.size(); ++row) {
      const auto [entry, added] = lead.try_emplace(fields_[row]);
      if (added) names.push_back(fields_[row]);
      const std::string& text = value.texts[row];
      entry->second += !std::isnan(value.numbers[row]) ? 4 : text.empty() || MeansMissing(text) ? 0 : -1;
    }
    for (std::string& name : names) {
      const char* const reason = name.empty() || name.size() > kMaxNameBytes || !IsUtf8(name) ? "unfit for a name"
                                 : lead[name] <= 0                                            ? "not numbers"
                                 : IsHousekeeping(name)                                       ? "housekeeping"
                                 : findings_.inputs.size() == kMostInputs                     ? kTooMany
                                                                                              : nullptr;
      (reason == nullptr ? findings_.inputs : left_out_[reason]).push_back(std::move(name));
    }
  }

  void NoteSentinel(const Column& column) {
    for (const char* text : {"-127", "-200", "-999", "-999.9", "-9999"}) {
      const double sentinel = ParseNumber(text);
      const bool apart =
          std::ranges::none_of(column.numbers, [&](double x) { return x != sentinel && x <= sentinel / 2; });
      if (apart && std::ranges::count(column.numbers, sentinel) > 0 && std::ranges::count(source_.missing, text) == 0) {
        source_.missing.emplace_back(text);
      }
    }
  }

  Judgement& judgement_;
  Findings& findings_;
  SourceOptions& source_;
  std::optional<TopicLevels> levels_;      // unless it is a file
  Grouping whole_;                         // all rows as one
  Columns device_, values_;                // the first has all keys, until some become the field
  Texts fields_;                           // by row; empty unless it is the long form
  std::map<std::string, Texts> left_out_;  // by reason
};

absl::Status CheckHints(const Hints& hints, const Columns& columns) {
  const Texts names = NamesOf(columns);
  std::set<std::string> given;
  for (const Texts* list : {&hints.device, &hints.field, &hints.ignore}) {
    for (const std::string& name : *list) {
      if (!given.insert(name).second) return absl::InvalidArgumentError(Quoted(name) + " is named twice by the flags");
      if (std::ranges::count(names, name) > 0) continue;
      return absl::InvalidArgumentError(absl::StrCat("there is no ", Quoted(name), " among ", QuotedList(names)));
    }
  }
  return absl::OkStatus();
}

// rtl_433 names a sensor by its model, its channel and an id.
Texts RadioKeys(const Judgement& judgement) {
  Columns columns = {judgement.Named("model"), judgement.Named("channel"), judgement.Named("id")};
  if (columns.front() == nullptr || columns.back() == nullptr) return {};
  std::erase_if(columns, [](auto* column) { return column == nullptr || column->filled < column->texts.size(); });
  return NamesOf(columns);
}

}  // namespace

Grouping Grouping::SplitBy(const std::vector<int>& codes) const {
  absl::flat_hash_map<std::pair<int, int>, int> known;
  Grouping split;
  for (size_t row = 0; row < of_row.size(); ++row) {
    split.of_row.push_back(known.try_emplace({of_row[row], codes[row]}, known.size()).first->second);
  }
  split.count = known.size();
  return split;
}

Grouping Grouping::SplitBy(const Columns& columns) const {
  Grouping split = *this;
  for (const Column* column : columns) split = split.SplitBy(column->codes);
  return split;
}

const Column* Judgement::Named(const char* words) const {
  const auto found = std::ranges::find_if(unused, [&](auto* column) { return IsOneOf(column->name, words); });
  return found == unused.end() ? nullptr : *found;
}

void Judgement::Use(const Columns& columns, Texts& names) {
  names = NamesOf(columns);
  for (const Column* column : columns) std::erase(unused, column);
}

Texts NamesOf(const Columns& columns) {
  Texts names;
  for (const Column* column : columns) names.push_back(column->name);
  return names;
}

Texts Joined(const Columns& columns, const char* between) {
  Texts texts = columns.front()->texts;
  for (size_t i = 1; i < columns.size(); ++i) {
    for (size_t row = 0; row < texts.size(); ++row) absl::StrAppend(&texts[row], between, columns[i]->texts[row]);
  }
  return texts;
}

absl::Status JudgeColumns(const SurveyTable& table, const std::string& pattern, Hints hints, Findings& findings) {
  Judgement judgement{table, hints, findings};
  for (const Column& column : table.columns()) judgement.unused.push_back(&column);
  TIDEMILL_RETURN_IF_ERROR(CheckHints(hints, judgement.unused));
  std::erase_if(judgement.unused, [&](auto* column) { return std::ranges::count(hints.ignore, column->name) > 0; });
  Texts topics;
  for (const SurveyTable::Row& row : table.rows()) {
    topics.push_back(row.topic);
    judgement.times.push_back(row.time);
  }
  judgement.bad.resize(topics.size());
  judgement.topics = Grouping{std::vector<int>(topics.size())}.SplitBy(CodesOf(topics));

  if (findings.source.format == &kJsonFormat) {
    TIDEMILL_RETURN_IF_ERROR(FindTime(judgement));
    FindQuality(judgement);
    if (hints.device.empty() && hints.field.empty()) hints.device = RadioKeys(judgement);
  }
  TIDEMILL_ASSIGN_OR_RETURN(Columns keys, FindKeys(judgement));
  return Casting(judgement, std::move(keys), pattern).Run();
}

}  // namespace tidemill
