#include "formats/mapping/record_mapper.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "base/limits.h"
#include "base/log.h"
#include "base/random.h"
#include "base/status.h"
#include "formats/mapping/sequence_limits.h"
#include "formats/text/compact_date.h"
#include "formats/text/repeated_hour.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

// Empties `name` if no sample may carry it, since the rejection will be answered under what is left.
absl::Status CheckName(const char* kind, std::string& name) {
  if (name.size() <= kMaxNameBytes && IsUtf8(name)) return absl::OkStatus();
  const std::string fault =
      name.size() > kMaxNameBytes ? absl::StrCat("is longer than ", kMaxNameBytes, " bytes") : "is not UTF-8";
  absl::Status status = absl::InvalidArgumentError(absl::StrCat("the ", kind, " ", Quoted(name), " ", fault));
  name.clear();
  return status;
}

// Where the source has each of a model's names.
std::vector<std::string> Located(std::vector<std::string> names, const SourceOptions& source) {
  for (std::string& name : names) {
    const auto found = std::ranges::find_if(source.fields, [&](const auto& field) { return field.first == name; });
    if (found != source.fields.end()) name = found->second;
  }
  return names;
}

// "none" and "-" may well be what a mode is called.
bool MeansNoCategory(std::string_view text) {
  return MeansMissing(text) && text != "-" && !absl::EqualsIgnoreCase(ToAbsl(text), "none");
}

// Whether one time is enough to raise a doubt: it is as long as a date without separators, or a spreadsheet rounded it.
// Any counter passes through the other doubtful numbers, so only the survey of a file judges those.
bool MayBeDoubtedAlone(std::string_view time) {
  const size_t size = time.size();
  if (size == 8 || (size == 10 && time[0] != '1'))
    return time.find_first_not_of("0123456789") == std::string_view::npos;
  return size == 12 || size == 14 || size == 15 || time.find("E+") != std::string_view::npos;
}

// As Home Assistant and its like say that a device is gone. "NA" and the other words for no value are an empty cell.
bool MeansUnavailable(std::string_view text) {
  return absl::EqualsIgnoreCase(ToAbsl(text), "unavailable") || absl::EqualsIgnoreCase(ToAbsl(text), "unknown");
}

bool HasAll(Record record, const std::vector<int>& fields) {
  return !fields.empty() && std::ranges::none_of(fields, [&](int field) { return record[field].empty(); });
}

}  // namespace

std::vector<std::string> UnmetChoices(const std::vector<Field>& fields, const std::vector<bool>& present) {
  absl::flat_hash_set<int> met = {0};
  for (size_t i = 0; i < fields.size(); ++i) {
    if (present[i]) met.insert(fields[i].choice);
  }
  std::vector<std::string> names;
  for (const Field& field : fields) {
    if (!met.contains(field.choice)) names.push_back(field.name);
  }
  return names;
}

RecordMapper::RecordMapper(const Schema& schema, const SourceOptions& source)
    : classes_(schema.classes),
      missing_texts_(source.missing),
      time_parser_(TimeParser::Create(source).value()),
      width_(schema.inputs.size()),
      max_steps_(schema.max_steps),
      lists_(source, max_steps_) {
  for (const std::string& text : source.missing) {
    if (const double number = ParseNumber(text); !std::isnan(number)) missing_numbers_.push_back(number);
  }
}

RecordMapper RecordMapper::ForSamples(const Schema& schema, const SourceOptions& source,
                                      std::shared_ptr<RepeatedHour> hour) {
  RecordMapper mapper(schema, source);
  mapper.hour_ = hour ? std::move(hour) : std::make_shared<RepeatedHour>();
  mapper.device_ = mapper.AddFields(source.device, /*numeric=*/false, /*required=*/true);
  if (!source.id.empty()) mapper.id_ = mapper.AddFields({source.id}, false, true);
  mapper.time_ = mapper.AddFields(source.time, false, true);
  if (!source.quality.empty()) mapper.quality_ = mapper.AddFields({source.quality}, false, true);
  mapper.good_ = source.good;
  mapper.holds_values_ = source.holds_values;
  if (!source.value.empty() && (!source.field.empty() || source.topic.find("{field}") != std::string::npos)) {
    mapper.AddSeries(schema, source);
    return mapper;
  }
  if (!schema.kind().windows()) {
    mapper.inputs_ =
        mapper.AddFields(source.value.empty() ? Located(schema.inputs, source) : std::vector{source.value}, true, true);
  } else if (source.window.empty()) {
    mapper.series_ = mapper.AddLists(Located(schema.inputs, source));
  } else {
    mapper.window_ = mapper.AddLists({source.window});
  }
  if (!schema.text.empty()) mapper.text_ = mapper.AddFields(Located({schema.text}, source), false, true);
  if (!schema.tokens.empty()) mapper.tokens_ = mapper.AddLists(Located({schema.tokens}, source));
  mapper.categories_ = mapper.AddFields(Located(schema.categories, source), false, true);
  mapper.labels_ = mapper.AddFields(Located(schema.labels, source), schema.kind().label != LabelForm::kClass, false);
  return mapper;
}

// A category or a label may be a series, or have a field of its own.
void RecordMapper::AddSeries(const Schema& schema, const SourceOptions& source) {
  name_fields_ = AddFields(source.field, /*numeric=*/false, /*required=*/true);
  value_field_ = AddFields({source.value}, true, true).front();
  const bool numeric_labels = schema.kind().label != LabelForm::kClass;
  categories_ = AddFields(Located(schema.categories, source), false, false);
  labels_ = AddFields(Located(schema.labels, source), numeric_labels, false);
  const auto add = [&](const std::string& name, int place, bool numeric) {
    named_series_[name].places.push_back(place);
    named_series_[name].numeric |= numeric;
  };
  for (const int field : categories_) add(fields_[field].name, field, false);
  for (const int field : labels_) add(fields_[field].name, field, numeric_labels);
  input_series_ = Located(schema.inputs, source);
  for (const std::string& name : input_series_) {
    inputs_.push_back(static_cast<int>(fields_.size() + inputs_.size()));
    add(name, inputs_.back(), true);
  }
}

RecordMapper RecordMapper::ForLabels(const Schema& schema, const SourceOptions& source) {
  using Names = std::vector<std::string>;
  RecordMapper mapper(schema, source);
  mapper.time_parser_.AllowIso();
  const bool names_device = !source.device.empty();
  mapper.device_ = mapper.AddFields(names_device ? source.device : Names{"device"}, /*numeric=*/false, names_device);
  mapper.id_ = mapper.AddFields({source.id.empty() ? "id" : source.id}, false, /*required=*/false);
  mapper.time_ = mapper.AddFields(source.time.empty() ? Names{"time"} : source.time, false, false);
  mapper.labels_ = mapper.AddFields(Located(schema.labels, source), schema.kind().label == LabelForm::kNumbers,
                                    schema.labels.size() == 1);
  return mapper;
}

RecordMapper RecordMapper::ForKnown(const Schema& schema, const SourceOptions& source) {
  RecordMapper mapper(schema, source);
  mapper.time_parser_.AllowIso();
  const std::vector<std::string> columns = Located(schema.known_ahead, source);
  const auto plain = [&](const std::string& name) {
    return std::ranges::count(columns, name) > 0 ? std::vector<int>() : mapper.AddFields({name}, false, false);
  };
  mapper.device_ = mapper.AddFields(source.device, /*numeric=*/false, /*required=*/false);
  mapper.plain_device_ = plain("device");
  mapper.time_ = mapper.AddFields(source.time, false, false);
  mapper.plain_time_ = plain("time");
  mapper.issued_ = plain("issued");
  mapper.inputs_ = mapper.AddFields(columns, true, false);
  for (const int field : mapper.time_) mapper.fields_[field].choice = 1;
  for (const int field : mapper.plain_time_) mapper.fields_[field].choice = 1;
  for (const int field : mapper.inputs_) mapper.fields_[field].choice = 2;
  return mapper;
}

std::vector<int> RecordMapper::AddFields(const std::vector<std::string>& names, bool numeric, bool required) {
  absl::flat_hash_map<std::string, int> known;
  for (int i = 0; i < fields_.size(); ++i) known[fields_[i].name] = i;
  std::vector<int> indices;
  for (const std::string& name : names) {
    const auto [entry, is_new] = known.try_emplace(name, static_cast<int>(fields_.size()));
    if (is_new) fields_.push_back({name});
    fields_[entry->second].numeric |= numeric;
    fields_[entry->second].required |= required;
    indices.push_back(entry->second);
  }
  return indices;
}

std::vector<int> RecordMapper::AddLists(const std::vector<std::string>& names) {
  std::vector<int> indices = AddFields(names, /*numeric=*/false, /*required=*/true);
  for (const int field : indices) fields_[field].list = true;
  return indices;
}

void RecordMapper::Map(std::string_view topic_device, Record record, Sample& sample) {
  if (const absl::Status status = ReadSample(topic_device, record, sample); !status.ok()) {
    sample.problem = Message(status);
    if (reads_sequences()) ShedSequence(sample);
  }
}

void RecordMapper::Map(std::string_view topic_device, Record record, Label& label) {
  if (const absl::Status status = ReadLabel(topic_device, record, label); !status.ok()) label.problem = Message(status);
}

void RecordMapper::Map(std::string_view topic_device, Record record, IssuedValues& known) {
  if (const absl::Status status = ReadKnown(topic_device, record, known); !status.ok()) known.problem = Message(status);
}

std::string_view RecordMapper::TimeText(Record record) {
  if (!plain_time_.empty() && !HasAll(record, time_)) return record[plain_time_.front()];
  if (time_.size() == 1) return record[time_.front()];
  time_text_.clear();
  for (const int field : time_) time_text_.append(record[field]) += ' ';
  return Trimmed(time_text_);
}

std::vector<std::string> RecordMapper::InputNames() const {
  std::vector<std::string> names = input_series_;
  for (const std::vector<int>* kind : {&text_, &tokens_, &window_, &series_, &inputs_, &categories_}) {
    if (kind == &inputs_ && long_form()) continue;
    for (const int field : *kind) names.push_back(fields_[field].name);
  }
  return names;
}

bool RecordMapper::HasValue(Record record, const Sample& sample) const {
  if (!sample.text.empty() || !sample.tokens.empty()) return true;
  if (!sample.problem.empty() && reads_sequences()) {  // it has shed what it had
    for (const std::vector<int>* kind : {&text_, &tokens_, &window_, &series_, &inputs_}) {
      if (std::ranges::any_of(*kind, [&](int field) { return !record[field].empty(); })) return true;
    }
  }
  const auto usable = [&](double value) { return holds_values_ ? !std::isnan(value) : std::isfinite(value); };
  if (std::ranges::any_of(sample.values, usable)) return true;
  if (sample.problem.empty()) {
    return std::ranges::any_of(sample.categories, [](const std::string& name) { return !name.empty(); });
  }
  return std::ranges::any_of(categories_, [&](int i) {
    return !record[i].empty() && !SpellsMissing(record[i]) && !MeansNoCategory(record[i]);
  });
}

bool RecordMapper::SpellsMissing(std::string_view text) const {
  return std::ranges::find(missing_texts_, text) != missing_texts_.end() ||
         (!missing_numbers_.empty() && std::ranges::count(missing_numbers_, ParseNumber(text)) > 0);
}

template <typename Row>
absl::Status RecordMapper::ReadIdentity(std::string_view topic_device, Record record, Row& row) {
  row.device = topic_device;
  if (topic_device.empty()) {
    for (const int field : device_) {
      if (record[field].empty() && fields_[field].required) {
        row.device.clear();
        return absl::InvalidArgumentError("there is no device under " + Quoted(fields_[field].name));
      }
      if (!row.device.empty()) row.device += '/';
      row.device += record[field];
    }
    if (row.device.empty()) row.device = "default";
  }
  TIDEMILL_RETURN_IF_ERROR(CheckName("device", row.device));
  if (!id_.empty()) {
    row.id = record[id_.front()];
    TIDEMILL_RETURN_IF_ERROR(CheckName("id", row.id));
  }
  if (const std::string_view text = TimeText(record); !text.empty()) {
    // Without its time of day a date would still be read, as midnight.
    for (const int field : time_) {
      if (record[field].empty()) return absl::InvalidArgumentError("the time lacks " + Quoted(fields_[field].name));
    }
    TIDEMILL_ASSIGN_OR_RETURN(instant_, ReadInstant(text));
    row.time = instant_.time;
  }
  return absl::OkStatus();
}

absl::Status RecordMapper::ReadSample(std::string_view topic_device, Record record, Sample& sample) {
  const absl::Status named = long_form() ? Widen(record) : absl::OkStatus();
  const Record wide = long_form() ? Record(wide_) : record;
  for (const int field : inputs_) sample.values.push_back(ReadInput(wide[field]));
  TIDEMILL_RETURN_IF_ERROR(ReadIdentity(topic_device, record, sample));
  TIDEMILL_RETURN_IF_ERROR(named);
  TIDEMILL_ASSIGN_OR_RETURN(const bool good, IsGood(record));
  if (!good) MarkUnavailable(record, sample);
  for (size_t i = 0; good && i < categories_.size(); ++i) {
    const std::string_view text = wide[categories_[i]];
    sample.categories.emplace_back(SpellsMissing(text) || MeansNoCategory(text) ? std::string_view() : text);
    TIDEMILL_RETURN_IF_ERROR(CheckName("category", sample.categories.back()));
  }
  if (reads_sequences()) TIDEMILL_RETURN_IF_ERROR(ReadSequence(record, sample));
  if (sample.time != kNoTime) {
    trend_ = std::clamp(trend_ + (sample.time > last_time_) - (sample.time < last_time_), -4, 4);
    last_time_ = sample.time;
    if (instant_.near_change) hour_->Resolve(instant_.repeat, sample, {SeriesName(record), trend_ < 0});
  }
  return good ? ReadLabelValues(wide, sample.label) : absl::OkStatus();
}

absl::Status RecordMapper::ReadSequence(Record record, Sample& sample) {
  if (!series_.empty()) return ReadSeries(record, sample.values);
  const int field = !text_.empty() ? text_.front() : !tokens_.empty() ? tokens_.front() : window_.front();
  const std::string_view text = record[field];
  if (text_.empty()) {
    if (lists_.IsAbsent(text)) return absl::OkStatus();
    return About(field, tokens_.empty() ? lists_.ReadSteps(text, width_, sample.values)
                                        : lists_.ReadTokens(text, sample.tokens));
  }
  TIDEMILL_RETURN_IF_ERROR(CheckTextBytes(text.size(), max_steps_));
  if (!IsUtf8(text)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the text ", Quoted(text), R"( is not UTF-8: set encoding, such as "windows-1252")"));
  }
  if (!SpellsMissing(text)) sample.text = text;
  return absl::OkStatus();
}

// An input that has no list is missing at every step.
absl::Status RecordMapper::ReadSeries(Record record, std::vector<double>& values) {
  int first = -1;
  for (size_t input = 0; input < width_; ++input) {
    const int field = series_[input];
    if (lists_.IsAbsent(record[field])) continue;
    TIDEMILL_RETURN_IF_ERROR(About(field, lists_.ReadSteps(record[field], 1, one_series_)));
    const size_t steps = one_series_.size();
    if (first < 0) {
      first = field;
      values.assign(steps * width_, kMissing);
    } else if (steps * width_ != values.size()) {
      return absl::InvalidArgumentError(absl::StrCat("the inputs differ in their steps: ", Quoted(fields_[first].name),
                                                     " has ", values.size() / width_, " and ",
                                                     Quoted(fields_[field].name), " has ", steps));
    }
    for (size_t step = 0; step < steps; ++step) values[step * width_ + input] = one_series_[step];
  }
  return absl::OkStatus();
}

absl::Status RecordMapper::About(int field, const absl::Status& status) const {
  if (status.ok()) return status;
  return absl::InvalidArgumentError(absl::StrCat(Quoted(fields_[field].name), " ", status.message()));
}

absl::Status RecordMapper::ReadLabel(std::string_view topic_device, Record record, Label& label) {
  TIDEMILL_RETURN_IF_ERROR(ReadIdentity(topic_device, record, label));
  TIDEMILL_RETURN_IF_ERROR(ReadLabelValues(record, label.values));
  if (!label.values.empty()) return absl::OkStatus();
  std::vector<std::string> names;
  names.reserve(labels_.size());
  for (const int field : labels_) names.push_back(fields_[field].name);
  return absl::InvalidArgumentError("there is no label under " + QuotedList(names));
}

absl::Status RecordMapper::CheckUnambiguous(std::string_view time) {
  constexpr int kMostCounts = 1024;
  if (MayBeDoubtedAlone(time) && time.find_first_not_of("0123456789") == std::string_view::npos) {
    if (CompactDateLayouts(time) == 0) {
      counts_ = std::min(counts_ + 1, kMostCounts);
    } else if (counts_ > 0) {
      --counts_;
      return absl::OkStatus();
    }
  }
  return time_parser_.CheckUnambiguous(time);
}

absl::StatusOr<TimeParser::Instant> RecordMapper::ReadInstant(std::string_view text) {
  if (MayBeDoubtedAlone(text)) TIDEMILL_RETURN_IF_ERROR(CheckUnambiguous(text));
  return time_parser_.ParseInstant(text);
}

absl::Status RecordMapper::ReadKnown(std::string_view topic_device, Record record, IssuedValues& known) {
  for (const int field : inputs_) known.values.push_back(ReadNumber(record[field]));
  known.device = topic_device;
  if (topic_device.empty()) {
    for (const int field : HasAll(record, device_) ? device_ : plain_device_) {
      absl::StrAppend(&known.device, known.device.empty() ? "" : "/", ToAbsl(record[field]));
    }
    if (known.device.empty() && std::ranges::any_of(device_, [&](int field) { return !record[field].empty(); })) {
      return absl::InvalidArgumentError("it has only a part of its device's name");
    }
  }
  TIDEMILL_RETURN_IF_ERROR(CheckName("device", known.device));
  if (HasAll(record, issued_)) {
    const absl::StatusOr<TimeParser::Instant> issued = ReadInstant(record[issued_.front()]);
    TIDEMILL_RETURN_IF_ERROR(About(issued_.front(), issued.status()));
    known.issued = Later(issued->time, issued->repeat);  // if in doubt, it was not known yet
  }
  const std::string_view text = TimeText(record);
  if (text.empty()) return absl::InvalidArgumentError("it does not say which time it is for");
  TIDEMILL_ASSIGN_OR_RETURN(instant_, ReadInstant(text));
  known.time = instant_.time;
  if (instant_.repeat == 0) return absl::OkStatus();
  uint64_t print = Mix(Mix(StableHash(known.device, 0) + known.issued) + known.time);
  for (const double value : known.values) print = Mix(print + std::isnan(value));
  if (!repeated_.insert(print).second) known.time = Later(known.time, instant_.repeat);
  return absl::OkStatus();
}

absl::Status RecordMapper::ReadLabelValues(Record record, std::vector<double>& values) const {
  if (classes_.empty()) {
    for (const int field : labels_) values.push_back(ReadNumber(record[field]));
    if (std::ranges::all_of(values, [](double value) { return std::isnan(value); })) values.clear();
  } else if (const std::string_view text = record[labels_.front()]; !text.empty() && !SpellsMissing(text)) {
    const absl::StatusOr<int> index = FindClass(classes_, text);
    if (!index.ok()) return MeansMissing(text) ? absl::OkStatus() : index.status();
    values.push_back(*index);
  }
  return absl::OkStatus();
}

double RecordMapper::ReadNumber(std::string_view text) const {
  const double number = ParseNumber(text);
  return std::ranges::count(missing_numbers_, number) > 0 ? kMissing : number;
}

double RecordMapper::ReadInput(std::string_view text) const {
  const double number = ParseNumber(text);
  if (!std::isnan(number)) return std::ranges::count(missing_numbers_, number) > 0 ? kUnavailable : number;
  return !text.empty() && (MeansUnavailable(text) || SpellsMissing(text)) ? kUnavailable : kMissing;
}

absl::StatusOr<int> FindClass(const std::vector<std::string>& classes, std::string_view text) {
  auto found = std::ranges::find(classes, text);
  if (found == classes.end()) {
    const auto alike = [text, number = ParseNumber(text)](const std::string& name) {
      return absl::EqualsIgnoreCase(name, ToAbsl(text)) || ParseNumber(name) == number;
    };
    if (std::ranges::count_if(classes, alike) != 1) {
      return absl::InvalidArgumentError(
          absl::StrCat("the label ", Quoted(text), " is not one of the classes ", QuotedList(classes)));
    }
    found = std::ranges::find_if(classes, alike);
  }
  return static_cast<int>(found - classes.begin());
}

std::string QuotedList(std::span<const std::string> names) {
  constexpr size_t kShown = 40;
  std::string list;
  for (const std::string& name : names.first(std::min(names.size(), kShown))) {
    absl::StrAppend(&list, list.empty() ? "" : ", ", Quoted(name));
  }
  if (names.size() > kShown) absl::StrAppend(&list, " and ", names.size() - kShown, " more");
  return list;
}

}  // namespace tidemill
