// Between the API's figures on the best plain baseline and the service's own.
#pragma once

#include "base/schema.h"
#include "learn/stats.h"
#include "tidemill/v1/status.pb.h"

namespace tidemill {

// Each fills in only the fields on skill and seasons, and only for a model that forecasts. The worst devices are left
// out unless the reader may know their names.
void WriteSkill(const Schema& schema, const LearnerStats& stats, bool names_devices, v1::ModelStatus& out);
void ReadSkill(const v1::ModelStatus& status, LearnerStats& out);

}  // namespace tidemill
