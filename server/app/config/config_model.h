#pragma once

#include "app/config/config.h"
#include "app/config/config_file.h"

namespace tidemill {

// Where the mistakes go that show only once every model has been read.
struct ModelTables {
  ConfigTable model, batch, output;
};

// Reads [models.NAME] and the tables within it.
ModelTables ReadModel(ConfigTable table, ModelConfig& model);

}  // namespace tidemill
