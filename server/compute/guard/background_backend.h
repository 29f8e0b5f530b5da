#pragma once

#include <memory>

#include "compute/backend.h"

namespace tidemill {

// Runs the large plans of a back end that works inline on a thread of its own, as a GPU would, so that the caller can
// stage the next meanwhile. That suits cores which other threads want too: there, threads that share each step would
// spend their time waiting for one another. A small plan runs inline, unless another is outstanding.
std::unique_ptr<Backend> InBackground(std::unique_ptr<Backend> inner);

}  // namespace tidemill
