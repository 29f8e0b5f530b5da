#include "formats/messages/message_decoder.h"

#include <algorithm>

#include "base/limits.h"

namespace tidemill {

size_t MaxReadings(const Schema& schema) {
  return std::clamp<size_t>(kMaxBatchOutputs / std::max({schema.predicted_numbers(), schema.inputs.size(), size_t{1}}),
                            1, schema.max_batch);
}

}  // namespace tidemill
