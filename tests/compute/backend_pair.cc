#include "tests/compute/backend_pair.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compute/reference/reference_backend.h"
#include "tests/compute/random_plans.h"

namespace tidemill {
namespace {

// For outputs and states, which are of the order of 1.
constexpr double kTolerance = 2e-5;

double LargestChange(std::span<const float> before, std::span<const float> after) {
  double largest = 0;
  for (size_t i = 0; i < before.size(); ++i) largest = std::max<double>(largest, std::abs(after[i] - before[i]));
  return largest;
}

void ExpectSameChange(const char* part, const std::vector<Tensor>& tensors, std::span<const float> before,
                      std::span<const float> actual, std::span<const float> expected) {
  ASSERT_EQ(actual.size(), expected.size()) << part;
  // The floor is for a small tensor whose terms happen to cancel.
  const double floor = 2e-6 * LargestChange(before, expected);
  for (const Tensor& tensor : tensors) {
    const auto cut = [&](std::span<const float> all) { return all.subspan(tensor.offset, tensor.size()); };
    EXPECT_TRUE(AllClose(cut(actual), cut(expected), floor + 2e-4 * LargestChange(cut(before), cut(expected))))
        << part << " of " << tensor.name;
  }
}

std::vector<int32_t> AllRows(const Network& network, Table table) {
  std::vector<int32_t> rows(network.sequences() && network.table_width(table) > 0 ? network.vocabulary : 0);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

// Of [rows, 3, width], one of the three.
std::vector<float> PartOf(const std::vector<float>& values, size_t width, int part) {
  std::vector<float> numbers;
  for (size_t at = part * width; at < values.size(); at += 3 * width) {
    numbers.insert(numbers.end(), &values[at], &values[at] + width);
  }
  return numbers;
}

}  // namespace

testing::AssertionResult IsOk(const absl::Status& status) {
  return status.ok() ? testing::AssertionSuccess() : testing::AssertionFailure() << status.ToString();
}

testing::AssertionResult AllClose(std::span<const float> actual, std::span<const float> expected, double tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " numbers, not " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const double error = std::abs(static_cast<double>(actual[i]) - expected[i]);
    if (std::isfinite(error) && error <= tolerance + 1e-6 * std::abs(expected[i])) continue;
    return testing::AssertionFailure() << "number " << i << " of " << actual.size() << " is " << actual[i] << ", not "
                                       << expected[i] << " within " << tolerance;
  }
  return testing::AssertionSuccess();
}

OwnedOutput CollectFrom(Backend& backend) {
  const absl::StatusOr<StepOutput> output = backend.Collect();
  EXPECT_TRUE(IsOk(output.status()));
  if (!output.ok()) return {};
  return {.rows = {output->row_outputs.begin(), output->row_outputs.end()},
          .windows = {output->window_outputs.begin(), output->window_outputs.end()},
          .loss = output->loss,
          .gradient_norm = output->gradient_norm,
          .updated = output->updated};
}

OwnedOutput RunPlan(Backend& backend, const StepPlan& plan) {
  EXPECT_TRUE(IsOk(backend.Submit(plan)));
  return CollectFrom(backend);
}

TrainingState StateOf(Backend& backend) {
  TrainingState state;
  EXPECT_TRUE(IsOk(backend.Snapshot(state)));
  return state;
}

std::vector<float> SlotsOf(Backend& backend, const Network& network, int32_t first, int count) {
  std::vector<float> states(static_cast<size_t>(count) * network.state_size(), NAN);
  EXPECT_TRUE(IsOk(backend.ReadSlots(first, states)));
  return states;
}

std::vector<float> TableOf(Backend& backend, const Network& network, Table table) {
  const std::vector<int32_t> rows = AllRows(network, table);
  std::vector<float> values(rows.size() * 3 * network.table_width(table), NAN);
  if (!rows.empty()) {
    EXPECT_TRUE(IsOk(backend.ReadRows(table, rows, values)));
  }
  return values;
}

void WriteTable(Backend& backend, const Network& network, Table table, std::span<const float> values) {
  if (values.empty()) return;
  EXPECT_TRUE(IsOk(backend.WriteRows(table, AllRows(network, table), values)));
}

void ExpectSameOutput(const OwnedOutput& actual, const OwnedOutput& expected) {
  EXPECT_TRUE(AllClose(actual.rows, expected.rows, kTolerance)) << "row outputs";
  EXPECT_TRUE(AllClose(actual.windows, expected.windows, kTolerance)) << "window outputs";
  EXPECT_NEAR(actual.loss, expected.loss, 1e-6 + kTolerance * expected.loss);
  EXPECT_NEAR(actual.gradient_norm, expected.gradient_norm, 1e-6 + 1e-4 * expected.gradient_norm);
  EXPECT_EQ(actual.updated, expected.updated);
}

BackendPair::BackendPair(std::unique_ptr<Backend> tested, const BackendOptions& options, int slots, Random& random)
    : network_(options.network), tested_(std::move(tested)), reference_(MakeReferenceBackend(options).value()) {
  Load(RandomState(network_, random));
  if (network_.sequences()) {
    for (const Table table : {Table::kEmbedding, Table::kOutput}) {
      if (network_.table_width(table) > 0)
        Load(table, RandomRows(random, network_.vocabulary, network_.table_width(table)));
    }
    return;
  }
  const std::vector<float> states = RandomNumbers(random, static_cast<size_t>(slots) * network_.state_size());
  EXPECT_TRUE(IsOk(tested_->WriteSlots(0, states)));
  EXPECT_TRUE(IsOk(reference_->WriteSlots(0, states)));
}

void BackendPair::Load(const TrainingState& state) {
  loaded_ = state;
  EXPECT_TRUE(IsOk(tested_->Load(state)));
  EXPECT_TRUE(IsOk(reference_->Load(state)));
}

void BackendPair::Load(Table table, const std::vector<float>& values) {
  loaded_tables_[table] = values;
  WriteTable(*tested_, network_, table, values);
  WriteTable(*reference_, network_, table, values);
}

OwnedOutput BackendPair::Step(const StepPlan& plan) {
  OwnedOutput output = RunPlan(*tested_, plan);
  ExpectSameOutput(output, RunPlan(*reference_, plan));
  return output;
}

void BackendPair::ExpectSameState() {
  const TrainingState actual = StateOf(*tested_);
  const TrainingState expected = StateOf(*reference_);
  const std::vector<Tensor> dense = Layout(network_).Tensors();
  const std::vector<Tensor> table = {{"embedding", 0, static_cast<int>(expected.weights.embedding.size()), 1}};
  for (const auto& [name, part] : {std::pair{"weights", &TrainingState::weights},
                                   {"first moment", &TrainingState::first_moment},
                                   {"second moment", &TrainingState::second_moment}}) {
    ExpectSameChange(name, dense, (loaded_.*part).dense, (actual.*part).dense, (expected.*part).dense);
    ExpectSameChange(name, table, (loaded_.*part).embedding, (actual.*part).embedding, (expected.*part).embedding);
  }
  ExpectSameChange("average", dense, loaded_.averaged, actual.averaged, expected.averaged);
  EXPECT_EQ(actual.updates, expected.updates);
  for (const auto& [which, before] : loaded_tables_) {
    const int width = network_.table_width(which);
    const std::vector<float> actual_rows = TableOf(*tested_, network_, which);
    const std::vector<float> expected_rows = TableOf(*reference_, network_, which);
    for (int part = 0; part < 3; ++part) {
      ExpectSameChange(
          part == 0 ? "weights" : "a moment",
          {{which == Table::kOutput ? "the output table" : "the embedding", 0, network_.vocabulary, width}},
          PartOf(before, width, part), PartOf(actual_rows, width, part), PartOf(expected_rows, width, part));
    }
  }
}

void BackendPair::ExpectSameSlots(int32_t first, int count) {
  EXPECT_TRUE(
      AllClose(SlotsOf(*tested_, network_, first, count), SlotsOf(*reference_, network_, first, count), kTolerance))
      << "slots from " << first;
}

}  // namespace tidemill
