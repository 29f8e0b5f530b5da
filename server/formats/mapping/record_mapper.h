#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/sample.h"
#include "base/schema.h"
#include "formats/mapping/issued_values.h"
#include "formats/source_options.h"
#include "formats/text/number_list.h"
#include "formats/text/time_text.h"

namespace tidemill {

class RepeatedHour;

// A key or JSON pointer of a message, or a column of a file.
struct Field {
  std::string name;
  bool numeric = false;
  bool required = false;  // a file must have the column
  bool list = false;      // of numbers, whose text is the whole list
  int choice = 0;         // unless 0, a file must have one of the fields that share this number
};

// The names of the fields of each `choice` that has none of them `present`, which is by field.
std::vector<std::string> UnmetChoices(const std::vector<Field>& fields, const std::vector<bool>& present);

// The trimmed text of each of RecordMapper::fields(), empty where there is none.
using Record = std::span<const std::string_view>;

// Gives records their meaning, so that every text format reads devices, times, numbers and labels alike.
// One thread at a time may use it.
class RecordMapper {
 public:
  // `source` must have passed the configuration's checks. Mappers of one stream share an `hour`.
  static RecordMapper ForSamples(const Schema& schema, const SourceOptions& source,
                                 std::shared_ptr<RepeatedHour> hour = nullptr);
  // Where `source` names no device, id or time, a label has them under "device", "id" and "time".
  static RecordMapper ForLabels(const Schema& schema, const SourceOptions& source);
  // For values known ahead. They have their device and time where samples do, or else under "device" and "time".
  static RecordMapper ForKnown(const Schema& schema, const SourceOptions& source);

  const std::vector<Field>& fields() const { return fields_; }
  // Indices into fields().
  const std::vector<int>& time_fields() const { return time_; }
  const std::vector<int>& label_fields() const { return labels_; }
  bool reads_text() const { return !text_.empty(); }
  bool reads_sequences() const { return !window_.empty() || !series_.empty() || !text_.empty() || !tokens_.empty(); }
  // Of the fields, or in the long form of the series, that hold inputs, categories, text and tokens.
  std::vector<std::string> InputNames() const;

  // In the long form a record holds one series' value, and is mapped to a part of a sample: see long_form.h.
  bool long_form() const { return value_field_ >= 0; }
  // The series of the records that follow, if the topic has {field}. It comes before the records' own.
  void SetTopicSeries(std::string_view name) { topic_series_ = name; }
  // It holds until the next call.
  std::string_view SeriesName(Record record);
  // Whether a series is none of the model's. One with no name is a problem of its record instead.
  bool SkipsSeries(std::string_view name) const;
  bool Skips(Record record) { return long_form() && SkipsSeries(SeriesName(record)); }
  // False if the record's numeric fields may hold anything, since its quality is bad or its series is not of numbers.
  bool ReadsNumbers(Record record) { return always_reads_numbers() || HasGoodNumbers(record); }
  bool always_reads_numbers() const { return !long_form() && quality_.empty(); }

  // Each fills a cleared row, or gives it a `problem`. A device that the topic names comes before the record's.
  void Map(std::string_view topic_device, Record record, Sample& sample);
  void Map(std::string_view topic_device, Record record, Label& label);
  void Map(std::string_view topic_device, Record record, IssuedValues& known);
  // Of values known ahead whose local time occurs twice, the second row since this call is for the later instant.
  void BeginKnownRows() { repeated_.clear(); }

  // The time fields, joined; empty if all are. It holds until the next call.
  std::string_view TimeText(Record record);
  const TimeParser& time_parser() const { return time_parser_; }
  // As TimeParser::CheckUnambiguous, but a count may look like a date in passing, after others that did not.
  absl::Status CheckUnambiguous(std::string_view time);
  // Whether a sample that was mapped from `record` has any input, category, text or token.
  bool HasValue(Record record, const Sample& sample) const;
  // Whether `text` should be a number: its field is numeric, and it is neither empty nor listed under `missing`.
  bool WantsNumber(size_t field, std::string_view text) const {
    return fields_[field].numeric && !text.empty() && !SpellsMissing(text);
  }

 private:
  bool SpellsMissing(std::string_view text) const;
  void AddSeries(const Schema& schema, const SourceOptions& source);
  bool HasGoodNumbers(Record record);
  absl::StatusOr<bool> IsGood(Record record) const;
  // Puts a record of the long form in `wide_`, with its value in the places of its series.
  absl::Status Widen(Record record);
  void MarkUnavailable(Record record, Sample& sample);
  RecordMapper(const Schema& schema, const SourceOptions& source);
  std::vector<int> AddFields(const std::vector<std::string>& names, bool numeric, bool required);
  std::vector<int> AddLists(const std::vector<std::string>& names);

  template <typename Row>
  absl::Status ReadIdentity(std::string_view topic_device, Record record, Row& row);
  absl::Status ReadSample(std::string_view topic_device, Record record, Sample& sample);
  absl::Status ReadSequence(Record record, Sample& sample);
  absl::Status ReadSeries(Record record, std::vector<double>& values);
  // Puts the field's name before an error of NumberLists.
  absl::Status About(int field, const absl::Status& status) const;
  absl::Status ReadLabel(std::string_view topic_device, Record record, Label& label);
  absl::Status ReadKnown(std::string_view topic_device, Record record, IssuedValues& known);
  absl::StatusOr<TimeParser::Instant> ReadInstant(std::string_view text);
  // Leaves `values` empty if there is no label.
  absl::Status ReadLabelValues(Record record, std::vector<double>& values) const;
  double ReadNumber(std::string_view text) const;
  // The same, but kUnavailable where the text says so.
  double ReadInput(std::string_view text) const;

  std::vector<std::string> classes_;
  std::vector<std::string> missing_texts_;
  std::vector<double> missing_numbers_;
  TimeParser time_parser_;
  std::vector<Field> fields_;
  std::vector<int> device_, id_, time_, inputs_, categories_, labels_;
  // A window is in one field, or is a series for each input.
  std::vector<int> window_, series_, text_, tokens_;
  size_t width_, max_steps_;
  NumberLists lists_;
  std::vector<double> one_series_;
  std::string time_text_;
  TimeParser::Instant instant_;  // of the row being mapped
  std::shared_ptr<RepeatedHour> hour_;
  Nanos last_time_ = kNoTime;
  int trend_ = 0;   // below 0 if the last few times fell
  int counts_ = 0;  // recent times that can only be counts, less those that could be dates
  std::vector<int> quality_;
  std::vector<std::string> good_;
  bool holds_values_ = false;

  // Of the long form. An input has no field there, so `inputs_` names places of `wide_` that follow the fields'.
  struct Series {
    std::vector<int> places;
    bool numeric = false;
  };
  int value_field_ = -1;
  std::vector<int> name_fields_;
  std::vector<std::string> input_series_;
  absl::flat_hash_map<std::string, Series> named_series_;
  std::vector<std::string_view> wide_;
  std::string_view topic_series_;
  std::string series_name_;
  // Of values known ahead. Each has one field or none.
  std::vector<int> plain_device_, plain_time_, issued_;
  absl::flat_hash_set<uint64_t> repeated_;  // fingerprints of rows whose local time is still to come again
};

// The index of the class that `text` names: exactly, or else as the only one that differs just in letter case or in the
// spelling of a number ("1.0" for "1").
absl::StatusOr<int> FindClass(const std::vector<std::string>& classes, std::string_view text);

// "a", "b", "c" for a message; a long list is cut short.
std::string QuotedList(std::span<const std::string> names);

}  // namespace tidemill
