#include "learn/tasks/forecast/fitting/blend.h"

#include <gtest/gtest.h>

#include <vector>

#include "base/random.h"

namespace tidemill {
namespace {

TEST(Blend, NoOtherWeightsFitBetterForAnyNumberOfParts) {
  Random random(7);
  for (int trial = 0; trial < 200; ++trial) {
    const size_t count = 2 + trial % 3;
    std::vector<double> gram(count * count), cross(count), forecasts(count), weights(count);
    for (int example = 0; example < 50; ++example) {
      const double actual = random.Normal();
      for (size_t part = 0; part < count; ++part)
        forecasts[part] = (trial % 5 - 1.0) / 2 * actual + random.Normal() / (1.0 + part);
      for (size_t a = 0; a < count; ++a) {
        cross[a] += forecasts[a] * actual;
        for (size_t b = 0; b < count; ++b) gram[a * count + b] += forecasts[a] * forecasts[b];
      }
    }
    const auto error = [&](const std::vector<double>& w) {
      double sum = 0;
      for (size_t a = 0; a < count; ++a) {
        sum -= 2 * w[a] * cross[a];
        for (size_t b = 0; b < count; ++b) sum += w[a] * w[b] * gram[a * count + b];
      }
      return sum;
    };
    FitWeights(gram, cross, weights);
    for (size_t part = 0; part < count; ++part) {
      ASSERT_TRUE(weights[part] >= 0 && weights[part] <= 1);
      for (const double change : {-0.05, 0.05}) {
        std::vector<double> other = weights;
        other[part] = std::clamp(other[part] + change, 0.0, 1.0);
        ASSERT_GE(error(other), error(weights) - 0.01) << "trial " << trial;
      }
    }
  }
}

}  // namespace
}  // namespace tidemill
