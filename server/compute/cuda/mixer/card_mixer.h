#pragma once

#include <memory>

#include "compute/gpu_backend.h"

namespace tidemill::cuda {

std::unique_ptr<GpuMixer> MakeCardMixer(int device);

}  // namespace tidemill::cuda
