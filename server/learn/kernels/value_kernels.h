// The work on one sample that is the same for each of its values, as SIMD kernels across them. Unless a shape is given,
// a pointer is to one number for each value, with no padding and any alignment.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/forecast_parts.h"
#include "learn/kernels/columns.h"

namespace tidemill {

// What a sample said of each input.
struct Readings {
  double* level = nullptr;  // the best guess at where the input now stands
  double* step = nullptr;   // the unit of `change`
  float* change = nullptr;  // since the value believed before; NaN if this sample has none to believe
  float* sign = nullptr;    // a Sign
};

// As in InputState. kCount is negative while an input needs more care than the kernel takes.
struct InputFields {
  enum Double : uint8_t { kLast, kMean, kSpread, kStep, kDoubles };
  enum Float : uint8_t { kLargestChange, kCount, kSign, kFloats };
};

struct InputEncoding {
  const double* values;
  const double *mean, *spread, *step;  // of a scale that all devices share, or null for each its own
  Readings readings;
  double* changes;  // unscaled
  float* features;  // [values, 3]
  uint32_t* odd;
};

// The first step of a device's newest forecast, as in OpenStep, and what its blend and its interval go by.
struct FirstStepFields {
  enum Double : uint8_t { kLast, kFrom, kSize, kDoubles };  // the first is what the baseline would repeat
  enum Float : uint8_t {
    kValue,
    kHalfWidth,
    kUsualError,  // this and the next are an Intervals::State
    kFactor,
    kTrendRecent,  // these three are an ErrorTrend
    kTrendUsual,
    kTrendCount,
    kSign,  // as the sample had it; the device's inputs may be further on
    kCorrections,
    kWeights = kCorrections + kRecentParts,
    kFloats = kWeights + kRecentParts,
  };
};

struct FirstStepSettling {
  const double* errors;  // NaN where there is none
  double huber_delta;    // infinite for the squared loss
  float longest_trend;   // ErrorTrend::Longest
};

struct FirstStepGiving {
  const double* actuals;
  Readings readings;
  std::array<const float*, kRecentParts> corrections;
  const float* fleet_factors;             // of the intervals
  const double *min, *resting_min, *max;  // the second is for a target that rests at 0
  double *values, *lower, *upper;
};

// As in Envelopes.
struct EnvelopeFields {
  enum View : uint8_t {
    kLevel,
    kQuickLevel,
    kMiddleLevel,
    kSlowLevel,
    kSwing,
    kError,
    kQuickError,
    kSlowError,
    kViews
  };
  // Levels are kept as distances from the origin, which follows them, so that floats are enough.
  enum Double : uint8_t { kOrigin, kDoubles };
  enum Float : uint8_t {
    kCount,
    kView,
    kHigh = kView + kViews,  // the envelope
    kLow = kHigh + kViews,
    kNewHigh = kLow + kViews,  // reached since it last grew
    kNewLow = kNewHigh + kViews,
    kFloats = kNewLow + kViews,
  };

  static constexpr float kInside = -0.5F;  // the excess at the middle of an envelope
  // In samples. A short past's records are easily broken, so they count for less.
  static constexpr float kWarmUp = 64, kTrustedAfter = 2000;
  // In widths of the envelope. Garbage is seen as no further out than this.
  static constexpr float kFarthest = 8;
  static constexpr float kTiny = 1e-30F;
};

inline constexpr int kRidgeLags = 48, kRidgeExamples = 32;

// For one instruction set.
struct ValueKernels {
  const char* name;

  // Does what InputEncoder does for each input whose value is an ordinary one. It leaves the state of the others alone
  // and their outputs undefined, lists them in `odd`, and returns how many they are.
  size_t (*encode)(Columns<InputFields>& inputs, const InputEncoding& encoding);
  // ToFixed and FromFixed.
  void (*to_fixed)(const float* scaled, size_t count, int16_t* fixed);
  void (*from_fixed)(const int16_t* fixed, size_t count, float* scaled);

  // Adds each error to its target's usual error and trend. Returns their mean loss, or NaN if there is none.
  double (*settle)(Columns<FirstStepFields>& targets, const FirstStepSettling& settling);
  // Does what Forecaster and ForecastUnpacker do for a forecast of one step with no seasons, quantiles or cycles.
  void (*give)(Columns<FirstStepFields>& targets, const FirstStepGiving& giving);

  // Moves the views of each input that has a value, and gives its excess. Where the error is missing, the change from
  // the last value stands in.
  void (*follow)(Columns<EnvelopeFields>& inputs, const double* values, const double* errors, float* excess);

  // `past` is [kRidgeLags] in fixed point, `weights` is [steps, kRidgeLags] and `forecast` is [steps].
  void (*ridge_predict)(const int16_t* past, const float* weights, size_t steps, float* forecast);
  // sums = kept * sums + the pasts, each times its factor. `pasts` is [kRidgeExamples, kRidgeLags], `factors` is
  // [kRidgeExamples] at intervals of `stride`, and `sums` is [kRidgeLags].
  void (*ridge_add)(const float* pasts, const float* factors, size_t stride, double kept, double* sums);
};

// Those that this machine can run, the quickest first.
std::vector<ValueKernels> SupportedValueKernels();

inline const ValueKernels& BestValueKernels() {
  static const ValueKernels best = SupportedValueKernels().front();
  return best;
}

}  // namespace tidemill
