#pragma once

#include "app/config/config.h"
#include "app/config/config_file.h"

namespace tidemill {

// Reads [models.NAME] and the tables within it. The limits of `model.learner` and `model.batch` are left to Check.
void ReadModel(ConfigTable table, ModelConfig& model);

}  // namespace tidemill
