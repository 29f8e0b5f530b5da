#include "compute/cpu/cpu_mixer.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "base/random.h"
#include "compute/reference/reference_mixer.h"

namespace tidemill {
namespace {

void Draw(Random& random, double size, std::span<float> values) {
  for (float& value : values) value = static_cast<float>(size * random.Normal());
}

std::vector<MixerExample> DrawExamples(Random& random, size_t count) {
  std::vector<MixerExample> examples(count);
  for (MixerExample& example : examples) {
    Draw(random, 1, example.origin.inputs);
    for (auto& offsets : example.origin.offsets) Draw(random, 1, offsets);
    Draw(random, 1, example.step.inputs);
    Draw(random, 1, example.step.experts);
    example.step.unit = static_cast<float>(0.2 + random.Uniform());
    example.actual = static_cast<float>(4 * random.Normal());
    example.weight = static_cast<float>(0.5 + random.Uniform());
  }
  return examples;
}

double LargestDifference(const MixerWeights& a, const MixerWeights& b) {
  double largest = 0;
  for (size_t i = 0; i < MixerWeights::kSize; ++i) {
    const double difference = std::abs(a.values[i] - b.values[i]);
    largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
  }
  return largest;
}

TEST(ReferenceMixer, HasTheGradientOfItsLoss) {
  Random random(1);
  MixerWeights weights, gradient, unused;
  Draw(random, 0.08, weights.values);
  const auto examples = DrawExamples(random, 3);
  const auto mixer = MakeReferenceMixer();
  mixer->Gradient(weights, examples, gradient);
  int steep = 0;
  for (size_t i = 0; i < MixerWeights::kSize; i += i < MixerWeights::kOutBias ? 37 : 1) {
    const float was = weights.values[i], above = was + 1e-5F, below = was - 1e-5F;
    weights.values[i] = above;
    const double higher = mixer->Gradient(weights, examples, unused);
    weights.values[i] = below;
    const double lower = mixer->Gradient(weights, examples, unused);
    weights.values[i] = was;
    EXPECT_NEAR(gradient.values[i], (higher - lower) / (above - below), 1e-5) << i;
    steep += std::abs(gradient.values[i]) > 1e-3 ? 1 : 0;
  }
  EXPECT_GT(steep, 200);
}

TEST(CpuMixer, PredictsAsTheReferenceDoesWithKnotsInOrder) {
  Random random(2);
  MixerWeights weights;
  Draw(random, 0.08, weights.values);
  for (const cpu::Kernels& kernels : cpu::SupportedKernels()) {
    const auto mixer = MakeCpuMixer(kernels);
    for (const auto& [count, each] : {std::pair{1, 1}, {8, 1}, {1, 97}, {3, 7}}) {
      std::vector<MixerOrigin> origins;
      std::vector<MixerStep> steps;
      for (const MixerExample& example : DrawExamples(random, static_cast<size_t>(count) * each)) {
        if (steps.size() % each == 0) origins.push_back(example.origin);
        steps.push_back(example.step);
      }
      std::vector<MixerForecast> got(steps.size()), wanted(steps.size());
      mixer->Predict(weights, origins, steps, got);
      MakeReferenceMixer()->Predict(weights, origins, steps, wanted);
      for (size_t row = 0; row < steps.size(); ++row) {
        EXPECT_NEAR(got[row].mean, wanted[row].mean, 1e-4) << kernels.name;
        EXPECT_NEAR(got[row].mixed, wanted[row].mixed, 1e-4);
        EXPECT_NEAR(got[row].shares.back(), wanted[row].shares.back(), 1e-4);
        EXPECT_NEAR(got[row].gates.back(), wanted[row].gates.back(), 1e-4);
        EXPECT_TRUE(std::ranges::is_sorted(got[row].knots));
        for (int knot = 0; knot < kKnots; ++knot)
          EXPECT_NEAR(got[row].knots[knot], wanted[row].knots[knot], 1e-3) << kernels.name;
      }
    }
  }
}

TEST(CpuMixer, LearnsAsTheReferenceDoes) {
  for (const cpu::Kernels& kernels : cpu::SupportedKernels()) {
    Random random(3);
    const auto ours = std::make_unique<MixerTraining>();
    Draw(random, 0.08, ours->weights.values);
    const auto theirs = std::make_unique<MixerTraining>(*ours);
    const auto mixer = MakeCpuMixer(kernels), reference = MakeReferenceMixer();
    MixerWeights got, wanted;
    for (const size_t count : {1, 13, 64}) {
      const auto examples = DrawExamples(random, count);
      EXPECT_NEAR(mixer->Gradient(theirs->weights, examples, got),
                  reference->Gradient(theirs->weights, examples, wanted), 1e-4);
      EXPECT_LT(LargestDifference(got, wanted), 1e-4) << kernels.name;
      const MixerUpdate update{.learning_rate = 1e-3F, .weight_decay = 0.1F, .averaging = 0.3F};
      mixer->Update(wanted, update, *ours);
      reference->Update(wanted, update, *theirs);
      EXPECT_LT(LargestDifference(ours->weights, theirs->weights), 1e-6) << kernels.name;
      EXPECT_LT(LargestDifference(ours->averaged, theirs->averaged), 1e-6) << kernels.name;
    }
    wanted.values[5] = NAN;
    const MixerWeights before = ours->weights;
    mixer->Update(wanted, {.learning_rate = 1}, *ours);
    EXPECT_EQ(LargestDifference(ours->weights, before), 0);
  }
}

}  // namespace
}  // namespace tidemill
