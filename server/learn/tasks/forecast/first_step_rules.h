// What the kernels for a forecast's first steps share with the code for any step.
#pragma once

namespace tidemill {

inline constexpr float kLargestError = 30;  // in steps
inline constexpr float kUsualErrorRate = 1.0F / 24;
// A quiet spell narrows an interval only so far.
inline constexpr float kLeastError = 0.05F;
// Floats put what lies on a bound a little to either side of it: by this share of its distance, at most.
inline constexpr double kBoundSlack = 1e-6;

}  // namespace tidemill
