#include "learn/tasks/forecast/blend.h"

#include <algorithm>

namespace tidemill {
namespace {

// Draws the weights towards 0 until there is evidence for them.
constexpr double kPenalty = 4;

}  // namespace

void BlendEvidence::Add(float lstm, float ridge, float actual, float memory) {
  count_ = std::min(count_ + 1, memory);
  const float rate = 1 / count_;
  lstm_lstm_ += rate * (lstm * lstm - lstm_lstm_);
  lstm_ridge_ += rate * (lstm * ridge - lstm_ridge_);
  ridge_ridge_ += rate * (ridge * ridge - ridge_ridge_);
  lstm_actual_ += rate * (lstm * actual - lstm_actual_);
  ridge_actual_ += rate * (ridge * actual - ridge_actual_);
}

BlendWeights BlendEvidence::Fit(const BlendEvidence& prior, float prior_count) const {
  const double own = count_, borrowed = std::min(prior.count_, prior_count);
  const auto sum = [&](float BlendEvidence::* mean) { return own * this->*mean + borrowed * prior.*mean; };
  const double ll = sum(&BlendEvidence::lstm_lstm_) + kPenalty, rr = sum(&BlendEvidence::ridge_ridge_) + kPenalty;
  const double lr = sum(&BlendEvidence::lstm_ridge_);
  const double la = sum(&BlendEvidence::lstm_actual_), ra = sum(&BlendEvidence::ridge_actual_);

  // The error is a convex quadratic, so clamping the free optimum of one weight and then fitting each to the other
  // ends at the best point of the unit square.
  const double determinant = ll * rr - lr * lr;
  double lstm = determinant > 0 ? std::clamp((la * rr - ra * lr) / determinant, 0.0, 1.0) : 0;
  const double ridge = std::clamp((ra - lr * lstm) / rr, 0.0, 1.0);
  lstm = std::clamp((la - lr * ridge) / ll, 0.0, 1.0);
  return {static_cast<float>(lstm), static_cast<float>(ridge)};
}

}  // namespace tidemill
