#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "base/sample.h"
#include "learn/features/jump_record.h"
#include "learn/features/scale.h"
#include "learn/options.h"
#include "learn/state/compatibility.h"

namespace tidemill {

// No sensor measures this much: such a value is a fault code, and is missing like one that is not finite.
inline constexpr double kLargestValue = 1e30;
inline double UsableOrMissing(double value) { return std::abs(value) <= kLargestValue ? value : kMissing; }

// What an input has shown of its lowest values.
enum class Sign : uint8_t {
  kUnknown,
  kRestsAtZero,  // it has been 0 twice in a row, and never below
  kSigned,       // it has been below 0
};

void TransferSign(Archive& archive, Sign& sign);

// What one device keeps of one input.
struct InputState {
  double last = kMissing;     // the newest value that was believed
  double doubted = kMissing;  // the newest value, if it was a jump that the next has yet to confirm
  DeviceScale own;
  float largest_change = 0;  // that was believed, fading
  JumpRecord jumps;
  Sign sign = Sign::kUnknown;

  void Transfer(Archive& archive);
};

// What one sample said about one input.
struct InputReading {
  double level = kMissing;  // the best guess at where the input now stands
  double step = 0;          // the unit of `change`
  float change = 0;         // since the value believed before; kMissing if this sample has none to believe
  Sign sign = Sign::kUnknown;
};

// Turns samples into the network's inputs: for each input its scaled level, its scaled change and a missing flag, then
// the distance from the previous sample and the time of day and week.
class InputEncoder {
 public:
  static constexpr int kFeaturesPerInput = 3;
  static int Features(const LearnerOptions& options);

  explicit InputEncoder(const LearnerOptions& options);

  // `values` have been through UsableOrMissing. Without `learn`, only `states` change.
  // The readings, one for each input, hold until the next call.
  std::span<const InputReading> Encode(std::span<const double> values, Nanos time, double spacings, bool learn,
                                       uint64_t device, std::span<InputState> states, std::span<float> features);

  // A window keeps each step as kept_size() words. Keep takes the features that Encode has just written, and Recall
  // gives them back. Values under a fleet's scale are kept unscaled, so that they are rehearsed on the scale of the
  // day.
  size_t kept_size() const;
  void Keep(std::span<const float> features, std::span<int16_t> kept) const;
  void Recall(std::span<const int16_t> kept, std::span<float> features) const;

  // The embedding row of each category. A value that is new needs no vocabulary; two may share a row.
  void Tokenize(const Sample& sample, std::span<int32_t> tokens) const;

  // Unless the scaling is by device.
  Scale SharedScale(size_t input) const;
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

  struct JumpOutcome {
    size_t input;
    JumpRecord::Size size;
    bool lasted;
  };

  // The first changes only the device, and the second only what the fleet shares.
  void Follow(std::span<const double> values, std::span<InputState> states, std::span<Unscaled> seen,
              std::vector<JumpOutcome>& outcomes) const;
  void TeachFleet(uint64_t device, std::span<const InputState> states, std::span<const Unscaled> seen,
                  std::span<const JumpOutcome> outcomes);
  // Returns the change, or kMissing if `value` is not to be believed yet.
  double Believe(size_t input, double value, InputState& state, std::vector<JumpOutcome>& outcomes) const;
  // Takes a doubted value if most such jumps have lasted, in this device or failing that in the fleet.
  double LevelOf(size_t input, const InputState& state) const;
  // Returns the scaled change.
  float WriteFeatures(const Unscaled& input, const Scale& scale, float* features) const;
  size_t unscaled_inputs() const { return scaling_ == Scaling::kDevice ? 0 : unscaled_.size(); }

  Scaling scaling_;
  bool forecasts_;
  size_t features_;
  int vocabulary_;
  std::vector<uint64_t> category_seeds_;
  std::vector<double> turns_;  // by input; 0 unless it is cyclic
  std::vector<FleetScale> fleet_;
  std::vector<JumpRecord> fleet_jumps_;
  std::vector<Unscaled> unscaled_;
  std::vector<JumpOutcome> outcomes_;
  std::vector<InputReading> readings_;
};

}  // namespace tidemill
