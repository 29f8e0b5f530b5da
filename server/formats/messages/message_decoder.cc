#include "formats/messages/message_decoder.h"

#include <algorithm>
#include <array>

#include "base/limits.h"

namespace tidemill {
namespace {

constexpr std::array kListedFormats = {&kJsonFormat,  &kProtobufFormat, &kScalarFormat,
                                       &kSenmlFormat, &kInfluxFormat,   &kSparkplugFormat};

}  // namespace

constinit const std::span<const MessageFormat* const> kMessageFormats = kListedFormats;

size_t MaxReadings(const Schema& schema) {
  return std::clamp<size_t>(kMaxBatchOutputs / std::max({schema.predicted_numbers(), schema.inputs.size(), size_t{1}}),
                            1, schema.max_batch);
}

}  // namespace tidemill
