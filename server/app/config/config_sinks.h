#pragma once

#include "app/config/config.h"
#include "app/config/config_file.h"

namespace tidemill {

// Reads [incidents] and [sinks], once `config` has its models.
void ReadSinks(ConfigTable& root, Config& config);

}  // namespace tidemill
