#pragma once

#include <memory>
#include <string_view>

#include "base/reusable.h"
#include "base/sample.h"
#include "base/schema.h"
#include "formats/source_options.h"

namespace tidemill {

class DecoderSession;

// A message's topic, and what the source's pattern found in it. Each may be empty.
struct MessageTopic {
  std::string_view name;
  std::string_view device;
  std::string_view field;
};

// Turns the payloads of one model's source into samples. It is given that source's messages in the order of their
// arrival, so it may keep state from one to the next. One thread at a time may use it.
class MessageDecoder {
 public:
  virtual ~MessageDecoder() = default;
  // What cannot be read becomes a sample with a `problem`. A message that is only of series that the model does not
  // have adds none. The caller sets `arrival`.
  // In a format with sessions, a message that is sound and does not concern the model adds none.
  virtual void Decode(const MessageTopic& topic, std::string_view payload, Reusable<Sample>& samples) = 0;
  // Null unless the format has sessions.
  virtual DecoderSession* session() { return nullptr; }
};

// The same for labels. An event that states no time is given the present one.
class LabelDecoder {
 public:
  virtual ~LabelDecoder() = default;
  virtual void Decode(std::string_view topic_device, std::string_view payload, Reusable<Label>& labels) = 0;
};

// The most readings that one message, or one row of a file, may hold.
size_t MaxReadings(const Schema& schema);

// For the format that `source` has. It must have passed the configuration's checks.
inline std::unique_ptr<MessageDecoder> MakeDecoder(const Schema& schema, const SourceOptions& source) {
  return source.format->make_decoder(schema, source);
}

// A MessageFormat's `make_decoder`, for a decoder that is constructed from the same arguments.
template <typename Decoder>
std::unique_ptr<MessageDecoder> ConstructDecoder(const Schema& schema, const SourceOptions& source) {
  return std::make_unique<Decoder>(schema, source);
}

std::unique_ptr<LabelDecoder> MakeJsonLabelDecoder(const Schema& schema, const SourceOptions& source);

}  // namespace tidemill
