#include "tests/compute/sequence_suite.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "compute/reference/reference_backend.h"
#include "tests/compute/backend_pair.h"
#include "tests/compute/random_plans.h"

namespace tidemill {
namespace {

constexpr Table kTables[] = {Table::kEmbedding, Table::kOutput};

BackendOptions For(const Network& network, int window = 6) {
  return {.network = network, .window = window, .max_rows = 200, .max_windows = 200};
}

// The networks of this file have sizes on either side of every vector, warp and tile width.
BackendOptions Text() {
  return For({.tokens = 1,
              .vocabulary = 40,
              .embedding = 19,
              .hidden = 17,
              .outputs = 1,
              .loss = Loss::kLogistic,
              .pooling = Pooling::kMax,
              .bidirectional = true,
              .dense = {9}});
}

BackendOptions NextToken() {
  return For({.tokens = 1,
              .vocabulary = 90,
              .embedding = 8,
              .hidden = 16,
              .loss = Loss::kSampledSoftmax,
              .pooling = Pooling::kLast},
             2);
}

BackendOptions Mixed() {
  return For({.features = 3,
              .tokens = 2,
              .vocabulary = 11,
              .embedding = 3,
              .hidden = 5,
              .layers = 3,
              .outputs = 2,
              .pooling = Pooling::kMax,
              .bidirectional = true,
              .dense = {20, 7}});
}

// Calls `test` with a fresh pair, unless the back end does not serve that network.
void WithPair(const BackendOptions& options, const std::function<void(BackendPair&, Random&)>& test) {
  SCOPED_TRACE(testing::Message() << "the network of hidden " << options.network.hidden);
  absl::StatusOr<std::unique_ptr<Backend>> made = SequenceSuite::GetParam().make(options);
  if (absl::IsUnimplemented(made.status())) GTEST_SKIP() << made.status();
  ASSERT_TRUE(IsOk(made.status()));
  Random random(options.network.hidden);
  BackendPair pair(*std::move(made), options, 0, random);
  test(pair, random);
}

void WithEachKind(const std::function<void(const BackendOptions&, BackendPair&, Random&)>& test) {
  for (const BackendOptions& options : {Text(), NextToken(), Mixed()}) {
    WithPair(options, [&](BackendPair& pair, Random& random) { test(options, pair, random); });
  }
}

void MatchesTheReference(BackendOptions options) {
  const Network& network = options.network;
  WithPair(options, [&](BackendPair& pair, Random& random) {
    for (const int rows : {1, 30}) pair.Step(RandomSequencePlan(options, random, rows, 0));
    for (const int windows : {9, 1, 3}) EXPECT_TRUE(pair.Step(RandomSequencePlan(options, random, 2, windows)).updated);
    pair.ExpectSameState();
  });

  // With these, the first moment is the gradient itself.
  options.optimizer = {.beta1 = 0, .clip = 0};
  WithPair(options, [&](BackendPair& pair, Random& random) {
    TrainingState state = RandomState(network, random);
    state.first_moment = InitialState(network, 0).first_moment;
    pair.Load(state);
    EXPECT_GT(pair.Step(RandomSequencePlan(options, random, 0, 7)).gradient_norm, 0);
    pair.ExpectSameState();
  });
}

TEST_P(SequenceSuite, MatchesTheReferenceWithOneOfEverything) {
  MatchesTheReference(
      For({.features = 1, .hidden = 1, .outputs = 1, .loss = Loss::kSquared, .pooling = Pooling::kLast}));
}

TEST_P(SequenceSuite, MatchesTheReferenceOnText) { MatchesTheReference(Text()); }

TEST_P(SequenceSuite, MatchesTheReferenceOnTheNextToken) { MatchesTheReference(NextToken()); }

TEST_P(SequenceSuite, MatchesTheReferenceWithThreeLayersFeaturesAndTokens) { MatchesTheReference(Mixed()); }

TEST_P(SequenceSuite, MatchesTheReferenceWithClassesAndBothFinalStates) {
  MatchesTheReference(For({.features = 7,
                           .hidden = 33,
                           .layers = 2,
                           .outputs = 19,
                           .loss = Loss::kCrossEntropy,
                           .pooling = Pooling::kLast,
                           .bidirectional = true},
                          4));
}

TEST_P(SequenceSuite, MatchesTheReferenceWithManyFeaturesAndOutputs) {
  MatchesTheReference(For(
      {.features = 300, .hidden = 32, .outputs = 70, .loss = Loss::kLogistic, .pooling = Pooling::kMax, .dense = {130}},
      3));
}

TEST_P(SequenceSuite, MatchesTheReferenceWithScoresAboveEveryKindOfLayer) {
  MatchesTheReference(For({.features = 1,
                           .tokens = 1,
                           .vocabulary = 7,
                           .embedding = 70,
                           .hidden = 6,
                           .layers = 2,
                           .loss = Loss::kSampledSoftmax,
                           .pooling = Pooling::kMax,
                           .bidirectional = true,
                           .dense = {67}}));
  MatchesTheReference(For({.features = 2,
                           .vocabulary = 7,
                           .hidden = 7,
                           .loss = Loss::kSampledSoftmax,
                           .pooling = Pooling::kLast,
                           .bidirectional = true}));
}

TEST_P(SequenceSuite, MatchesTheReferenceWithManyOrLongSequences) {
  for (BackendOptions options : {Text(), NextToken(), Mixed()}) {
    for (const auto& [window, count] : {std::pair{3, 150}, {130, 3}}) {
      options.window = window;
      WithPair(options, [&](BackendPair& pair, Random& random) {
        pair.Step(RandomSequencePlan(options, random, count, count));
        pair.ExpectSameState();
      });
    }
  }
}

TEST_P(SequenceSuite, ScoresAnyNumberOfCandidatesAndNegatives) {
  WithPair(NextToken(), [](BackendPair& pair, Random& random) {
    for (const int drawn : {64, 0, kMaxCandidates, 1, 79}) {
      EXPECT_EQ(pair.Step(RandomSequencePlan(NextToken(), random, 3, 4, drawn)).rows.size(), 3 * (1 + drawn));
    }
    pair.ExpectSameState();
  });
}

TEST_P(SequenceSuite, SequencesMayAllBeEmptyAndAPlanMayHaveNone) {
  WithEachKind([](BackendOptions options, BackendPair& pair, Random& random) {
    pair.Step(RandomSequencePlan(options, random, 4, 4));
    EXPECT_EQ(pair.Step(RandomSequencePlan(options, random, 0, 0)), OwnedOutput{});
    options.window = 0;
    EXPECT_TRUE(pair.Step(RandomSequencePlan(options, random, 3, 3)).updated);
    pair.ExpectSameState();
  });
}

TEST_P(SequenceSuite, OfEqualStepsTheEarliestGetsTheGradient) {
  // With no recurrent weights and the forget gate shut, tokens of equal weights give equal steps.
  const BackendOptions options = Text();
  WithPair(options, [&](BackendPair& pair, Random& random) {
    TrainingState state = RandomState(options.network, random);
    const Layout layout(options.network);
    for (const Layout::Layer& layer : {layout.layers[0], layout.reverse[0]}) {
      std::fill_n(&state.weights.dense[layer.weight_hh.offset], layer.weight_hh.size(), 0.0F);
      std::fill_n(&state.weights.dense[layer.bias_hh.offset + 17], 17, -100.0F);
    }
    pair.Load(state);
    std::vector<float> table = RandomRows(random, 40, 19);
    for (const size_t token : {1, 2}) std::copy_n(table.begin(), 19, &table[token * 3 * 19]);
    pair.Load(Table::kEmbedding, table);
    pair.Step({.windows = {{.length = 3, .weight = 1}},
               .window_tokens = {1, 0, 2},
               .window_targets = {1},
               .learning_rate = 0.01F});
    pair.ExpectSameState();
  });
}

TEST_P(SequenceSuite, StartsFromTheSeedAndTakesItsLimitsAsMereLimits) {
  BackendOptions options = NextToken();
  options.network.vocabulary = 100'000;
  options.seed = 7;
  options.max_rows = 1 << 17;
  options.window = options.max_windows = 65536;
  const absl::StatusOr<std::unique_ptr<Backend>> backend = GetParam().make(options);
  if (absl::IsUnimplemented(backend.status())) GTEST_SKIP() << backend.status();
  ASSERT_TRUE(IsOk(backend.status()));
  EXPECT_TRUE(StateOf(**backend) == InitialState(options.network, 7));
  for (const Table table : kTables) {
    const size_t width = options.network.table_width(table);
    std::vector<float> expected(6 * width);
    InitialRow(table, 7, 99'999, std::span(expected).first(width));
    InitialRow(table, 7, 3, std::span(expected).subspan(3 * width, width));
    std::vector<float> values(6 * width, NAN);
    EXPECT_TRUE(IsOk((*backend)->ReadRows(table, std::vector<int32_t>{99'999, 3}, values)));
    EXPECT_EQ(values, expected);
  }
  // The second step reads rows that the first moved, beside fresh ones.
  const std::unique_ptr<Backend> reference = MakeReferenceBackend(options).value();
  Random random(1);
  StepPlan plan = RandomSequencePlan(For(options.network), random, 0, 5);
  for (int step = 0; step < 2; ++step) {
    AddSequenceRow(options.network, random, 3, plan);
    plan.candidates = plan.window_next;
    ExpectSameOutput(RunPlan(**backend, plan), RunPlan(*reference, plan));
  }
}

TEST_P(SequenceSuite, FollowsEachOptimizerWithAndWithoutClipping) {
  for (const Optimizer::Kind kind : {Optimizer::Kind::kAdamW, Optimizer::Kind::kSgd}) {
    for (const float clip : {0.0F, 0.05F}) {
      BackendOptions options = NextToken();
      options.optimizer = {kind, 0.8F, 0.9F, 1e-3F, 0.3F, clip};
      WithPair(options, [&](BackendPair& pair, Random& random) {
        for (int step = 0; step < 2; ++step) {
          EXPECT_GT(pair.Step(RandomSequencePlan(options, random, 0, 5)).gradient_norm, 0.05F);
        }
        pair.ExpectSameState();
      });
    }
  }
}

TEST_P(SequenceSuite, RowsFollowTheAverageAsItsRateChanges) {
  WithPair(Text(), [](BackendPair& pair, Random& random) {
    for (const float averaging : {0.0F, 1.0F, 1.0F, 0.0F, 0.5F, 1.0F, 0.5F, 1.0F}) {
      StepPlan plan = RandomSequencePlan(Text(), random, 3, 3);
      plan.averaging = averaging;
      pair.Step(plan);
      pair.ExpectSameState();
    }
    pair.Load(RandomState(Text().network, random));
    pair.Step(RandomSequencePlan(Text(), random, 3, 0));
  });
}

TEST_P(SequenceSuite, TouchesOnlyTheRowsThatTheWindowsUse) {
  const Network network = NextToken().network;
  WithPair(NextToken(), [&](BackendPair& pair, Random& random) {
    for (const Table table : kTables) {
      const std::vector<float> before = TableOf(pair.tested(), network, table);
      const StepPlan plan = RandomSequencePlan(NextToken(), random, 20, 6);
      pair.Step(plan);
      const std::vector<float> after = TableOf(pair.tested(), network, table);
      std::set<int32_t> used(plan.window_tokens.begin(), plan.window_tokens.end());
      if (table == Table::kOutput) {
        used = {plan.window_next.begin(), plan.window_next.end()};
        used.insert(plan.negatives.begin(), plan.negatives.end());
      }
      std::set<int32_t> changed;
      for (int i = 0; i < before.size(); ++i) {
        if (before[i] != after[i]) changed.insert(i / (3 * network.table_width(table)));
      }
      EXPECT_EQ(changed, used);
    }
  });
}

TEST_P(SequenceSuite, MissingTargetsHaveNoLossAndLargeLogitsAFiniteOne) {
  for (const Loss loss : {Loss::kHuber, Loss::kCrossEntropy, Loss::kLogistic}) {
    BackendOptions options = Mixed();
    options.network.loss = loss;
    WithPair(options, [&](BackendPair& pair, Random& random) {
      StepPlan plan = RandomSequencePlan(options, random, 0, 2);
      plan.window_targets.assign(4, NAN);
      plan.return_window_outputs = false;
      EXPECT_EQ(pair.Step(plan), OwnedOutput{.updated = true});
      pair.ExpectSameState();

      TrainingState state = RandomState(options.network, random);
      state.weights.dense.back() = 300;
      state.weights.dense[state.weights.dense.size() - 2] = -300;
      pair.Load(state);
      plan.window_targets = {1, 0, 0, 1};
      EXPECT_GT(pair.Step(plan).loss, 50);
    });
  }
}

TEST_P(SequenceSuite, ANanShowsInItsOwnRowStopsAnUpdateAndLeavesNoTrace) {
  const BackendOptions options = Mixed();
  WithPair(options, [&](BackendPair& pair, Random& random) {
    const TrainingState before = StateOf(pair.tested());
    const std::vector<float> table = TableOf(pair.tested(), options.network, Table::kEmbedding);
    for (const bool in_weight : {false, true}) {
      StepPlan plan = RandomSequencePlan(options, random, 4, 4);
      AddSequenceRow(options.network, random, 6, plan);
      AddSequenceWindow(options.network, random, 6, plan);
      plan.row_features.back() = NAN;
      plan.window_targets.back() = 1;
      (in_weight ? plan.windows.back().weight : plan.window_features.back()) = NAN;
      const OwnedOutput output = RunPlan(pair.tested(), plan);
      const OwnedOutput expected = RunPlan(pair.reference(), plan);
      ASSERT_EQ(output.rows.size(), 10);
      EXPECT_TRUE(AllClose(std::span(output.rows).first(8), std::span(expected.rows).first(8), 2e-5));
      EXPECT_TRUE(std::isnan(output.rows[8]));
      EXPECT_FALSE(output.updated);
      EXPECT_TRUE(StateOf(pair.tested()) == before);
      EXPECT_TRUE(TableOf(pair.tested(), options.network, Table::kEmbedding) == table);
    }
    for (const int count : {1, 8}) EXPECT_TRUE(pair.Step(RandomSequencePlan(options, random, count, count)).updated);
    pair.ExpectSameState();
  });
}

TEST_P(SequenceSuite, TwoPlansMayBeOutstandingWhileTheBuffersGrow) {
  WithEachKind([](const BackendOptions& options, BackendPair& pair, Random& random) {
    OwnedOutput expected;
    for (int step = 0; step < 4; ++step) {
      const StepPlan plan = RandomSequencePlan(options, random, 1 << (2 * step), 1 + 5 * step, 1 << step);
      ASSERT_TRUE(IsOk(pair.tested().Submit(plan)));
      if (step > 0) ExpectSameOutput(CollectFrom(pair.tested()), expected);
      expected = RunPlan(pair.reference(), plan);
    }
    ExpectSameOutput(CollectFrom(pair.tested()), expected);
    pair.ExpectSameState();
  });
}

TEST_P(SequenceSuite, ASnapshotAndTheTablesLetAnotherBackEndCarryOn) {
  WithEachKind([](const BackendOptions& options, BackendPair& pair, Random& random) {
    pair.Step(RandomSequencePlan(options, random, 3, 5));
    const std::unique_ptr<Backend> successor = GetParam().make(options).value();
    for (const Table table : kTables) {
      WriteTable(*successor, options.network, table, TableOf(pair.tested(), options.network, table));
    }
    ASSERT_TRUE(IsOk(successor->Load(StateOf(pair.tested()))));
    for (int step = 0; step < 2; ++step) {
      const StepPlan plan = RandomSequencePlan(options, random, 3, 5);
      ExpectSameOutput(RunPlan(*successor, plan), pair.Step(plan));
    }
  });
}

TEST_P(SequenceSuite, RefusesABadCallAndCarriesOn) {
  WithPair(Text(), [](BackendPair& pair, Random& random) {
    Backend& backend = pair.tested();
    const StepPlan good = RandomSequencePlan(Text(), random, 3, 3);
    StepPlan bad = good;
    bad.negatives = {1};
    EXPECT_TRUE(absl::IsInvalidArgument(backend.Submit(bad)));
    std::vector<float> values(57);
    const std::vector<int32_t> row = {39};
    EXPECT_TRUE(absl::IsInvalidArgument(backend.WriteRows(Table::kEmbedding, std::vector<int32_t>{40}, values)));
    EXPECT_TRUE(absl::IsInvalidArgument(backend.ReadRows(Table::kEmbedding, row, std::span(values).first(19))));
    EXPECT_TRUE(absl::IsInvalidArgument(backend.ReadRows(Table::kOutput, row, {})));
    EXPECT_TRUE(absl::IsFailedPrecondition(backend.ReadSlots(0, values)));

    ASSERT_TRUE(IsOk(backend.Submit(good)));
    EXPECT_TRUE(absl::IsFailedPrecondition(backend.ReadRows(Table::kEmbedding, row, values)));
    EXPECT_TRUE(absl::IsFailedPrecondition(backend.WriteRows(Table::kEmbedding, row, values)));
    ExpectSameOutput(CollectFrom(backend), RunPlan(pair.reference(), good));
    pair.ExpectSameState();
  });
}

}  // namespace
}  // namespace tidemill
