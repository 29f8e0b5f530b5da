#include "formats/messages/known_decoder.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

std::string NoKnownValue(const RecordMapper& mapper, const char* what) {
  return absl::StrCat(what, " has no usable value under ", QuotedList(mapper.InputNames()));
}

}  // namespace

IssuedValues ReadKnownRecord(RecordMapper& mapper, const JsonRecords& records, size_t index, std::string_view device,
                             const char* what) {
  const Record record = records.record(index);
  IssuedValues row;
  mapper.Map(device, record, row);
  bool stated = records.HasNullNumber(index);
  for (size_t field = 0; field < record.size(); ++field) {
    stated |= mapper.fields()[field].numeric && !record[field].empty();
    if (row.problem.empty() && mapper.WantsNumber(field, record[field]) && std::isnan(ParseNumber(record[field]))) {
      row.problem =
          absl::StrCat(Quoted(mapper.fields()[field].name), " is ", Quoted(record[field]), ", which is no number");
    }
  }
  if (!stated) row.problem = NoKnownValue(mapper, what);
  return row;
}

KnownDecoder::KnownDecoder(const Schema& schema, const SourceOptions& source)
    : for_fleet_(source.ahead_topic.find("{device") == std::string::npos),
      mapper_(RecordMapper::ForKnown(schema, source)),
      text_(source),
      records_(JsonRecords::Create(mapper_.fields(), {.max_records = kMaxBatchSamples})) {}

void KnownDecoder::Decode(std::string_view topic_device, std::string_view payload, Reusable<KnownValues>& rows) {
  if (topic_device.empty() && !for_fleet_) {
    rows.Add().problem = "the topic's level for the device is empty";
    return;
  }
  const absl::StatusOr<std::string_view> text = text_.Of(payload);
  const absl::StatusOr<size_t> count = text.ok() ? records_->Read(*text) : text.status();
  std::vector<IssuedValues> read;
  mapper_.BeginKnownRows();
  for (size_t i = 0; i < count.value_or(0); ++i) {
    // Given any name, the mapper does not read a device from the record.
    IssuedValues row = ReadKnownRecord(mapper_, *records_, i, for_fleet_ ? "fleet" : topic_device,
                                       *count == 1 ? "the message" : "an object of the list");
    if (for_fleet_) row.device.clear();
    const bool has_value = std::ranges::any_of(row.values, [](double value) { return std::isfinite(value); });
    if (has_value || !row.problem.empty()) read.push_back(std::move(row));
  }
  if (read.empty()) {
    KnownValues& row = rows.Add();
    if (topic_device.size() <= kMaxNameBytes) row.device = topic_device;
    row.problem = count.ok() ? NoKnownValue(mapper_, "the message") : Message(count.status());
    return;
  }
  std::ranges::stable_sort(read, {}, &IssuedValues::issued);
  for (IssuedValues& row : read) rows.Add() = std::move(static_cast<KnownValues&>(row));
}

}  // namespace tidemill
