#include "tests/compute/random_plans.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace tidemill {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

int32_t RandomToken(const Network& network, Random& random) {
  return static_cast<int32_t>(random.Below(network.vocabulary));
}

void AddInputs(const Network& network, Random& random, std::vector<float>& features, std::vector<int32_t>& tokens) {
  for (const float feature : RandomNumbers(random, network.features, 1.5)) features.push_back(feature);
  for (int i = 0; i < network.tokens; ++i) tokens.push_back(RandomToken(network, random));
}

std::vector<float> RandomTargets(const Network& network, Random& random) {
  std::vector<float> targets = RandomNumbers(random, network.outputs, 4);
  if (network.loss == Loss::kLogistic) {
    for (float& target : targets) target = std::clamp(target, 0.0F, 1.0F);
  }
  if (network.loss != Loss::kCrossEntropy) {
    for (float& target : targets) target = random.Below(5) == 0 ? kNan : target;
    return targets;
  }
  std::ranges::fill(targets, random.Below(5) == 0 ? kNan : 0);
  targets[random.Below(network.outputs)] += 0.75F;
  targets[random.Below(network.outputs)] += 0.25F;
  return targets;
}

}  // namespace

std::vector<float> RandomNumbers(Random& random, size_t count, double bound) {
  std::vector<float> numbers(count);
  for (float& number : numbers) number = static_cast<float>((2 * random.Uniform() - 1) * bound);
  return numbers;
}

TrainingState RandomState(const Network& network, Random& random) {
  const size_t dense = Layout(network).size;
  const size_t table = network.sequences() ? 0 : static_cast<size_t>(network.vocabulary) * network.embedding;
  const double bound = 2 / std::sqrt(network.hidden + 3);
  TrainingState state{.weights = {RandomNumbers(random, dense, bound), RandomNumbers(random, table)},
                      .averaged = RandomNumbers(random, dense, bound),
                      .first_moment = {RandomNumbers(random, dense, 0.003), RandomNumbers(random, table, 0.003)},
                      .second_moment = {RandomNumbers(random, dense, 1e-5), RandomNumbers(random, table, 1e-5)},
                      .updates = 1 + random.Below(20)};
  for (float& moment : state.second_moment.dense) moment += 2e-5F;
  for (float& moment : state.second_moment.embedding) moment += 2e-5F;
  return state;
}

int32_t AddRow(const Network& network, Random& random, PredictionRow row, StepPlan& plan) {
  plan.slots = std::max({plan.slots, row.from + 1, row.to + 1});
  plan.rows.push_back(row);
  AddInputs(network, random, plan.row_features, plan.row_tokens);
  return static_cast<int32_t>(plan.rows.size()) - 1;
}

void AddWindow(const BackendOptions& options, Random& random, int32_t start, int length, StepPlan& plan) {
  const Network& network = options.network;
  plan.slots = std::max(plan.slots, start + 1);
  plan.windows.push_back({start, length, static_cast<float>((0.5 + random.Uniform()) / options.window)});
  for (int step = 0; step < length; ++step) {
    AddInputs(network, random, plan.window_features, plan.window_tokens);
    for (const float target : RandomTargets(network, random)) plan.window_targets.push_back(target);
  }
  for (int step = length; step < options.window; ++step) {
    const bool odd = step % 2 == 1;
    const float infinity = std::numeric_limits<float>::infinity();
    plan.window_features.insert(plan.window_features.end(), network.features, odd ? kNan : infinity);
    plan.window_tokens.insert(plan.window_tokens.end(), network.tokens, odd ? -7 : 1 << 30);
    plan.window_targets.insert(plan.window_targets.end(), network.outputs, odd ? infinity : 1);
  }
}

StepPlan RandomPlan(const BackendOptions& options, Random& random, int slots, int rows, int windows) {
  StepPlan plan{.slots = slots, .learning_rate = 0.01F, .averaging = 0.25F, .return_window_outputs = true};
  std::vector<int32_t> unused(slots);
  std::iota(unused.begin(), unused.end(), 0);
  const auto take_slot = [&] {
    std::swap(unused[random.Below(unused.size())], unused.back());
    const int32_t slot = unused.back();
    unused.pop_back();
    return slot;
  };

  std::vector<int32_t> run_ends;
  for (int i = 0; i < rows; ++i) {
    PredictionRow row;
    size_t run = run_ends.size();
    if (run > 0 && random.Below(2) == 0) {
      // Early runs are picked more often, so a few grow long while many stay single.
      run = random.Below(1 + random.Below(1 + random.Below(run)));
      row.previous = run_ends[run];
      row.from = plan.rows[row.previous].to;
    } else {
      run_ends.emplace_back();
      if (random.Below(4) != 0) row.from = take_slot();
    }
    row.to = row.from == kZeroState || random.Below(3) == 0 ? take_slot() : row.from;
    run_ends[run] = AddRow(options.network, random, row, plan);
  }

  for (int i = 0; i < windows; ++i) {
    const int32_t start = random.Below(4) == 0 ? kZeroState : static_cast<int32_t>(random.Below(slots));
    const int length = random.Below(2) == 0 ? options.window : 1 + static_cast<int>(random.Below(options.window));
    AddWindow(options, random, start, length, plan);
  }
  return plan;
}

void AddSequenceRow(const Network& network, Random& random, int length, StepPlan& plan) {
  plan.rows.push_back({.length = length});
  for (int step = 0; step < length; ++step) AddInputs(network, random, plan.row_features, plan.row_tokens);
  if (network.loss == Loss::kSampledSoftmax) plan.row_next.push_back(RandomToken(network, random));
}

void AddSequenceWindow(const Network& network, Random& random, int length, StepPlan& plan) {
  plan.windows.push_back({.length = length, .weight = static_cast<float>((0.5 + random.Uniform()) / 4)});
  for (int step = 0; step < length; ++step) AddInputs(network, random, plan.window_features, plan.window_tokens);
  if (network.loss == Loss::kSampledSoftmax) plan.window_next.push_back(RandomToken(network, random));
  for (const float target : RandomTargets(network, random)) plan.window_targets.push_back(target);
}

StepPlan RandomSequencePlan(const BackendOptions& options, Random& random, int rows, int windows, int drawn) {
  const Network& network = options.network;
  StepPlan plan{.learning_rate = 0.01F, .averaging = 0.25F, .return_window_outputs = true};
  const auto length = [&] {
    return random.Below(3) == 0 ? options.window : static_cast<int>(random.Below(options.window + 1));
  };
  for (int i = 0; i < rows; ++i) AddSequenceRow(network, random, length(), plan);
  for (int i = 0; i < windows; ++i) AddSequenceWindow(network, random, length(), plan);
  for (int i = 0; i < drawn && network.loss == Loss::kSampledSoftmax; ++i) {
    plan.candidates.push_back(RandomToken(network, random));
    plan.negatives.push_back(RandomToken(network, random));
  }
  return plan;
}

std::vector<float> RandomRows(Random& random, int count, int width) {
  std::vector<float> values;
  for (int row = 0; row < count; ++row) {
    for (const float weight : RandomNumbers(random, width)) values.push_back(weight);
    for (const float moment : RandomNumbers(random, width, 0.003)) values.push_back(moment);
    for (const float moment : RandomNumbers(random, width, 1e-5)) values.push_back(moment + 2e-5F);
  }
  return values;
}

}  // namespace tidemill
