// Additions to the back-end suite for the edges that only the GPU has. They run both emulated and on a card.

#include <absl/strings/str_cat.h>

#include <array>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "compute/guard/self_check.h"
#include "tests/compute/backend_pair.h"
#include "tests/compute/backend_suite.h"
#include "tests/compute/random_plans.h"
#include "tests/compute/sequence_suite.h"

namespace tidemill {
namespace {

constexpr int kSlots = 160;

// Runs one plan of each size, given as rows and windows.
void MatchesTheReference(const BackendOptions& options, const std::vector<std::pair<int, int>>& sizes) {
  const Network& network = options.network;
  SCOPED_TRACE(absl::StrCat("features ", network.features, ", tokens ", network.tokens, ", hidden ", network.hidden,
                            ", layers ", network.layers, ", outputs ", network.outputs, ", window ", options.window));
  absl::StatusOr<std::unique_ptr<Backend>> backend = BackendSuite::GetParam().make(options);
  if (absl::IsUnimplemented(backend.status())) GTEST_SKIP() << backend.status();
  ASSERT_TRUE(IsOk(backend.status()));
  EXPECT_TRUE(IsOk(CheckAgainstCpu(**backend, options)));
  Random random(network.hidden);
  BackendPair pair(*std::move(backend), options, kSlots, random);
  for (const auto& [rows, windows] : sizes) pair.Step(RandomPlan(options, random, kSlots, rows, windows));
  pair.ExpectSameState();
  pair.ExpectSameSlots(0, kSlots);
}

TEST_P(BackendSuite, MatchesTheReferenceOnBothSidesOfEachKernelsLimits) {
  for (const Network& network : {Network{.features = 32, .hidden = 32, .layers = 2, .outputs = 32},
                                 {.features = 33, .hidden = 33, .outputs = 34},
                                 {.features = 32, .hidden = 64, .layers = 2, .outputs = 64},
                                 {.features = 4, .hidden = 65, .outputs = 1},
                                 {.features = 4, .hidden = 128, .outputs = 65, .loss = Loss::kCrossEntropy}}) {
    MatchesTheReference({.network = network, .window = 3, .max_rows = 9, .max_windows = 3}, {{9, 3}});
  }
}

// Downwards, so that what pads each plan is left over from a fuller one.
TEST_P(BackendSuite, MatchesTheReferenceInEveryBucket) {
  std::vector<std::pair<int, int>> sizes;
  for (int windows = 11; windows >= 0; --windows)
    sizes.emplace_back(std::array{0, 1, 18, 19, 72}[windows % 5], windows);
  MatchesTheReference(
      {.network = {.features = 2, .tokens = 2, .vocabulary = 9, .embedding = 2, .hidden = 3, .outputs = 2},
       .window = 2,
       .max_rows = 72,
       .max_windows = 11},
      sizes);
}

TEST_P(BackendSuite, MatchesTheReferenceWhenBuiltOnlyToPredictOrOnlyToTrain) {
  const Network network{.features = 2, .hidden = 3, .outputs = 2};
  MatchesTheReference({.network = network, .window = 2, .max_rows = 1, .max_windows = 0}, {{1, 0}});
  MatchesTheReference({.network = network, .window = 2, .max_rows = 0, .max_windows = 1}, {{0, 1}});
}

TEST_P(BackendSuite, MatchesTheReferenceOnRandomShapes) {
  Random random(1);
  const auto from_one = [&](int most) { return 1 + static_cast<int>(random.Below(most)); };
  for (int trial = 0; trial < 12; ++trial) {
    Network network{.features = from_one(40), .hidden = from_one(40), .layers = from_one(2), .outputs = from_one(40)};
    network.loss = static_cast<Loss>(trial % 3);
    if (trial % 2 == 1) std::tie(network.tokens, network.vocabulary, network.embedding) = std::tuple(2, 7, from_one(9));
    const BackendOptions options{
        .network = network, .window = from_one(5), .max_rows = from_one(12), .max_windows = from_one(5)};
    MatchesTheReference(options, {{options.max_rows, from_one(options.max_windows)}});
  }
}

// One sorted run, and then one and two passes of merging. With few tokens, a row's uses span many stretches.
TEST_P(BackendSuite, MatchesTheReferenceOnBothSidesOfEachPassOfTheSort) {
  for (const auto& [tokens, window, vocabulary] : {std::tuple{8, 16, 2}, {3, 43, 500}, {64, 16, 7}, {41, 25, 3000}}) {
    MatchesTheReference(
        {.network =
             {.features = 1, .tokens = tokens, .vocabulary = vocabulary, .embedding = 2, .hidden = 2, .outputs = 1},
         .window = window,
         .max_rows = 1,
         .max_windows = 2},
        {{1, 2}, {0, 2}});
  }
}

TEST_P(BackendSuite, GathersAnySlotsAndMoreThanItStagesAtOnce) {
  const Network network{.features = 1, .hidden = 64, .layers = 2, .outputs = 1};
  const size_t size = network.state_size();
  const auto backend = GetParam().make({.network = network, .window = 1, .max_rows = 1, .max_windows = 0}).value();
  Random random(1);
  std::vector<float> all = RandomNumbers(random, 50 * size), expected;
  ASSERT_TRUE(IsOk(backend->WriteSlots(0, all)));
  all.resize(200 * size);  // never written
  std::vector<int32_t> slots(4100);
  for (int32_t& slot : slots) {
    slot = static_cast<int32_t>(random.Below(200));
    expected.insert(expected.end(), all.begin() + slot * size, all.begin() + (slot + 1) * size);
  }
  std::vector<float> gathered(expected.size(), 1);
  ASSERT_TRUE(IsOk(backend->GatherSlots(slots, gathered)));
  EXPECT_TRUE(gathered == expected);
  EXPECT_TRUE(IsOk(backend->GatherSlots({}, {})));
}

// The store does not grow here. Growing waits for the card, which would put the plans in order by itself.
TEST_P(BackendSuite, OverlappingPlansTakeEffectInOrder) {
  const BackendOptions options{.network = {.features = 2, .hidden = 3, .outputs = 2}, .window = 3, .max_rows = 20};
  Random random(1);
  BackendPair pair(GetParam().make(options).value(), options, kSlots, random);
  std::vector<OwnedOutput> expected;
  for (const auto& [rows, windows] : {std::pair{20, 8}, {20, 1}, {0, 0}, {5, 3}, {20, 0}, {0, 2}}) {
    const StepPlan plan = RandomPlan(options, random, kSlots, rows, windows);
    ASSERT_TRUE(IsOk(pair.tested().Submit(plan)));
    if (!expected.empty()) ExpectSameOutput(CollectFrom(pair.tested()), expected.back());
    expected.push_back(RunPlan(pair.reference(), plan));
  }
  ExpectSameOutput(CollectFrom(pair.tested()), expected.back());
  pair.ExpectSameState();
  pair.ExpectSameSlots(0, kSlots);
}

TEST_P(BackendSuite, GivesTheSameBitsOnEveryRun) {
  const BackendOptions options{
      .network = {.features = 3, .tokens = 1, .vocabulary = 4, .embedding = 2, .hidden = 9, .outputs = 2},
      .window = 32,
      .max_rows = 20,
      .max_windows = 5};
  const auto run = [&] {
    Random random(1);
    const std::unique_ptr<Backend> backend = GetParam().make(options).value();
    EXPECT_TRUE(IsOk(backend->Load(RandomState(options.network, random))));
    const OwnedOutput output = RunPlan(*backend, RandomPlan(options, random, kSlots, 20, 5));
    return std::pair(output, StateOf(*backend));
  };
  EXPECT_TRUE(run() == run());
}

Network BothWays(int hidden) {
  return {.features = 1,
          .tokens = 1,
          .vocabulary = 9,
          .embedding = 2,
          .hidden = hidden,
          .loss = Loss::kSampledSoftmax,
          .pooling = Pooling::kMax,
          .bidirectional = true,
          .dense = {3}};
}

void WithSequences(const BackendOptions& options, const std::function<void(BackendPair&, Random&)>& test) {
  SCOPED_TRACE(absl::StrCat("hidden ", options.network.hidden));
  absl::StatusOr<std::unique_ptr<Backend>> backend = SequenceSuite::GetParam().make(options);
  if (absl::IsUnimplemented(backend.status())) GTEST_SKIP() << backend.status();
  ASSERT_TRUE(IsOk(backend.status()));
  Random random(options.network.hidden);
  BackendPair pair(*std::move(backend), options, 0, random);
  test(pair, random);
  pair.ExpectSameState();
}

TEST_P(SequenceSuite, MatchesTheReferenceOnBothSidesOfEachKernelsLimits) {
  for (const int hidden : {32, 33, 64, 65, 128, 257}) {
    // Only the wide kernels take the last, on which their threads go round twice.
    if (hidden > 128 && GetParam().name == "fused") continue;
    const BackendOptions options{.network = BothWays(hidden), .window = 3};
    WithSequences(options, [&](BackendPair& pair, Random& random) {
      StepPlan plan = RandomSequencePlan(options, random, 1, 0);
      for (const int length : {3, 0, 1, 2}) AddSequenceWindow(options.network, random, length, plan);
      pair.Step(plan);
    });
  }
}

// Up and down again, so that plans run both in fresh memory and in what a fuller one left.
TEST_P(SequenceSuite, MatchesTheReferenceOnBothSidesOfEachBucketsLimits) {
  const BackendOptions options{.network = BothWays(2), .window = 8, .max_windows = 33};
  WithSequences(options, [&](BackendPair& pair, Random& random) {
    for (const int count : {32, 33, 32, 1}) {
      StepPlan plan = RandomSequencePlan(options, random, 0, 0, count);
      for (int i = 0; i < count; ++i) AddSequenceRow(options.network, random, 8, plan);
      for (int i = 0; i < count; ++i) AddSequenceWindow(options.network, random, 8, plan);
      pair.Step(plan);
    }
  });
}

// From 4,096 steps on, a bucket is no power of two. The second plan leaves the first one's steps in its padding.
TEST_P(SequenceSuite, MatchesTheReferenceInTheFinerBuckets) {
  BackendOptions options{.network = BothWays(1), .window = 520, .max_windows = 9};
  options.network.pooling = Pooling::kLast;
  options.network.bidirectional = false;
  WithSequences(options, [&](BackendPair& pair, Random& random) {
    for (const int count : {9, 8}) {
      StepPlan plan = RandomSequencePlan(options, random, 0, 0);
      for (int i = 0; i < count; ++i) AddSequenceWindow(options.network, random, 520, plan);
      pair.Step(plan);
    }
  });
}

TEST_P(SequenceSuite, ARowGivesTheSameBitsInAnyCompanyAndAPlanAfterAnyOther) {
  const BackendOptions options{.network = BothWays(5), .window = 9, .max_windows = 70};
  const auto run = [&](int others) {
    Random random(1);
    const std::unique_ptr<Backend> backend = GetParam().make(options).value();
    const TrainingState state = RandomState(options.network, random);
    StepPlan plan = RandomSequencePlan(options, random, 0, 6);
    AddSequenceRow(options.network, random, 9, plan);
    const std::vector<float> rows = RandomRows(random, 9, 4),
                             embedding = TableOf(*backend, options.network, Table::kEmbedding);
    RunPlan(*backend, RandomSequencePlan(options, random, 0, others));
    EXPECT_TRUE(IsOk(backend->Load(state)));
    WriteTable(*backend, options.network, Table::kOutput, rows);
    WriteTable(*backend, options.network, Table::kEmbedding, embedding);
    for (int i = 0; i < others; ++i) AddSequenceRow(options.network, random, i % 10, plan);
    OwnedOutput output = RunPlan(*backend, plan);
    output.rows.resize(1 + plan.candidates.size());
    return std::tuple(output, StateOf(*backend), TableOf(*backend, options.network, Table::kEmbedding));
  };
  EXPECT_TRUE(run(0) == run(70));
}

TEST_P(SequenceSuite, MovesMoreRowsThanItStagesAtOnceAndKeepsARowsLastMention) {
  const BackendOptions options{.network = BothWays(2)};
  WithSequences(options, [&](BackendPair& pair, Random& random) {
    std::vector<int32_t> rows(50);
    for (int32_t& row : rows) row = static_cast<int32_t>(random.Below(9));
    const std::vector<float> written = RandomRows(random, 50, 4);
    std::vector<float> read[2] = {written, written};
    for (Backend* backend : {&pair.tested(), &pair.reference()}) {
      EXPECT_TRUE(IsOk(backend->WriteRows(Table::kOutput, rows, written)));
      EXPECT_TRUE(IsOk(backend->ReadRows(Table::kOutput, rows, read[backend == &pair.tested() ? 0 : 1])));
    }
    EXPECT_EQ(read[0], read[1]);
  });
}

TEST_P(SequenceSuite, PassesTheCheckAtStartUpWhichLeavesNoTrace) {
  for (const Loss loss : {Loss::kHuber, Loss::kCrossEntropy, Loss::kLogistic, Loss::kSampledSoftmax}) {
    BackendOptions options{.network = BothWays(4), .window = 65536, .max_rows = 1 << 17, .max_windows = 65536};
    options.network.loss = loss;
    options.network.outputs = loss == Loss::kSampledSoftmax ? 0 : 2;
    const std::unique_ptr<Backend> backend = GetParam().make(options).value();
    const auto contents = [&] {
      return std::tuple(StateOf(*backend), TableOf(*backend, options.network, Table::kEmbedding),
                        TableOf(*backend, options.network, Table::kOutput));
    };
    const auto before = contents();
    EXPECT_TRUE(IsOk(CheckAgainstCpu(*backend, options)));
    EXPECT_TRUE(contents() == before);
  }
}

}  // namespace
}  // namespace tidemill
