#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/archive.h"
#include "learn/kernels/value_kernels.h"

namespace tidemill {

// A linear forecast of one target from its last changes, refitted as it goes. All values are in steps,
// the changes in fixed point.
class Ridge {
 public:
  static constexpr int kLags = kRidgeLags;

  explicit Ridge(int horizon = 1);

  // `changes` is kLags + horizon in a row, oldest first: a past, and what followed it.
  void Learn(std::span<const int16_t> changes);
  // Only this changes its forecasts.
  void RefitIfDue();
  // From the last kLags changes, the total change after each of the next steps, over the root of their number.
  void Predict(std::span<const int16_t> changes, std::span<float> forecast) const {
    kernels_->ridge_predict(changes.data(), weights_.data(), horizon_, forecast.data());
  }

  // A step that is new starts as the last one is.
  void SetHorizon(int horizon);

  void Transfer(Archive& archive);

 private:
  void AddExamples();

  const ValueKernels* kernels_ = &BestValueKernels();
  int horizon_;
  int seen_ = 0;        // examples that wait
  bool stale_ = false;  // whether others have been added since the last fit
  // Column-major. New examples wait in `pasts_` and `futures_`, since one product of many is far quicker.
  std::vector<float> pasts_;    // [kLags, examples]
  std::vector<float> futures_;  // [examples, horizon]
  std::vector<double> gram_;    // [kLags, kLags]
  std::vector<double> cross_;   // [kLags, horizon]
  std::vector<float> weights_;  // [kLags, horizon]
};

}  // namespace tidemill
