#pragma once

#include <algorithm>
#include <cstdint>

namespace tidemill {

// Scaled values are kept in 16 bits, from -8 to 8 in steps of 1/4095. They are most of a device's memory.
inline constexpr float kLargestFixed = 8;
// Values beyond this are drawn in, to fit.
inline constexpr double kLinearScaled = kLargestFixed / 2;
inline constexpr float kFixedOne = 4095;

inline int16_t ToFixed(float scaled) {
  return static_cast<int16_t>(std::clamp(scaled, -kLargestFixed, kLargestFixed) * kFixedOne);
}
inline float FromFixed(int16_t fixed) { return static_cast<float>(fixed) * (1 / kFixedOne); }

}  // namespace tidemill
