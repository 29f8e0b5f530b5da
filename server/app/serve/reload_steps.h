// The second half of a reload.
#pragma once

#include <absl/status/status.h>

#include "app/serve/reload_plan.h"

namespace tidemill {

// Carries `plan` out, and adds to the warnings of `report`. After an error the service is as it was, though models may
// have been closed and opened again. If one could not even be opened as it was, `lost` says why, and the service must
// stop.
absl::Status ApplyReload(RunningService& service, ReloadPlan& plan, ReloadReport& report, absl::Status& lost);

}  // namespace tidemill
