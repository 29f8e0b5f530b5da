#pragma once

#include <memory>
#include <string_view>

#include "base/reusable.h"
#include "formats/mapping/json_records.h"
#include "formats/messages/text_decoder.h"

namespace tidemill {

// Maps one of `records`, which a `problem` calls `what`. It is one too if a value is no number, or none is stated.
IssuedValues ReadKnownRecord(RecordMapper& mapper, const JsonRecords& records, size_t index, std::string_view device,
                             const char* what);

// Reads the messages of `ahead_topic`: a JSON object, or a list of them. One thread at a time may use it.
class KnownDecoder {
 public:
  KnownDecoder(const Schema& schema, const SourceOptions& source);

  // Adds at least one row; what cannot be read becomes one with a `problem`. The topic alone says whose they are, and
  // if its pattern has no device they are the fleet's.
  void Decode(std::string_view topic_device, std::string_view payload, Reusable<KnownValues>& rows);

 private:
  const bool for_fleet_;
  RecordMapper mapper_;
  PayloadText text_;
  const std::unique_ptr<JsonRecords> records_;
};

}  // namespace tidemill
