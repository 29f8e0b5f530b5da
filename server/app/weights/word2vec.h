#pragma once

#include <absl/status/status.h>

#include <span>
#include <string>

#include "app/weights/safetensors.h"

namespace tidemill {

// Writes each row of `table` whose name is not empty in word2vec's text format. In a name, white space, control
// characters and % are percent-encoded.
absl::Status WriteWord2Vec(const Array<float>& table, std::span<const std::string> names, ByteSink write);

}  // namespace tidemill
