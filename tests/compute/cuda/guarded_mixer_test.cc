#include "compute/guard/guarded_mixer.h"

#include <gmock/gmock.h>

#include <thread>

#include "base/status.h"
#include "compute/cpu/cpu_mixer.h"
#include "compute/guard/failover_backend.h"
#include "compute/guard/self_check.h"
#include "tests/compute/backend_pair.h"
#include "tests/compute/cuda/emulated_card.h"
#include "tests/compute/cuda/mixer_cases.h"
#include "tests/compute/random_plans.h"

namespace tidemill {
namespace {

using testing::HasSubstr;

class MixerOnACard : public EmulatedCard {
 protected:
  std::unique_ptr<Backend> Open() {
    card.calls_until_fault = -1;
    return WithFailover(MakeEmulated(options, {.device = 1}).value(), options).value();
  }

  Random random{1};
  const MixerWork large{random, kLeastStepsForGpu / 32, 32};
  const MixerWork::Results expected = large.On(*MakeCpuMixer());
};

TEST_F(MixerOnACard, ASmallCallStaysOnTheCpuAndALargeOneIsOneTrip) {
  const std::unique_ptr<Backend> backend = Open();
  const int64_t calls = card.calls;
  const std::unique_ptr<Mixer> mixer = backend->MakeMixer();
  const MixerWork small(random, 1, kLeastExamplesForGpu - 1);
  EXPECT_TRUE(small.On(*mixer) == small.On(*MakeCpuMixer()));
  EXPECT_EQ(card.calls, calls);
  EXPECT_GE(mixer->preferred_batch(), kLeastStepsForGpu);

  large.On(*mixer);
  const emulation::Card before = card;
  ExpectSameResults(large.On(*mixer), expected);
  EXPECT_EQ(card.copies_in - before.copies_in, 2);
  EXPECT_EQ(card.kernels_run - before.kernels_run, 1 + 2);
  EXPECT_EQ(card.copies_out - before.copies_out, 2);
  EXPECT_EQ(card.waits - before.waits, 2);
  EXPECT_EQ(card.allocations, before.allocations);
}

TEST_F(MixerOnACard, SeveralRunAtOnceBesideAPlan) {
  BackendPair pair(Open(), options, 8, random);
  const MixerWork::Results alone = large.On(*pair.tested().MakeMixer());
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&, mixer = pair.tested().MakeMixer()] { EXPECT_TRUE(large.On(*mixer) == alone); });
  }
  for (int i = 0; i < 3; ++i) pair.Step(RandomPlan(options, random, 8, 4, 2));
  threads.clear();
  EXPECT_EQ(pair.tested().name(), "cuda:1");
}

TEST_F(MixerOnACard, AFaultAtAnyCallLosesNoResultAndMovesTheModel) {
  int call = 1;
  for (bool faulted = true; faulted; ++call) {
    const std::unique_ptr<Backend> backend = Open();
    const std::unique_ptr<Mixer> mixer = backend->MakeMixer(), other = backend->MakeMixer();
    card.calls_until_fault = call;
    ExpectSameResults(large.On(*mixer), expected);
    faulted = std::exchange(card.calls_until_fault, -1) == 0;
    StateOf(*backend);
    EXPECT_EQ(backend->name(), faulted ? "cpu" : "cuda:1") << call;
    if (!faulted) continue;
    EXPECT_THAT(backend->description(), HasSubstr("injected fault"));
    EXPECT_EQ(other->preferred_batch(), MakeCpuMixer()->preferred_batch());
  }
  EXPECT_GT(call, 15);
}

TEST_F(MixerOnACard, LeavesTheCardWithItsModel) {
  const std::unique_ptr<Backend> backend = Open();
  const std::unique_ptr<Mixer> mixer = backend->MakeMixer();
  large.On(*mixer);
  card.calls_until_fault = 0;
  RunPlan(*backend, RandomPlan(options, random, 8, 4, 2));
  RunPlan(*backend, RandomPlan(options, random, 8, 4, 2));
  card.calls_until_fault = -1;
  EXPECT_TRUE(large.On(*mixer) == expected);
  EXPECT_EQ(card.live_allocations, 0);
}

// The CPU's mixer posing as a card's, with one mistake.
struct WrongMixer final : GpuMixer {
  absl::Status Predict(const MixerWeights& weights, std::span<const MixerOrigin> origins,
                       std::span<const MixerStep> steps, std::span<MixerForecast> forecasts) override {
    cpu->Predict(weights, origins, steps, forecasts);
    if (mistake == "forecast") forecasts.back().gates.back() += 0.1F;
    return absl::OkStatus();
  }
  absl::StatusOr<double> Gradient(const MixerWeights& weights, std::span<const MixerExample> examples,
                                  MixerWeights& gradient) override {
    const double loss = cpu->Gradient(weights, examples, gradient);
    if (mistake == "gradient") std::fill_n(&gradient.values[MixerWeights::kSecondBias], kMixerHidden, 0.0F);
    return mistake == "loss" ? 1.01 * loss : loss;
  }

  std::string mistake;
  std::unique_ptr<Mixer> cpu = MakeCpuMixer();
};

TEST(MixerCheck, NamesWhatDisagreesWithTheCpu) {
  WrongMixer mixer;
  EXPECT_TRUE(IsOk(CheckAgainstCpu(mixer)));
  for (const char* mistake : {"forecast", "loss", "gradient"}) {
    mixer.mistake = mistake;
    EXPECT_THAT(Message(CheckAgainstCpu(mixer)), HasSubstr("on the mixer's " + mixer.mistake));
  }
}

}  // namespace
}  // namespace tidemill
