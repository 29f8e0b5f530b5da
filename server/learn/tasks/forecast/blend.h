#pragma once

#include "base/archive.h"

namespace tidemill {

// How much of each forecast change to use. Each is from 0 to 1; with both 0 the forecast is the last value.
struct BlendWeights {
  float lstm = 0;
  float ridge = 0;
};

// Moving averages of the products of two forecasts with each other and with what then happened.
class BlendEvidence {
 public:
  // `memory` is in calls.
  void Add(float lstm, float ridge, float actual, float memory);

  // The least-squares weights, counting `prior` as up to `prior_count` of one's own calls.
  BlendWeights Fit(const BlendEvidence& prior, float prior_count) const;

  void Transfer(Archive& archive) {
    archive(count_, lstm_lstm_, lstm_ridge_, ridge_ridge_, lstm_actual_, ridge_actual_);
  }

 private:
  float count_ = 0;
  float lstm_lstm_ = 0, lstm_ridge_ = 0, ridge_ridge_ = 0, lstm_actual_ = 0, ridge_actual_ = 0;
};

}  // namespace tidemill
