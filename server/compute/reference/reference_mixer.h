#pragma once

#include <memory>

#include "compute/mixer.h"

namespace tidemill {

// Plain loops in double precision, which the kernels are tested against.
std::unique_ptr<Mixer> MakeReferenceMixer();

}  // namespace tidemill
