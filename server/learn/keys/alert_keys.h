#pragma once

#include "learn/keys/key.h"
#include "learn/options.h"

namespace tidemill::keys {

// Those of [models.NAME.alerts].
void VisitAlertKeys(LearnerOptions& options, Visitor visit);

}  // namespace tidemill::keys
