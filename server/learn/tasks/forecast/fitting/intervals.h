#pragma once

#include <cstddef>
#include <vector>

#include "learn/state/step_list.h"

namespace tidemill {

// Adaptive conformal intervals. A half-width is the device's recent error, times a factor that the fleet shares for
// each target and step, times one of the device's own. A miss raises both factors and a hit lowers them, in the
// proportion that balances at the wanted coverage, whatever the errors' distribution.
class Intervals {
 public:
  // What one device keeps for one target.
  struct State {
    float error = 1;  // recent mean size of the one-step error, in steps
    float factor = 1;
  };

  // Of a State::factor. `share` is of the steps of one forecast, that this outcome stands for.
  static void AdaptOwn(float& factor, bool covered, float miss_rate, float share);

  Intervals(size_t outputs, double coverage);

  // In the unit of the scaled forecast.
  float HalfWidth(const State& state, size_t output) const;
  const std::vector<float>& factors() const { return factors_; }
  // `meanwhile` is about how many of the fleet's intervals were given out between this one and now.
  void Adapt(size_t output, bool covered, float meanwhile);

  void Transfer(Archive& archive, const Renamings& names) {
    StepList::OfSteps(names).Transfer(archive, names.targets, factors_);
  }

 private:
  float miss_rate_;
  std::vector<float> factors_;
};

}  // namespace tidemill
