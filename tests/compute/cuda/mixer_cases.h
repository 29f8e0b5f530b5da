#pragma once

#include <vector>

#include "base/random.h"
#include "compute/gpu_backend.h"

namespace tidemill {

// Random work for a mixer: `origin_count` origins of `each` steps, and every step again as an example.
struct MixerWork {
  MixerWork(Random& random, size_t origin_count, size_t each);

  // All that a Mixer or a GpuMixer gives for it, as plain numbers.
  struct Results {
    std::vector<float> forecasts, gradient;
    float loss = 0;

    bool operator==(const Results&) const = default;
  };
  Results On(Mixer& mixer) const;
  Results On(GpuMixer& mixer) const;

  MixerWeights weights;
  std::vector<MixerOrigin> origins;
  std::vector<MixerStep> steps;
  std::vector<MixerExample> examples;
};

void ExpectSameResults(const MixerWork::Results& actual, const MixerWork::Results& expected);

}  // namespace tidemill
