#pragma once

#include <span>
#include <string>

#include "compute/network.h"

namespace tidemill {

inline constexpr size_t kNetworkArguments = 11;

// A network from its fields in order, as numbers. The last is the width of its one dense layer, or 0.
inline Network NetworkFrom(std::span<const std::string> args) {
  const auto size = [&](int i) { return std::stoi(args[i]); };
  Network network{size(0),
                  size(1),
                  size(2),
                  size(3),
                  size(4),
                  size(5),
                  size(6),
                  static_cast<Loss>(size(7)),
                  static_cast<Pooling>(size(8)),
                  size(9) != 0};
  if (size(10) > 0) network.dense = {size(10)};
  return network;
}

}  // namespace tidemill
