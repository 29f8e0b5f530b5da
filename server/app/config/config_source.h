#pragma once

#include "app/config/config.h"
#include "app/config/config_file.h"
#include "app/config/key_reader.h"

namespace tidemill {

// Reads [source], [history] and [output] of a model's `table`. `model.learner` must have been read.
void ReadFormats(ConfigTable table, KeyReader& reader, ModelConfig& model);

}  // namespace tidemill
