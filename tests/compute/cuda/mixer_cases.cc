// The mixer's kernels, both emulated and on a card.

#include "tests/compute/cuda/mixer_cases.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "compute/cpu/cpu_mixer.h"
#include "compute/reference/reference_mixer.h"
#include "tests/compute/backend_pair.h"
#include "tests/compute/backend_suite.h"

namespace tidemill {
namespace {

void Draw(Random& random, double bound, std::span<float> values) {
  for (float& value : values) value = static_cast<float>(bound * (2 * random.Uniform() - 1));
}

MixerWork::Results AsNumbers(std::span<const MixerForecast> forecasts, const MixerWeights& gradient, double loss) {
  MixerWork::Results results{std::vector<float>(forecasts.size_bytes() / sizeof(float)),
                             {gradient.values.begin(), gradient.values.end()},
                             static_cast<float>(loss)};
  std::memcpy(results.forecasts.data(), forecasts.data(), forecasts.size_bytes());
  return results;
}

// Null but for one of a card's engines, since they share the mixer. Its back end is gone by then.
std::unique_ptr<GpuMixer> MixerOfTheCard() {
  if (BackendSuite::GetParam().name != "fused") return nullptr;
  const auto backend = BackendSuite::GetParam().make({.network = {.features = 1, .hidden = 1, .outputs = 1}}).value();
  return dynamic_cast<const GpuBackend&>(*backend).MakeGpuMixer();
}

TEST_P(BackendSuite, TheMixerMatchesTheReferenceOnBothSidesOfATile) {
  const std::unique_ptr<GpuMixer> mixer = MixerOfTheCard();
  if (mixer == nullptr) GTEST_SKIP();
  Random random(1);
  for (const auto& [origins, each] : {std::pair{1, 97}, {33, 1}, {4, 8}, {1, 31}, {1, 1}}) {
    SCOPED_TRACE(origins * each);
    const MixerWork work(random, origins, each);
    ExpectSameResults(work.On(*mixer), work.On(*MakeReferenceMixer()));
  }
}

// Two pieces, with an origin across their border, and several tiles for each block of the gradient.
TEST_P(BackendSuite, TheMixerTakesMoreThanItStagesAtOnce) {
  const std::unique_ptr<GpuMixer> mixer = MixerOfTheCard();
  if (mixer == nullptr) GTEST_SKIP();
  Random random(2);
  const MixerWork work(random, 87, 96);
  ExpectSameResults(work.On(*mixer), work.On(*MakeCpuMixer()));
}

TEST_P(BackendSuite, TheMixerLimitsItsOutputsAndKeepsANanToItsOwnStep) {
  const std::unique_ptr<GpuMixer> mixer = MixerOfTheCard();
  if (mixer == nullptr) GTEST_SKIP();
  Random random(3);
  MixerWork work(random, 5, 7);
  work.weights.values[MixerWeights::kOutBias] = 500;
  work.weights.values[MixerWeights::kOutBias + kWidthOutputs] = 100;
  const MixerWork::Results sound = work.On(*mixer);
  EXPECT_TRUE(AllClose(sound.forecasts, work.On(*MakeReferenceMixer()).forecasts, 1e-3));
  EXPECT_TRUE(sound == work.On(*mixer));

  work.steps[0].inputs[3] = work.examples[0].step.inputs[3] = NAN;
  const MixerWork::Results spoilt = work.On(*mixer);
  const size_t first = sound.forecasts.size() / work.steps.size();
  EXPECT_TRUE(std::isnan(spoilt.forecasts[kMedianKnot]) && std::isnan(spoilt.loss));
  EXPECT_TRUE(std::equal(sound.forecasts.begin() + first, sound.forecasts.end(), spoilt.forecasts.begin() + first));
}

}  // namespace

MixerWork::MixerWork(Random& random, size_t origin_count, size_t each) : origins(origin_count) {
  Draw(random, 0.14, weights.values);
  for (MixerOrigin& origin : origins) {
    Draw(random, 1, origin.inputs);
    for (auto& offsets : origin.offsets) Draw(random, 1, offsets);
    for (size_t i = 0; i < each; ++i) {
      MixerStep& step = steps.emplace_back(MixerStep{.unit = static_cast<float>(0.2 + random.Uniform())});
      Draw(random, 1, step.inputs);
      Draw(random, 1, step.experts);
      examples.push_back({origin, step, static_cast<float>(4 * random.Normal()), static_cast<float>(random.Uniform())});
    }
  }
}

MixerWork::Results MixerWork::On(Mixer& mixer) const {
  std::vector<MixerForecast> forecasts(steps.size());
  MixerWeights gradient = weights;  // which must be overwritten
  mixer.Predict(weights, origins, steps, forecasts);
  const double loss = mixer.Gradient(weights, examples, gradient);
  return AsNumbers(forecasts, gradient, loss);
}

MixerWork::Results MixerWork::On(GpuMixer& mixer) const {
  std::vector<MixerForecast> forecasts(steps.size());
  MixerWeights gradient = weights;
  EXPECT_TRUE(IsOk(mixer.Predict(weights, origins, steps, forecasts)));
  const absl::StatusOr<double> loss = mixer.Gradient(weights, examples, gradient);
  EXPECT_TRUE(IsOk(loss.status()));
  return AsNumbers(forecasts, gradient, loss.value_or(NAN));
}

void ExpectSameResults(const MixerWork::Results& actual, const MixerWork::Results& expected) {
  EXPECT_TRUE(AllClose(actual.forecasts, expected.forecasts, 1e-4));
  EXPECT_TRUE(AllClose(actual.gradient, expected.gradient, 1e-4));
  EXPECT_NEAR(actual.loss, expected.loss, 1e-4);
}

}  // namespace tidemill
