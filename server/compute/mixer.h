// The small network that mixes a device's seasonal experts into a forecast with quantiles, one step ahead at a time.
//
//   first  = relu(origin inputs * W + step inputs * W + bias)
//   second = first + relu(first * W + bias)
//   out    = second * W + bias: a logit for each expert, a gate for each kind of offset, two shifts and the log widths
//   median = sum of softmax(logits) * (expert + sum of gate * offset) + unit * shift
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tidemill {

inline constexpr int kOriginInputs = 80, kStepInputs = 48, kExperts = 16, kOffsetKinds = 3;
inline constexpr int kMixerHidden = 64, kMixerOutputs = 32;
// Where each output stands, after the logits.
inline constexpr int kGateOutputs = kExperts, kMedianOutput = kGateOutputs + kOffsetKinds,
                     kMeanOutput = kMedianOutput + 1;
inline constexpr int kWidthOutputs = 24;

// The quantiles that it gives, which are called knots since others are drawn between them.
inline constexpr int kKnots = 9, kMedianKnot = 4;
using Knots = std::array<float, kKnots>;
inline constexpr Knots kKnotLevels = {0.01F, 0.05F, 0.1F, 0.25F, 0.5F, 0.75F, 0.9F, 0.95F, 0.99F};
// The distance from each knot to the next, in units, where its output is 0.
inline constexpr std::array<float, kKnots - 1> kUsualWidths = {1.6F, 0.7F, 0.9F, 0.7F, 0.7F, 0.9F, 0.7F, 1.6F};
// Outputs past these count as these.
inline constexpr float kLargestLogit = 40, kLargestLogWidth = 12;

// The loss is the pinball loss of each knot times these, and kMeanShare of Huber's loss of the mean, in units.
inline constexpr Knots kKnotShares = {0.2F, 0.3F, 0.5F, 0.3F, 1, 0.3F, 0.5F, 0.3F, 0.2F};
inline constexpr float kMeanShare = 0.02F, kMeanDelta = 6;

// What all steps of one forecast share.
struct MixerOrigin {
  std::array<float, kOriginInputs> inputs;
  std::array<std::array<float, kExperts>, kOffsetKinds> offsets;  // how far the series has lately been from each expert
};

struct MixerStep {
  std::array<float, kStepInputs> inputs;
  std::array<float, kExperts> experts;
  float unit;  // above 0
};

struct MixerForecast {
  Knots knots;  // in order
  float mean;
  float mixed;  // the sum in the formula above, of these shares and gates
  std::array<float, kExperts> shares;
  std::array<float, kOffsetKinds> gates;
};

struct MixerExample {
  MixerOrigin origin;
  MixerStep step;
  float actual;
  float weight;  // of its loss
};

// Weights, or anything that has a number for each. Matrices are [inputs, outputs].
struct alignas(64) MixerWeights {
  static constexpr size_t kHidden = kMixerHidden;
  static constexpr size_t kOfOrigin = 0, kOfStep = kOfOrigin + kOriginInputs * kHidden,
                          kFirstBias = kOfStep + kStepInputs * kHidden;
  static constexpr size_t kSecond = kFirstBias + kHidden, kSecondBias = kSecond + kHidden * kHidden;
  static constexpr size_t kOut = kSecondBias + kHidden, kOutBias = kOut + kHidden * kMixerOutputs,
                          kSize = kOutBias + kMixerOutputs;

  std::array<float, kSize> values = {};
};

// Weights under training by AdamW.
struct MixerTraining {
  MixerWeights weights, first_moment, second_moment, averaged;
  uint64_t updates = 0;
};

struct MixerUpdate {
  float learning_rate = 0;
  float weight_decay = 0;
  float averaging = 1;  // how far `averaged` moves towards the new weights
};

// Runs the network. One thread at a time may call it, and it keeps nothing between calls but room to work in.
class Mixer {
 public:
  virtual ~Mixer() = default;

  // How many steps or examples one call should have, if the caller can gather so many.
  virtual size_t preferred_batch() const { return 1; }

  // Each origin has the same number of `steps`, in a row. A step's forecast does not depend on the others.
  virtual void Predict(const MixerWeights& weights, std::span<const MixerOrigin> origins,
                       std::span<const MixerStep> steps, std::span<MixerForecast> forecasts) = 0;
  // Returns the mean weighted loss, and sets `gradient` to its gradient.
  virtual double Gradient(const MixerWeights& weights, std::span<const MixerExample> examples,
                          MixerWeights& gradient) = 0;
  // Clips the gradient's norm to 1. One that is not finite changes nothing.
  virtual void Update(const MixerWeights& gradient, const MixerUpdate& update, MixerTraining& training) = 0;
};

}  // namespace tidemill
