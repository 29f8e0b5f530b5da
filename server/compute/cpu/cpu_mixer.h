#pragma once

#include <memory>

#include "compute/cpu/kernels/kernels.h"
#include "compute/mixer.h"

namespace tidemill {

std::unique_ptr<Mixer> MakeCpuMixer(const cpu::Kernels& kernels = cpu::SupportedKernels().front());

}  // namespace tidemill
