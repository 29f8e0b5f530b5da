// Takes the steps that torch_parity.py asks for. Sizes come as arguments; all else is raw floats on standard input and
// output.

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include "base/status.h"
#include "compute/open_backend.h"
#include "tests/bench/network_arguments.h"

namespace tidemill {
namespace {

constexpr int kNegatives = 12;

absl::Status Read(std::vector<float>& numbers, size_t count) {
  numbers.resize(count);
  if (count == 0 || std::fread(numbers.data(), sizeof(float), count, stdin) == count) return absl::OkStatus();
  return absl::InvalidArgumentError("standard input ended early");
}

absl::Status Read(std::vector<int32_t>& numbers, size_t count) {
  std::vector<float> floats;
  TIDEMILL_RETURN_IF_ERROR(Read(floats, count));
  numbers.assign(floats.begin(), floats.end());
  return absl::OkStatus();
}

void Write(std::span<const float> numbers) { std::fwrite(numbers.data(), sizeof(float), numbers.size(), stdout); }

// (after - kept * before) / scale, for the dense weights and then the tables.
void WriteChange(const Parameters& before, const Parameters& after, double kept, double scale) {
  std::vector<float> changes;
  for (const auto part : {&Parameters::dense, &Parameters::embedding}) {
    for (size_t i = 0; i < (after.*part).size(); ++i) {
      changes.push_back(static_cast<float>(((after.*part)[i] - kept * (before.*part)[i]) / scale));
    }
  }
  Write(changes);
}

// Window i starts from slot i. The first is also fed as a run of prediction rows.
absl::StatusOr<StepPlan> ReadPlan(const BackendOptions& options) {
  const Network& network = options.network;
  const int spare = options.max_windows;
  const size_t steps = static_cast<size_t>(options.max_windows) * options.window;
  StepPlan plan{.slots = spare + 1, .learning_rate = 3e-3F, .return_window_outputs = true};
  TIDEMILL_RETURN_IF_ERROR(Read(plan.window_features, steps * network.features));
  TIDEMILL_RETURN_IF_ERROR(Read(plan.window_tokens, steps * network.tokens));
  TIDEMILL_RETURN_IF_ERROR(Read(plan.window_targets, steps * network.outputs));
  for (int i = 0; i < options.max_windows; ++i) plan.windows.push_back({i, options.window, 1.0F / options.window});
  for (int i = 0; i < options.window; ++i) plan.rows.push_back({i == 0 ? 0 : spare, spare, i - 1});
  plan.row_features = plan.window_features;
  plan.row_features.resize(plan.rows.size() * network.features);
  plan.row_tokens = plan.window_tokens;
  plan.row_tokens.resize(plan.rows.size() * network.tokens);
  return plan;
}

// Every window is also fed as a row.
absl::StatusOr<StepPlan> ReadSequencePlan(const BackendOptions& options) {
  const Network& network = options.network;
  StepPlan plan{.learning_rate = 3e-3F, .return_window_outputs = true};
  std::vector<int32_t> lengths;
  TIDEMILL_RETURN_IF_ERROR(Read(lengths, options.max_windows));
  size_t steps = 0;
  for (const int32_t length : lengths) {
    plan.windows.push_back({.length = length, .weight = 1.0F / options.window});
    plan.rows.push_back({.length = length});
    steps += length;
  }
  TIDEMILL_RETURN_IF_ERROR(Read(plan.window_features, steps * network.features));
  TIDEMILL_RETURN_IF_ERROR(Read(plan.window_tokens, steps * network.tokens));
  TIDEMILL_RETURN_IF_ERROR(Read(plan.window_targets, lengths.size() * network.outputs));
  if (network.loss == Loss::kSampledSoftmax) {
    TIDEMILL_RETURN_IF_ERROR(Read(plan.window_next, lengths.size()));
    TIDEMILL_RETURN_IF_ERROR(Read(plan.negatives, kNegatives));
  }
  plan.row_features = plan.window_features;
  plan.row_tokens = plan.window_tokens;
  plan.row_next = plan.window_next;
  plan.candidates = plan.negatives;
  return plan;
}

absl::Status ReadTables(const Network& network, Backend& backend) {
  for (const Table table : {Table::kEmbedding, Table::kOutput}) {
    for (int32_t row = 0; row < network.vocabulary && network.table_width(table) > 0; ++row) {
      std::vector<float> values;
      TIDEMILL_RETURN_IF_ERROR(Read(values, network.table_width(table)));
      values.resize(3 * values.size());
      TIDEMILL_RETURN_IF_ERROR(backend.WriteRows(table, {&row, 1}, values));
    }
  }
  return absl::OkStatus();
}

// With a sequence network's tables, one after the other, in the place of the embedding.
absl::Status Snapshot(const Network& network, Backend& backend, TrainingState& state) {
  state = {};
  TIDEMILL_RETURN_IF_ERROR(backend.Snapshot(state));
  for (const Table table : {Table::kEmbedding, Table::kOutput}) {
    const int width = network.sequences() ? network.table_width(table) : 0;
    for (int32_t row = 0; row < network.vocabulary && width > 0; ++row) {
      std::vector<float> values(3 * width);
      TIDEMILL_RETURN_IF_ERROR(backend.ReadRows(table, {&row, 1}, values));
      std::copy_n(values.begin(), width, std::back_inserter(state.weights.embedding));
      std::copy_n(values.begin() + width, width, std::back_inserter(state.first_moment.embedding));
    }
  }
  return absl::OkStatus();
}

absl::Status Drive(const std::vector<std::string>& args) {
  if (args.size() != 5 + kNetworkArguments) return absl::InvalidArgumentError("run this through torch_parity.py");
  const auto size = [&](int i) { return std::stoi(args[i]); };
  const Network network = NetworkFrom(std::span(args).last(kNetworkArguments));
  // Where a gradient is near 0, Adam magnifies its rounding error by 1 / epsilon; the default would drown the update.
  const BackendOptions options{
      .network = network, .optimizer = {.epsilon = 1e-4F}, .window = size(2), .max_windows = size(3)};
  TIDEMILL_ASSIGN_OR_RETURN(const OpenedBackend opened, OpenBackend(args[1], options));
  Backend& backend = *opened.backend;

  TrainingState state = InitialState(network, 0);
  TIDEMILL_RETURN_IF_ERROR(Read(state.weights.dense, state.weights.dense.size()));
  TIDEMILL_RETURN_IF_ERROR(Read(state.weights.embedding, state.weights.embedding.size()));
  state.averaged = state.weights.dense;
  TIDEMILL_RETURN_IF_ERROR(backend.Load(state));
  if (network.sequences()) TIDEMILL_RETURN_IF_ERROR(ReadTables(network, backend));
  std::vector<float> slots;
  TIDEMILL_RETURN_IF_ERROR(Read(slots, static_cast<size_t>(options.max_windows) * network.state_size()));
  TIDEMILL_RETURN_IF_ERROR(backend.WriteSlots(0, slots));

  TIDEMILL_RETURN_IF_ERROR(Snapshot(network, backend, state));
  const Parameters initial = state.weights;
  for (int step = 0; step < size(4); ++step) {
    TIDEMILL_ASSIGN_OR_RETURN(const StepPlan plan, network.sequences() ? ReadSequencePlan(options) : ReadPlan(options));
    TIDEMILL_RETURN_IF_ERROR(backend.Submit(plan));
    TIDEMILL_ASSIGN_OR_RETURN(const StepOutput output, backend.Collect());
    Write(output.row_outputs);
    Write(output.window_outputs);
    Write({{output.loss, output.gradient_norm}});
    // A back end shows its gradient only through the first moment.
    const Parameters moment = state.first_moment;
    TIDEMILL_RETURN_IF_ERROR(Snapshot(network, backend, state));
    WriteChange(moment, state.first_moment, options.optimizer.beta1, 1 - options.optimizer.beta1);
    WriteChange(initial, state.weights, 1, 1);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace tidemill

int main(int argc, char** argv) {
  const absl::Status status = tidemill::Drive({argv, argv + argc});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
