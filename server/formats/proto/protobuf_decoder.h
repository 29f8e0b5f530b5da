#pragma once

#include <memory>

#include "base/schema.h"
#include "formats/messages/message_decoder.h"

namespace tidemill {

// For payloads that are a tidemill.v1.SampleBatch.
std::unique_ptr<MessageDecoder> MakeProtobufDecoder(const Schema& schema);

// For whichever format `source` has.
inline std::unique_ptr<MessageDecoder> MakeDecoder(const Schema& schema, const SourceOptions& source) {
  return source.format == MessageFormat::kProtobuf ? MakeProtobufDecoder(schema) : MakeTextDecoder(schema, source);
}

}  // namespace tidemill
