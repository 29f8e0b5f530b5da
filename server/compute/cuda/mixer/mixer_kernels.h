#pragma once

// The seasonal mixer's kernels. Every pointer here is to device memory. They are C++17 and cannot read compute/mixer.h,
// so its shapes are said again here, and card_mixer.cc checks that the two agree.

#include <cuda_runtime.h>

namespace tidemill::cuda::mixer {

constexpr int kOfOrigin = 80, kOfStep = 48, kInputs = kOfOrigin + kOfStep, kHidden = 64, kOutputs = 32;
constexpr int kExpertCount = 16, kKinds = 3, kKnotCount = 9, kMiddle = 4;
constexpr int kGates = kExpertCount, kMedianShift = kGates + kKinds, kMeanShift = kMedianShift + 1, kWidths = 24;
// Each layer is a matrix, [inputs, outputs], and then a bias.
constexpr int kFirstLayer = 0, kSecondLayer = (kInputs + 1) * kHidden,
              kOutLayer = kSecondLayer + (kHidden + 1) * kHidden, kWeights = kOutLayer + (kHidden + 1) * kOutputs;

struct Origin {
  float inputs[kOfOrigin], offsets[kKinds][kExpertCount];
};

struct Step {
  float inputs[kOfStep], experts[kExpertCount], unit;
};

struct Forecast {
  float knots[kKnotCount], mean, mixed, shares[kExpertCount], gates[kKinds];
};

struct Example {
  Origin origin;
  Step step;
  float actual, weight;
};

struct Constants {
  float knot_levels[kKnotCount], knot_shares[kKnotCount], usual_widths[kKnotCount - 1];
  float largest_logit, largest_log_width, mean_share, mean_delta;
};

struct PredictPass {
  Constants constants;
  const float* weights;  // aligned for float4
  const Origin* origins;
  const Step* steps;
  int count;          // of steps
  int each, skipped;  // an origin's steps, and how many of the first one's come before these
  Forecast* forecasts;
};

cudaError_t LaunchPredict(const PredictPass& pass, cudaStream_t stream);

struct Sums {
  float gradient[kWeights];
  double loss;
};

constexpr int kMostParts = 64;

struct GradientPass {
  Constants constants;
  const float* weights;  // aligned for float4
  const Example* examples;
  int count;
  float scale;  // of every example's weight
  Sums* parts;  // [kMostParts], one for each block, so that the total is the same on every run
  Sums* total;
};

cudaError_t LaunchGradient(const GradientPass& pass, cudaStream_t stream);

}  // namespace tidemill::cuda::mixer
