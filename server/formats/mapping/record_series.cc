// The part of RecordMapper that says which series a record's value is of, and whether it is good.

#include <algorithm>

#include "base/log.h"
#include "base/status.h"
#include "formats/mapping/quality.h"
#include "formats/mapping/record_mapper.h"

namespace tidemill {

std::string_view RecordMapper::SeriesName(Record record) {
  if (!topic_series_.empty() || name_fields_.empty()) return topic_series_;
  if (name_fields_.size() == 1) return record[name_fields_.front()];
  series_name_.clear();
  for (const int field : name_fields_) series_name_.append(record[field]) += '/';
  if (series_name_.size() == name_fields_.size()) return {};
  series_name_.pop_back();
  return series_name_;
}

bool RecordMapper::SkipsSeries(std::string_view name) const {
  return long_form() && !name.empty() && !named_series_.contains(ToAbsl(name));
}

absl::StatusOr<bool> RecordMapper::IsGood(Record record) const {
  if (quality_.empty()) return true;
  return IsGoodQuality(record[quality_.front()], good_);
}

bool RecordMapper::HasGoodNumbers(Record record) {
  if (long_form()) {
    const auto series = named_series_.find(ToAbsl(SeriesName(record)));
    if (series == named_series_.end() || !series->second.numeric) return false;
  }
  return IsGood(record).value_or(false);
}

absl::Status RecordMapper::Widen(Record record) {
  wide_.assign(record.begin(), record.end());
  wide_.resize(fields_.size() + inputs_.size());
  wide_[value_field_] =
      {};  // a category or label may be called as this field is, and must not get other series' values
  const auto series = named_series_.find(ToAbsl(SeriesName(record)));
  if (series == named_series_.end()) {
    return absl::InvalidArgumentError(name_fields_.empty()
                                          ? "the topic's level for the field is empty"
                                          : "there is no series under " + Quoted(fields_[name_fields_.front()].name));
  }
  for (const int place : series->second.places) wide_[place] = record[value_field_];
  return absl::OkStatus();
}

// A bad quality covers the record's series, or else all that it has.
void RecordMapper::MarkUnavailable(Record record, Sample& sample) {
  const Series* const series = long_form() ? &named_series_.at(ToAbsl(SeriesName(record))) : nullptr;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (series == nullptr || std::ranges::count(series->places, inputs_[i]) > 0) sample.values[i] = kUnavailable;
  }
  sample.categories.resize(categories_.size());
}

}  // namespace tidemill
