#pragma once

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
  // Of the fields that hold inputs, categories, text and tokens.
  std::vector<std::string> InputNames() const;

  // Each fills a cleared row, or gives it a `problem`. A device that the topic names comes before the record's.
  void Map(std::string_view topic_device, Record record, Sample& sample);
  void Map(std::string_view topic_device, Record record, Label& label);
  void Map(std::string_view topic_device, Record record, IssuedValues& known);
  // Of values known ahead whose local time occurs twice, the second row since this call is for the later instant.
  void BeginKnownRows() { repeated_.clear(); }

  // The time fields, joined; empty if all are. It holds until the next call.
  std::string_view TimeText(Record record);
  const TimeParser& time_parser() const { return time_parser_; }
  // Whether a sample that was mapped from `record` has any input, category, text or token.
  bool HasValue(Record record, const Sample& sample) const;
  // Whether `text` should be a number: its field is numeric, and it is neither empty nor listed under `missing`.
  bool WantsNumber(size_t field, std::string_view text) const {
    return fields_[field].numeric && !text.empty() && !SpellsMissing(text);
  }

 private:
  bool SpellsMissing(std::string_view text) const;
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
  absl::StatusOr<TimeParser::Instant> ReadInstant(std::string_view text) const;
  // Leaves `values` empty if there is no label.
  absl::Status ReadLabelValues(Record record, std::vector<double>& values) const;
  double ReadNumber(std::string_view text) const;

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
