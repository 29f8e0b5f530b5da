// What the back-end suite takes on trust: the reference's gradient and update, and the checks that all back ends share.

#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "compute/guard/call_checker.h"
#include "compute/reference/reference_backend.h"
#include "compute/reference/reference_lstm.h"
#include "compute/reference/reference_sequence.h"
#include "tests/compute/backend_pair.h"
#include "tests/compute/random_plans.h"

namespace tidemill {
namespace {

using testing::HasSubstr;

BackendOptions Tiny() {
  return {
      .network = {.features = 2, .tokens = 2, .vocabulary = 9, .embedding = 2, .hidden = 3, .layers = 2, .outputs = 4},
      .window = 5,
      .max_rows = 4,
      .max_windows = 2};
}

// The slope by one weight of the loss that `evaluate` returns.
double Difference(const std::function<double(ReferenceGradient&)>& evaluate, float& weight) {
  ReferenceGradient unused;
  const float middle = weight;
  const double high = weight = middle + 1e-5F;
  const double above = evaluate(unused);
  const double low = weight = middle - 1e-5F;
  const double below = evaluate(unused);
  weight = middle;
  return (above - below) / (high - low);
}

// Every fault must be refused for its cause, and leave the checker as it was.
using Faults = std::vector<std::pair<const char*, std::function<void(StepPlan&)>>>;
void ExpectRefusals(const BackendOptions& options, const StepPlan& good, const Faults& faults) {
  CallChecker checker(options);
  for (const auto& [cause, spoil] : faults) {
    StepPlan plan = good;
    spoil(plan);
    EXPECT_THAT(checker.Submit(plan).status().ToString(), HasSubstr(cause));
    EXPECT_TRUE(IsOk(checker.Submit(good).status())) << "after " << cause;
    EXPECT_TRUE(IsOk(checker.Collect().status()));
  }
}

TEST(Reference, GradientMatchesFiniteDifferences) {
  for (const Loss loss : {Loss::kHuber, Loss::kSquared, Loss::kCrossEntropy}) {
    BackendOptions options = Tiny();
    options.network.loss = loss;
    const Network& network = options.network;
    Random random(1);
    Parameters weights = RandomState(network, random).weights;
    const std::vector<float> start = RandomNumbers(random, network.state_size());
    StepPlan plan;
    AddWindow(options, random, kZeroState, options.window, plan);

    const auto evaluate = [&](ReferenceGradient& gradient) {
      ReferenceLstm lstm(network, weights.dense, weights.embedding, start);
      for (size_t step = 0; step < options.window; ++step) {
        lstm.Step(&plan.window_features[step * network.features], &plan.window_tokens[step * network.tokens]);
      }
      return lstm.Backpropagate(plan.window_targets.data(), 0.7, gradient);
    };
    ReferenceGradient gradient;
    ASSERT_GT(evaluate(gradient), 0);
    for (size_t i = 0; i < weights.dense.size(); ++i) {
      EXPECT_NE(gradient.dense[i], 0) << i;
      EXPECT_NEAR(gradient.dense[i], Difference(evaluate, weights.dense[i]), 1e-7) << i;
    }
    for (int i = 0; i < weights.embedding.size(); ++i) {
      const auto row = gradient.embedding.find(i / network.embedding);
      const double slope = row == gradient.embedding.end() ? 0 : row->second[i % network.embedding];
      EXPECT_NEAR(slope, Difference(evaluate, weights.embedding[i]), 1e-7) << i;
    }
  }
}

void ExpectSequenceGradient(const Network& network) {
  Random random(3);
  std::vector<float> dense = RandomState(network, random).weights.dense;
  // Large biases keep ReLU from hiding all that lies below it.
  for (const Layout::Dense& layer : Layout(network).dense) dense[layer.bias.offset] = 3;
  ReferenceTables tables(network, 0);
  std::vector<std::tuple<Table, int32_t, int>> entries;
  for (const Table table : {Table::kEmbedding, Table::kOutput}) {
    for (int i = 0; i < network.vocabulary * network.table_width(table); ++i) {
      entries.emplace_back(table, i % network.vocabulary, i / network.vocabulary);
      tables.Row(table, i % network.vocabulary)[i / network.vocabulary] = RandomNumbers(random, 1)[0];
    }
  }
  StepPlan plan;
  AddSequenceWindow(network, random, 4, plan);
  const std::vector<float> targets = {0.25F, 0, 0.75F, network.loss == Loss::kCrossEntropy ? 0 : NAN};
  const auto scored = network.outputs == 0 ? std::vector<int32_t>{2, 5, 2, 0, 5} : std::vector<int32_t>();
  const auto evaluate = [&](ReferenceGradient& gradient) {
    ReferenceSequence sequence(network, dense, tables);
    sequence.Forward(4, plan.window_features.data(), plan.window_tokens.data(), scored);
    return sequence.Backpropagate(targets.data(), 0.7, gradient);
  };

  ReferenceGradient gradient;
  ASSERT_GT(evaluate(gradient), 0);
  EXPECT_LT(std::ranges::count(gradient.dense, 0), dense.size() / 4);
  for (size_t i = 0; i < dense.size(); ++i) EXPECT_NEAR(gradient.dense[i], Difference(evaluate, dense[i]), 1e-7) << i;
  for (const auto& [table, token, column] : entries) {
    const ReferenceGradient::Rows& rows = table == Table::kOutput ? gradient.output : gradient.embedding;
    EXPECT_NEAR(rows.contains(token) ? rows.at(token)[column] : 0,
                Difference(evaluate, tables.Row(table, token)[column]), 1e-7);
  }
}

TEST(Reference, SequenceGradientMatchesFiniteDifferences) {
  for (const Loss loss : {Loss::kSquared, Loss::kCrossEntropy, Loss::kLogistic, Loss::kSampledSoftmax}) {
    for (const Pooling pooling : {Pooling::kLast, Pooling::kMax}) {
      Network network = Tiny().network;
      network.loss = loss;
      network.outputs = loss == Loss::kSampledSoftmax ? 0 : 4;
      network.pooling = pooling;
      ExpectSequenceGradient(network);
      network.bidirectional = true;
      network.dense = {4, 3};
      ExpectSequenceGradient(network);
    }
  }
}

// With a head of zeros the outputs are 0, so the loss and the head's bias can be worked out on paper.
TEST(Reference, FirstStepMatchesHandCalculation) {
  struct Case {
    Loss loss;
    Optimizer::Kind kind;
    std::vector<float> targets;
    double value;
    std::vector<float> bias;
  };
  for (const Case& test : {Case{Loss::kHuber, Optimizer::Kind::kSgd, {1, -5}, 0.5 + 8, {0.1F, -0.2F}},
                           Case{Loss::kSquared, Optimizer::Kind::kSgd, {NAN, -5}, 12.5, {0, -0.5F}},
                           Case{Loss::kCrossEntropy, Optimizer::Kind::kSgd, {0, 1}, std::log(2), {-0.05F, 0.05F}},
                           Case{Loss::kHuber, Optimizer::Kind::kAdamW, {1, -5}, 0.5 + 8, {0.1F, -0.1F}}}) {
    const BackendOptions options{.network = {.features = 1, .hidden = 1, .outputs = 2, .loss = test.loss},
                                 .optimizer = {.kind = test.kind, .clip = 0},
                                 .window = 1};
    const std::unique_ptr<Backend> backend = MakeReferenceBackend(options).value();
    const StepPlan plan{.windows = {{.length = 1, .weight = 1}},
                        .window_features = {0.5F},
                        .window_targets = test.targets,
                        .learning_rate = 0.1F};
    EXPECT_NEAR(RunPlan(*backend, plan).loss, test.value, 1e-6);
    const TrainingState state = StateOf(*backend);
    EXPECT_TRUE(AllClose(std::span(state.weights.dense).last(2), test.bias, 1e-7));
    // The forget gate's bias starts at 1 and only decays.
    EXPECT_FLOAT_EQ(state.weights.dense[Layout(options.network).layers[0].bias_ih.offset + 1], 0.99F);
  }
}

TEST(AllClose, PassesNothingThatIsNotFinite) {
  const std::vector<float> values = {NAN, INFINITY, 1};
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) {
      EXPECT_EQ(static_cast<bool>(AllClose({&values[i], 1}, {&values[j], 1}, 1e30)), i == 2 && j == 2);
    }
  }
}

TEST(CallChecker, SaysWhatIsWrongWithAPlan) {
  const BackendOptions options = Tiny();
  Random random(2);
  StepPlan good{.slots = 5};
  for (const PredictionRow row : {PredictionRow{0, 1}, {2, 2}, {1, 1, 0}, {kZeroState, 3}}) {
    AddRow(options.network, random, row, good);
  }
  AddWindow(options, random, 4, 2, good);

  const Faults faults = {
      {"slots is 2147483647; it must be from 0 to 715827882", [](StepPlan& plan) { plan.slots = INT32_MAX; }},
      {"number of rows is 5", [](StepPlan& plan) { plan.rows.push_back({4, 4}); }},
      {"row_features", [](StepPlan& plan) { plan.row_features.pop_back(); }},
      {"row_tokens", [](StepPlan& plan) { plan.row_tokens.push_back(0); }},
      {"from slot -2", [](StepPlan& plan) { plan.rows[1].from = -2; }},
      {"from slot 5", [](StepPlan& plan) { plan.rows[1].from = 5; }},
      {"to slot -1", [](StepPlan& plan) { plan.rows[1].to = kZeroState; }},
      {"to slot 5", [](StepPlan& plan) { plan.rows[1].to = 5; }},
      {"follows row 1", [](StepPlan& plan) { plan.rows[1].previous = 1; }},
      {"follows row -2", [](StepPlan& plan) { plan.rows[1].previous = -2; }},
      {"follows row 0", [](StepPlan& plan) { plan.rows[3] = {1, 3, 0}; }},
      {"did not write", [](StepPlan& plan) { plan.rows[2].from = 0; }},
      {"shares a slot", [](StepPlan& plan) { plan.rows[3].to = 0; }},
      {"shares a slot", [](StepPlan& plan) { plan.rows[3].from = 2; }},
      {"token -1", [](StepPlan& plan) { plan.row_tokens.back() = -1; }},
      {"token 9", [](StepPlan& plan) { plan.window_tokens[3] = 9; }},
      {"number of windows", [](StepPlan& plan) { plan.windows.resize(3); }},
      {"window_features", [](StepPlan& plan) { plan.window_features.clear(); }},
      {"window_tokens", [](StepPlan& plan) { plan.window_tokens.clear(); }},
      {"window_targets", [](StepPlan& plan) { plan.window_targets.clear(); }},
      {"start slot is 5", [](StepPlan& plan) { plan.windows[0].start = 5; }},
      {"length is 0", [](StepPlan& plan) { plan.windows[0].length = 0; }},
      {"length is 6", [](StepPlan& plan) { plan.windows[0].length = 6; }},
      {"learning_rate", [](StepPlan& plan) { plan.learning_rate = NAN; }},
      {"averaging", [](StepPlan& plan) { plan.averaging = 1.5F; }},
  };
  ExpectRefusals(options, good, faults);
}

TEST(CallChecker, SaysWhatIsWrongWithASequencePlan) {
  BackendOptions options = Tiny();
  options.network.pooling = Pooling::kLast;
  options.network.loss = Loss::kSampledSoftmax;
  options.network.outputs = 0;
  options.window = options.max_rows = options.max_windows = 65536;
  ASSERT_TRUE(IsOk(Check(options)));
  Random random(2);
  StepPlan good{.candidates = {1}, .negatives = {2}};
  for (const int length : {3, 0}) {
    AddSequenceRow(options.network, random, length, good);
    AddSequenceWindow(options.network, random, length, good);
  }
  const Faults faults = {
      {"row's length is -1", [](StepPlan& plan) { plan.rows[1].length = -1; }},
      {"window's length is 65537", [](StepPlan& plan) { plan.windows[0].length = 65537; }},
      {"rows have 4294967296 steps", [](StepPlan& plan) { plan.rows.assign(65536, {.length = 65536}); }},
      {"windows have 65536000 steps", [](StepPlan& plan) { plan.windows.assign(1000, {.length = 65536}); }},
      {"row_features", [](StepPlan& plan) { plan.row_features.pop_back(); }},
      {"window_tokens", [](StepPlan& plan) { plan.window_tokens.push_back(0); }},
      {"window_targets", [](StepPlan& plan) { plan.window_targets.push_back(0); }},
      {"row_next", [](StepPlan& plan) { plan.row_next.pop_back(); }},
      {"window_next", [](StepPlan& plan) { plan.window_next.clear(); }},
      {"candidates is 4097", [](StepPlan& plan) { plan.candidates.resize(kMaxCandidates + 1); }},
      {"negatives is 4097", [](StepPlan& plan) { plan.negatives.resize(kMaxCandidates + 1); }},
      {"token 9", [](StepPlan& plan) { plan.row_tokens.back() = 9; }},
      {"token 10", [](StepPlan& plan) { plan.window_tokens.back() = 10; }},
      {"token 11", [](StepPlan& plan) { plan.row_next.back() = 11; }},
      {"token 12", [](StepPlan& plan) { plan.window_next.back() = 12; }},
      {"token -1", [](StepPlan& plan) { plan.candidates.back() = -1; }},
      {"token -2", [](StepPlan& plan) { plan.negatives.back() = -2; }},
  };
  ExpectRefusals(options, good, faults);
}

TEST(CallChecker, SaysWhatIsWrongWithTheOptions) {
  const Network network = Tiny().network;
  EXPECT_THAT(Check(BackendOptions{}).ToString(), HasSubstr("features"));
  EXPECT_THAT(Check({.network = network, .threads = -1}).ToString(), HasSubstr("threads is -1"));
  EXPECT_THAT(Check({.network = network, .optimizer = {.beta2 = 1}}).ToString(), HasSubstr("beta2"));
  EXPECT_THAT(Check({.network = network, .optimizer = {.clip = NAN}}).ToString(), HasSubstr("clip"));
  EXPECT_THAT(Check({.network = network, .window = 65536, .max_windows = 65536}).ToString(), HasSubstr("smaller"));
}

}  // namespace
}  // namespace tidemill
