#pragma once

#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/random.h"
#include "compute/backend.h"

namespace tidemill {

testing::AssertionResult IsOk(const absl::Status& status);

// Whether each number is within `tolerance`, plus a few roundings, of the one expected. NaN is close to nothing.
testing::AssertionResult AllClose(std::span<const float> actual, std::span<const float> expected, double tolerance);

// A StepOutput that outlives the next Submit.
struct OwnedOutput {
  std::vector<float> rows, windows;
  float loss = 0;
  float gradient_norm = 0;
  bool updated = false;

  bool operator==(const OwnedOutput&) const = default;
};

// Each fails the test if the back end refuses.
OwnedOutput CollectFrom(Backend& backend);
OwnedOutput RunPlan(Backend& backend, const StepPlan& plan);
TrainingState StateOf(Backend& backend);
std::vector<float> SlotsOf(Backend& backend, const Network& network, int32_t first, int count);
// All the rows of a sequence network's table, as ReadRows gives them; empty if it has no such table.
std::vector<float> TableOf(Backend& backend, const Network& network, Table table);
void WriteTable(Backend& backend, const Network& network, Table table, std::span<const float> values);

void ExpectSameOutput(const OwnedOutput& actual, const OwnedOutput& expected);

// A back end and the reference side by side, with the same random weights and the same random states in `slots` slots.
// A sequence network has no slots, and gets random tables.
class BackendPair {
 public:
  BackendPair(std::unique_ptr<Backend> tested, const BackendOptions& options, int slots, Random& random);

  Backend& tested() { return *tested_; }
  Backend& reference() { return *reference_; }

  void Load(const TrainingState& state);
  void Load(Table table, const std::vector<float>& values);
  // Runs the plan on both, expects the same from them, and returns what the tested one gave.
  OwnedOutput Step(const StepPlan& plan);
  // Compares tensor by tensor, to a small share of how far each has moved since Load: an update is far smaller than a
  // weight, and a tolerance fit for weights would pass a wrong one.
  void ExpectSameState();
  void ExpectSameSlots(int32_t first, int count);

 private:
  Network network_;
  std::unique_ptr<Backend> tested_;
  std::unique_ptr<Backend> reference_;
  TrainingState loaded_;
  std::map<Table, std::vector<float>> loaded_tables_;
};

}  // namespace tidemill
