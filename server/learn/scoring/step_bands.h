#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

namespace tidemill {

// Groups the steps ahead, counted from 0, into bands: the first step alone, and then each 2^kBits times as far as the
// one before.
template <int kBits>
struct StepBands {
  static size_t Of(size_t step) { return (std::bit_width(step) + kBits - 1) / kBits; }
  static size_t Count(size_t horizon) { return Of(horizon - 1) + 1; }
  static size_t Begin(size_t band) { return band == 0 ? 0 : size_t{1} << (kBits * (band - 1)); }
  static size_t End(size_t band, size_t horizon) { return std::min(Begin(band + 1), horizon); }
  static float Size(size_t band, size_t horizon) { return static_cast<float>(End(band, horizon) - Begin(band)); }
};

using NarrowBands = StepBands<1>;
using WideBands = StepBands<2>;

}  // namespace tidemill
