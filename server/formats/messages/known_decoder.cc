#include "formats/messages/known_decoder.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/limits.h"
#include "base/status.h"

namespace tidemill {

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
  std::vector<IssuedValues> read(count.value_or(0));
  mapper_.BeginKnownRows();
  for (size_t i = 0; i < read.size(); ++i) {
    // Given any name, the mapper does not read a device from the record.
    mapper_.Map(for_fleet_ ? "fleet" : topic_device, records_->record(i), read[i]);
    if (for_fleet_) read[i].device.clear();
  }
  const auto has_value = [](const IssuedValues& row) {
    return std::ranges::any_of(row.values, [](double value) { return std::isfinite(value); });
  };
  if (std::ranges::none_of(read, has_value)) {
    KnownValues& row = rows.Add();
    if (topic_device.size() <= kMaxNameBytes) row.device = topic_device;
    row.problem = count.ok() ? "the message has no usable value under " + QuotedList(mapper_.InputNames())
                             : Message(count.status());
    return;
  }
  std::ranges::stable_sort(read, {}, &IssuedValues::issued);
  for (IssuedValues& row : read) {
    if (has_value(row)) rows.Add() = std::move(static_cast<KnownValues&>(row));
  }
}

}  // namespace tidemill
