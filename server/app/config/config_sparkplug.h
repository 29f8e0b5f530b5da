// What `format = "sparkplug"` asks of a model's other keys.
#pragma once

#include "app/config/config.h"
#include "app/config/config_file.h"

namespace tidemill {

// A metric is sent when it changes, so a row holds its value unless the file says otherwise. `table` is the model's,
// and this goes right after its `aggregate`, on which later keys depend.
void HoldSparkplugInputs(ConfigTable table, LearnerOptions& learner);

// Completes and checks a source that has been read from `table`.
void CompleteSparkplugSource(ConfigTable table, const LearnerOptions& learner, SourceOptions& source);

}  // namespace tidemill
