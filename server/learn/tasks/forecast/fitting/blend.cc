#include "learn/tasks/forecast/fitting/blend.h"

#include <algorithm>

namespace tidemill {
namespace {

// Draws the weights towards 0 until there is evidence for them.
constexpr double kPenalty = 4;

// Over all pairs of weights. Two weights need only one.
constexpr int kSweeps = 6;

}  // namespace

void FitWeights(std::span<const double> gram, std::span<const double> cross, std::span<double> weights) {
  const size_t count = weights.size();
  const auto fit_pair = [&](size_t a, size_t b) {
    double ac = cross[a], bc = cross[b];
    for (size_t other = 0; other < count; ++other) {
      if (other == a || other == b) continue;
      ac -= gram[a * count + other] * weights[other];
      bc -= gram[b * count + other] * weights[other];
    }
    // The error is a convex quadratic, so clamping the free optimum of one weight and then fitting each to the other
    // ends at the best point of the unit square.
    const double aa = gram[a * count + a], ab = gram[a * count + b], bb = gram[b * count + b];
    const double determinant = aa * bb - ab * ab;
    const double free = determinant > 0 ? std::clamp((ac * bb - bc * ab) / determinant, 0.0, 1.0) : 0;
    weights[b] = std::clamp((bc - ab * free) / bb, 0.0, 1.0);
    weights[a] = std::clamp((ac - ab * weights[b]) / aa, 0.0, 1.0);
  };
  std::ranges::fill(weights, 0.0);
  for (int sweep = 0; sweep < (count > 2 ? kSweeps : 1); ++sweep) {
    for (size_t b = count; b-- > 1;) {
      for (size_t a = 0; a < b; ++a) fit_pair(a, b);
    }
  }
}

BlendWeights BlendEvidence::Fit(const BlendEvidence& prior, float prior_count, float doubt) const {
  const double own = count_, borrowed = std::min(prior.count_, prior_count);
  std::array<double, kRecentParts * kRecentParts> gram;
  std::array<double, kRecentParts> cross, fitted;
  for (size_t a = 0, pair = 0; a < kRecentParts; ++a) {
    for (size_t b = 0; b <= a; ++b, ++pair) {
      gram[a * kRecentParts + b] = gram[b * kRecentParts + a] =
          own * products_[pair] + borrowed * prior.products_[pair];
    }
    double& square = gram[a * kRecentParts + a];
    square += kPenalty + (square > 0 ? square * doubt / (own + borrowed) : 0);
    cross[a] = own * with_actual_[a] + borrowed * prior.with_actual_[a];
  }
  FitWeights(gram, cross, fitted);
  BlendWeights weights;
  std::ranges::transform(fitted, weights.begin(), [](double weight) { return static_cast<float>(weight); });
  return weights;
}

}  // namespace tidemill
