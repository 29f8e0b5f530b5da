#pragma once

#include "app/config/config.h"
#include "app/config/config_file.h"

namespace tidemill {

// Reads what a model's table says of how samples come in and results go out. `model.learner` must have been read.
void ReadFormats(ConfigTable& table, ConfigTable& source, ConfigTable& output, ModelConfig& model);

}  // namespace tidemill
