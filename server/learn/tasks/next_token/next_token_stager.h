#pragma once

#include <memory>

#include "learn/training/stager.h"

namespace tidemill {

// Makes a row and a window for each token of a sample, from the `context` before it. The task of `parts` must be a
// NextTokenTask.
std::unique_ptr<Stager> MakeNextTokenStager(LearnerParts& parts);

}  // namespace tidemill
