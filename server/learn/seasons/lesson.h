#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/archive.h"
#include "compute/mixer.h"

namespace tidemill::seasons {

// An example for the mixer as it is kept, with its inputs in 16 bits.
class Lesson {
 public:
  Lesson() = default;
  Lesson(const MixerOrigin& origin, const MixerStep& step, float weight)
      : offsets_(origin.offsets), experts_(step.experts), unit_(step.unit), weight_(weight) {
    const auto packed = [](float input) {
      return static_cast<int16_t>(std::min(std::max(input, -kLargest), kLargest) * kPerUnit);
    };
    std::ranges::transform(origin.inputs, inputs_.begin(), packed);
    std::ranges::transform(step.inputs, inputs_.begin() + kOriginInputs, packed);
  }

  // In scales. One wild value teaches no more than a large one.
  void SetActual(double actual) { actual_ = static_cast<float>(std::clamp(actual, -500.0, 500.0)); }
  float actual() const { return actual_; }
  float weight() const { return weight_; }

  void Unpack(MixerExample& example) const {
    for (int i = 0; i < kOriginInputs; ++i) example.origin.inputs[i] = static_cast<float>(inputs_[i]) / kPerUnit;
    for (int i = 0; i < kStepInputs; ++i)
      example.step.inputs[i] = static_cast<float>(inputs_[kOriginInputs + i]) / kPerUnit;
    example.origin.offsets = offsets_;
    example.step.experts = experts_;
    example.step.unit = unit_;
    example.actual = actual_;
    example.weight = weight_;
  }

  void Transfer(Archive& archive) { archive(inputs_, offsets_, experts_, unit_, actual_, weight_); }

 private:
  static constexpr float kPerUnit = 2048, kLargest = 15;

  std::array<int16_t, kOriginInputs + kStepInputs> inputs_ = {};
  decltype(MixerOrigin::offsets) offsets_ = {};
  decltype(MixerStep::experts) experts_ = {};
  float unit_ = 1, actual_ = 0, weight_ = 0;
};

}  // namespace tidemill::seasons
