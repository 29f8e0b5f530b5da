#pragma once

#include "compute/parameters.h"
#include "learn/state/compatibility.h"

namespace tidemill {

// `state` must have the shape of the model of `options`. The weights of a new input or target start at zero, so that
// adding one changes no other prediction at first.
void TransferWeights(Archive& archive, const Renamings& names, const LearnerOptions& options, TrainingState& state);

}  // namespace tidemill
