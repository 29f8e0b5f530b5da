#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "base/sample.h"
#include "learn/features/input_states.h"
#include "learn/options.h"
#include "learn/state/compatibility.h"

namespace tidemill {

// No sensor measures this much: such a value is a fault code, and is missing like one that is not finite.
inline constexpr double kLargestValue = 1e30;
inline double UsableOrMissing(double value) { return std::abs(value) <= kLargestValue ? value : kMissing; }

// Turns samples into the network's inputs: for each input its scaled level, its scaled change and a missing flag, then
// the distance from the previous sample and the time of day and week. Any number of threads may call its const members.
class InputEncoder {
 public:
  static constexpr int kFeaturesPerInput = 3;
  static constexpr int kCalendarFeatures = 6;
  static int Features(const LearnerOptions& options);

  struct JumpOutcome {
    size_t input;
    JumpRecord::Size size;
    bool lasted;
  };
  // One thread's, which after Encode tells of that sample.
  struct Work {
    std::vector<double> changes;  // unscaled; kMissing if the sample has none to believe
    std::vector<uint32_t> odd;
    std::vector<JumpOutcome> outcomes;
    Nanos time = kNoTime;  // of the calendar
    std::array<float, kCalendarFeatures> calendar = {};
  };
  // What one sample's input has to teach the fleet's scale.
  struct Vote {
    double level, change;
    Scale own;
  };

  explicit InputEncoder(const LearnerOptions& options, const ValueKernels& kernels = BestValueKernels());

  size_t inputs() const { return turns_.size(); }

  // `values` have been through UsableOrMissing.
  void Encode(std::span<const double> values, Nanos time, double spacings, InputStates& states,
              std::span<float> features, const Readings& readings, Work& work) const;

  // What these teach shows only from the EndRound of its input. Threads may teach different inputs at once.
  bool takes_votes() const { return !fleet_.empty(); }
  void Teach(size_t input, uint64_t device, const Vote& vote);
  void Teach(const JumpOutcome& outcome) { taught_jumps_[outcome.input].Add(outcome.size, outcome.lasted); }
  void EndRound(size_t input);

  // A window keeps each step as kept_size() words. Values under a fleet's scale are kept unscaled, straight after
  // Encode, so that they are rehearsed on the scale of the day. Recall gives back the features of any number of steps.
  size_t kept_size() const;
  void KeepUnscaled(const InputStates& states, const Work& work, std::span<int16_t> kept) const;
  void KeepScaled(std::span<const float> features, std::span<int16_t> kept) const;
  void Recall(std::span<const int16_t> kept, std::span<float> features) const;

  // The embedding row of each category. A value that is new needs no vocabulary; two may share a row.
  void Tokenize(const Sample& sample, std::span<int32_t> tokens) const;

  // Unless the scaling is by device.
  Scale SharedScale(size_t input) const { return {means_[input], spreads_[input], steps_[input]}; }
  // Only with the fleet's scaling, which from now on is this.
  void PinScale(size_t input, const Scale& scale);

  void Transfer(Archive& archive, const Renaming& inputs);
  // `kept` is [steps, kept_size()]. A new input is missing at every step.
  void TransferKept(Archive& archive, const Renaming& inputs, std::span<int16_t> kept) const;

 private:
  struct Unscaled {
    double level, change;
  };
  struct FleetScale {
    FleetMoments level, change;

    void Transfer(Archive& archive) { archive(level, change); }
  };

  // For any value, where the kernel takes only ordinary ones.
  void EncodeOne(size_t input, double value, InputStates& states, std::span<float> features, const Readings& readings,
                 Work& work) const;
  void RefreshSharedScale(size_t input);
  // Returns the change, or kMissing if `value` is not to be believed yet.
  double Believe(size_t input, double value, InputState& state, std::vector<JumpOutcome>& outcomes) const;
  // Takes a doubted value if most such jumps have lasted, in this device or failing that in the fleet.
  double LevelOf(size_t input, const InputState& state) const;
  // Returns the scaled change.
  float WriteFeatures(const Unscaled& input, const Scale& scale, float* features) const;
  size_t unscaled_inputs() const { return scaling_ == Scaling::kDevice ? 0 : inputs(); }

  const ValueKernels kernels_;
  Scaling scaling_;
  bool forecasts_;
  size_t features_;
  int vocabulary_;
  std::vector<uint64_t> category_seeds_;
  std::vector<double> turns_;  // by input; 0 unless it is cyclic
  std::vector<FleetScale> fleet_;
  std::vector<double> means_, spreads_, steps_;         // of each SharedScale
  std::vector<JumpRecord> fleet_jumps_, taught_jumps_;  // the first is the second as the last round left it
};

}  // namespace tidemill
