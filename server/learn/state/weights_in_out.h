#pragma once

#include <absl/status/statusor.h>

#include "learn/learner_parts.h"
#include "learn/state/named_weights.h"

namespace tidemill {

// As Learner::Export and Import.
absl::StatusOr<NamedWeights> ExportWeights(LearnerParts& parts);
absl::Status ImportWeights(const NamedWeights& given, LearnerParts& parts);

}  // namespace tidemill
