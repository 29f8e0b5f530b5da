// What the decoders of text payloads share.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/mapping/record_mapper.h"
#include "formats/messages/message_decoder.h"
#include "formats/text/encoding.h"

namespace tidemill {

// Gives a payload as trimmed UTF-8, without what firmware puts around it.
class PayloadText {
 public:
  explicit PayloadText(const SourceOptions& source) : transcoder_(Transcoder::Create(source.encoding).value()) {}
  // It holds until the next call.
  absl::StatusOr<std::string_view> Of(std::string_view payload);

 private:
  Transcoder transcoder_;
  std::string converted_;
};

// A format only has to find the records in a text.
class TextDecoder : public MessageDecoder {
 public:
  void Decode(const MessageTopic& topic, std::string_view payload, Reusable<Sample>& samples) final;

 protected:
  TextDecoder(const Schema& schema, const SourceOptions& source);

  // Calls Add for each reading. After an error, the message is one rejected sample.
  virtual absl::Status ReadText(std::string_view topic_field, std::string_view text) = 0;

  Sample& Add(Record record);
  // The same for a format whose records may be of the long form.
  void AddRecord(Record record);
  // Adds a reading that could not be read.
  void AddBroken(std::string problem);
  // An error if there is no room for another reading.
  absl::Status CheckRoom() const;

  const std::vector<Field>& fields() const { return mapper_.fields(); }
  const RecordMapper& mapper() const { return mapper_; }
  // An index into fields(), or -1.
  int FindField(std::string_view name) const;
  size_t max_readings() const { return max_readings_; }

 private:
  // Makes samples of the long form's parts, which are those from `first` on.
  void Join(size_t first);

  RecordMapper mapper_;
  PayloadText text_;
  const size_t max_readings_;
  const std::string no_value_;
  const std::vector<std::string_view> blank_;
  absl::flat_hash_map<std::string, int> index_;

  // Of the message being read.
  std::string_view topic_device_;
  Reusable<Sample>* samples_ = nullptr;
  size_t added_ = 0, without_value_ = 0, skipped_ = 0;
  size_t sequence_bytes_ = 0;  // read and made
};

}  // namespace tidemill
