#pragma once

#include <memory>
#include <string_view>

#include "base/reusable.h"
#include "base/sample.h"
#include "base/schema.h"
#include "formats/source_options.h"

namespace tidemill {

// Turns the payloads of one model's source into samples. One thread at a time may use it.
class MessageDecoder {
 public:
  virtual ~MessageDecoder() = default;
  // Adds at least one sample; what cannot be read becomes one with a `problem`. `topic_device` is the device that the
  // topic named, or empty, and `topic_field` likewise its {field}. The caller sets `arrival`.
  void Decode(std::string_view topic_device, std::string_view payload, Reusable<Sample>& samples,
              std::string_view topic_field = {}) {
    Read(topic_device, topic_field, payload, samples);
  }

 private:
  virtual void Read(std::string_view topic_device, std::string_view topic_field, std::string_view payload,
                    Reusable<Sample>& samples) = 0;
};

// The same for labels. An event that states no time is given the present one.
class LabelDecoder {
 public:
  virtual ~LabelDecoder() = default;
  virtual void Decode(std::string_view topic_device, std::string_view payload, Reusable<Label>& labels) = 0;
};

// The most readings that one message, or one row of a file, may hold.
size_t MaxReadings(const Schema& schema);

// For any format but protobuf. `source` must have passed the configuration's checks.
std::unique_ptr<MessageDecoder> MakeTextDecoder(const Schema& schema, const SourceOptions& source);
std::unique_ptr<LabelDecoder> MakeJsonLabelDecoder(const Schema& schema, const SourceOptions& source);

}  // namespace tidemill
