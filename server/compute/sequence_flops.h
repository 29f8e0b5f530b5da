#pragma once

#include <utility>

#include "compute/network.h"

namespace tidemill {

// The operations in a sequence network's matrix products, forward: of the LSTM layers for one step.
inline double RecurrentFlops(const Network& network) {
  double inputs = 0;
  for (int layer = 0; layer < network.layers; ++layer) inputs += network.input_size(layer) + network.hidden;
  return 8 * inputs * network.hidden * network.directions();
}

// And of all above them for one sequence, which with Loss::kSampledSoftmax is `scored` on that many tokens.
inline double HeadFlops(const Network& network, int scored) {
  double products = 0;
  double below = network.directions() * network.hidden;
  for (const int width : network.dense) products += width * std::exchange(below, width);
  return 2 * (products + below * (network.outputs + scored));
}

}  // namespace tidemill
