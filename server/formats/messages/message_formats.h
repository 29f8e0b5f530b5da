// The registry of message formats. To add one, define its MessageFormat beside its decoder and list it in
// message_decoder.cc: the configuration, the transports and `decode` need no change.
#pragma once

#include <memory>
#include <span>

namespace tidemill {

class MessageDecoder;
struct Schema;
struct SourceOptions;

struct MessageFormat {
  const char* name = "";  // as `format` spells it in the configuration
  // `source` must have passed the configuration's checks.
  std::unique_ptr<MessageDecoder> (*make_decoder)(const Schema& schema, const SourceOptions& source) = nullptr;
  bool one_field = false;  // a payload is one field's value, so the topic may have {field} to say which
  bool lists = false;      // a value may be a list, so a message can carry a window
  bool sessions = false;   // a message can be read only with earlier ones, so its decoder has a DecoderSession
};

extern const MessageFormat kJsonFormat, kProtobufFormat, kScalarFormat, kSenmlFormat, kInfluxFormat, kSparkplugFormat;
extern const std::span<const MessageFormat* const> kMessageFormats;

}  // namespace tidemill
