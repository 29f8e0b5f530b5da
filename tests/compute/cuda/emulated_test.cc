#include <gmock/gmock.h>

#include <thread>

#include "base/status.h"
#include "tests/compute/backend_pair.h"
#include "tests/compute/backend_suite.h"
#include "tests/compute/cuda/emulated_card.h"
#include "tests/compute/random_plans.h"
#include "tests/compute/sequence_suite.h"

namespace tidemill {
namespace {

using Engine = CudaOptions::Engine;
using testing::HasSubstr;

BackendFactory Emulated(const char* name, Engine engine) {
  return {name, [engine](const BackendOptions& options) { return MakeEmulated(options, {.engine = engine}); }};
}

INSTANTIATE_TEST_SUITE_P(Emulated, BackendSuite,
                         testing::Values(Emulated("fused", Engine::kFused), Emulated("cudnn", Engine::kCudnn)),
                         testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Emulated, SequenceSuite,
                         testing::Values(Emulated("fused", Engine::kFused), Emulated("wide", Engine::kCudnn)),
                         testing::PrintToStringParamName());

TEST_F(EmulatedCard, AStepOfAnySizeIsOneCopyInOneGraphAndOneCopyOut) {
  for (const Engine engine : {Engine::kFused, Engine::kCudnn}) {
    const std::unique_ptr<Backend> backend = MakeEmulated(options, {.engine = engine}).value();
    SlotsOf(*backend, options.network, 0, 8);
    Random random(1);
    for (const auto& [rows, windows] : {std::pair{4, 2}, {1, 0}, {0, 1}, {3, 1}}) {
      const emulation::Card before = card;
      RunPlan(*backend, RandomPlan(options, random, 8, rows, windows));
      EXPECT_EQ(card.copies_in - before.copies_in, 1);
      EXPECT_EQ(card.graph_launches - before.graph_launches, 1);
      EXPECT_EQ(card.copies_out - before.copies_out, 1);
      EXPECT_EQ(card.kernel_launches, before.kernel_launches);
      EXPECT_EQ(card.allocations, before.allocations);
    }
  }
}

TEST_F(EmulatedCard, TheUsualNetworkPredictsInOneKernelAndTrainsInNine) {
  options.network = {.features = 28, .hidden = 64, .outputs = 8};
  const std::unique_ptr<Backend> backend = MakeEmulated(options).value();
  Random random(1);
  RunPlan(*backend, RandomPlan(options, random, 8, 4, 0));
  EXPECT_EQ(card.kernels_run, 1);
  RunPlan(*backend, RandomPlan(options, random, 8, 0, 2));
  EXPECT_EQ(card.kernels_run, 1 + 9);
}

TEST_F(EmulatedCard, ASmallPlanCostsNoMoreUnderLargeLimitsAndTheGraphsAreFew) {
  const auto cost = [&](int max_rows, int max_windows) {
    options.max_rows = max_rows;
    options.max_windows = max_windows;
    const std::unique_ptr<Backend> backend = MakeEmulated(options).value();
    SlotsOf(*backend, options.network, 0, 40);
    Random random(1);
    const emulation::Card before = card;
    RunPlan(*backend, RandomPlan(options, random, 40, 20, 3));
    EXPECT_LT(card.live_graphs, 100);
    return std::tuple(card.bytes_in - before.bytes_in, card.blocks_run - before.blocks_run,
                      card.bytes_out - before.bytes_out);
  };
  EXPECT_EQ(cost(4096, 256), cost(64, 4));
}

TEST_F(EmulatedCard, GatheringSlotsWaitsOnceAndCopiesOnlyThose) {
  const std::unique_ptr<Backend> backend = MakeEmulated(options).value();
  SlotsOf(*backend, options.network, 0, 1000);
  const std::vector<int32_t> slots = {999, 3, 500, 4};
  std::vector<float> states(slots.size() * options.network.state_size());
  const emulation::Card before = card;
  ASSERT_TRUE(IsOk(backend->GatherSlots(slots, states)));
  EXPECT_EQ(card.waits - before.waits, 1);
  EXPECT_EQ(card.copies_out - before.copies_out, 1);
  EXPECT_EQ(card.bytes_out - before.bytes_out, states.size() * sizeof(float));
  EXPECT_THAT(Message(backend->GatherSlots(std::array{0, 1, -1, 2}, states)), HasSubstr("slots count from 0"));
  EXPECT_THAT(Message(backend->GatherSlots(std::array{0}, states)), HasSubstr("not the states of 1 slots"));
}

TEST_F(EmulatedCard, TheWideKernelsSeatAsManySequencesAsTheCardHasRoomFor) {
  UseASequenceNetwork();
  options.window = 4;
  for (const int seats : {2, 3}) {  // going back, at 24 bytes a unit; going forward takes 32 for all four
    card.shared_bytes = seats * 24 * options.network.hidden;
    Random random(seats);
    BackendPair pair(MakeEmulated(options).value(), options, 0, random);
    EXPECT_THAT(pair.tested().description(), HasSubstr("wide kernels"));
    pair.Step(RandomSequencePlan(options, random, 5, 11));
    pair.ExpectSameState();
  }
}

TEST_F(EmulatedCard, SubmitReturnsBeforeTheWorkIsDone) {
  const std::unique_ptr<Backend> backend = MakeEmulated(options).value();
  Random random(1);
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(IsOk(backend->Submit(RandomPlan(options, random, 8, 4, 2))));
  EXPECT_EQ(card.kernels_run, 0);
  EXPECT_TRUE(backend->asynchronous());
}

TEST_F(EmulatedCard, TheFusedKernelsServeWhatTheCardHasRoomFor) {
  constexpr size_t kTuring = 64 << 10, kAda = 99 << 10, kOrin = 163 << 10;
  for (const auto& [hidden, shared_bytes, engine] :
       {std::tuple{64, kTuring, "fused"}, {65, kAda, "cuDNN"}, {128, kOrin, "fused"}, {129, kOrin, "cuDNN"}}) {
    options.network.hidden = hidden;
    card.shared_bytes = shared_bytes;
    EXPECT_THAT(MakeEmulated(options).value()->description(), HasSubstr(engine)) << hidden;
  }
  EXPECT_THAT(Message(MakeEmulated(options, {.engine = Engine::kFused}).status()), HasSubstr("no room for hidden 129"));
}

TEST_F(EmulatedCard, AnyThreadMayDriveASecondCard) {
  Random random(1);
  BackendPair pair(MakeEmulated(options, {.device = 1}).value(), options, 8, random);
  EXPECT_EQ(pair.tested().name(), "cuda:1");
  std::thread([&] { pair.Step(RandomPlan(options, random, 8, 4, 2)); }).join();
  std::thread([&] { pair.ExpectSameState(); }).join();
  std::thread([&] { pair.ExpectSameSlots(0, 20); }).join();
  std::thread([&] { pair.Load(RandomState(options.network, random)); }).join();
}

TEST_F(EmulatedCard, AFaultAtAnyCallOfStartUpIsReportedAndLeaksNothing) {
  options.max_windows = 1;
  for (const Engine engine : {Engine::kFused, Engine::kCudnn}) {
    card = {};
    ASSERT_TRUE(IsOk(MakeEmulated(options, {.engine = engine}).status()));
    const int64_t calls = card.calls - 3;  // the destructor's three have nobody to tell
    for (int64_t call = 1; call <= calls; ++call) {
      card.calls_until_fault = call;
      EXPECT_THAT(Message(MakeEmulated(options, {.engine = engine}).status()), HasSubstr("injected fault")) << call;
      ASSERT_EQ(card.live_allocations, 0) << call;
    }
  }
}

TEST_F(EmulatedCard, SaysWhenAModelIsTooLargeForTheCardOrItsKernels) {
  card.largest_allocation = 1 << 20;
  options.network.vocabulary = 1 << 20;
  EXPECT_THAT(Message(MakeEmulated(options).status()), HasSubstr("no room for 9 MiB more"));
  options = {.network = {.features = 1, .hidden = 1, .outputs = 65536}, .window = 32, .max_windows = 600};
  EXPECT_THAT(Message(MakeEmulated(options).status()), HasSubstr("exceed 4 GiB"));
}

TEST_F(EmulatedCard, SequencesOfAKnownBucketAreOneCopyInOneGraphAndOneCopyOut) {
  UseASequenceNetwork();
  const std::unique_ptr<Backend> backend = MakeEmulated(options).value();
  Random random(1);
  RunPlan(*backend, RandomSequencePlan(options, random, 2, 2));
  for (const int count : {1, 32, 7}) {
    const emulation::Card before = card;
    ASSERT_TRUE(IsOk(backend->Submit(RandomSequencePlan(options, random, count, count, count))));
    EXPECT_EQ(card.kernels_run, before.kernels_run);
    CollectFrom(*backend);
    EXPECT_EQ(card.copies_in - before.copies_in, 1);
    EXPECT_EQ(card.graph_launches - before.graph_launches, 1);
    EXPECT_EQ(card.copies_out - before.copies_out, 1);
    EXPECT_EQ(card.kernel_launches, before.kernel_launches);
    EXPECT_EQ(card.allocations, before.allocations);
  }
}

TEST_F(EmulatedCard, KeepsTheGraphsOfTheLast64Buckets) {
  UseASequenceNetwork();
  options.window = 257;
  const std::unique_ptr<Backend> backend = MakeEmulated(options).value();
  Random random(1);
  // The digits of `bucket` choose among small sizes on either side of a limit. 71 is the largest in all.
  const auto captures = [&](int bucket) {
    StepPlan plan;
    AddSequenceRow(options.network, random, bucket / 36 * 257, plan);
    for (int i = 0; i < bucket % 2 * 32; ++i) AddSequenceRow(options.network, random, 0, plan);
    for (int i = 0; i <= bucket / 2 % 2 * 32; ++i) AddSequenceWindow(options.network, random, 0, plan);
    plan.candidates.resize(bucket / 4 % 3 * 33);
    plan.negatives.resize(bucket / 12 % 3 * 33);
    const int64_t before = card.kernel_launches;
    RunPlan(*backend, plan);
    return card.kernel_launches > before;
  };
  EXPECT_TRUE(captures(71));
  const int64_t allocations = card.allocations;
  for (int bucket = 0; bucket < 64; ++bucket) EXPECT_TRUE(captures(bucket)) << bucket;
  EXPECT_FALSE(captures(0));
  EXPECT_TRUE(captures(71));
  EXPECT_FALSE(captures(0));
  EXPECT_TRUE(captures(1));
  EXPECT_EQ(card.allocations, allocations);
}

TEST_F(EmulatedCard, SaysWhenSequencesAreTooLongForItsKernels) {
  options = {
      .network =
          {.tokens = 1, .vocabulary = 1, .embedding = 1024, .hidden = 1, .outputs = 1, .pooling = Pooling::kLast},
      .window = 65536,
      .max_rows = 17};
  const StepPlan plan{.rows = std::vector(17, PredictionRow{.length = 65536}), .row_tokens = std::vector(17 << 16, 0)};
  EXPECT_THAT(Message(MakeEmulated(options).value()->Submit(plan)), HasSubstr("exceed 4 GiB"));
}

}  // namespace
}  // namespace tidemill
