#include "compute/reference/reference_backend.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/status.h"
#include "compute/guard/call_checker.h"
#include "compute/reference/reference_lstm.h"
#include "compute/reference/reference_mixer.h"
#include "compute/reference/reference_sequence.h"

namespace tidemill {
namespace {

double Norm(const ReferenceGradient& gradient) {
  double squares = 0;
  for (const double slope : gradient.dense) squares += slope * slope;
  for (const ReferenceGradient::Rows* rows : {&gradient.embedding, &gradient.output}) {
    for (const auto& [token, row] : *rows) {
      for (const double slope : row) squares += slope * slope;
    }
  }
  return std::sqrt(squares);
}

class ReferenceBackend final : public Backend {
 public:
  explicit ReferenceBackend(const BackendOptions& options)
      : options_(options),
        checker_(options),
        state_(InitialState(options.network, options.seed)),
        tables_(options.network, options.seed),
        zero_state_(options.network.state_size()) {}

  std::string name() const override { return "reference"; }
  std::string description() const override { return "double precision, 1 thread"; }
  bool asynchronous() const override { return false; }
  std::unique_ptr<Mixer> MakeMixer() const override { return MakeReferenceMixer(); }

  absl::Status Submit(const StepPlan& plan) override {
    TIDEMILL_ASSIGN_OR_RETURN(const int buffer, checker_.Submit(plan));
    Result& result = results_[buffer] = {};
    Grow(plan.slots * zero_state_.size());
    const bool sequences = options_.network.sequences();
    sequences ? PredictSequences(plan, result) : PredictSteps(plan, result);
    if (!plan.windows.empty()) {
      ReferenceGradient gradient;
      const double loss = sequences ? TrainSequences(plan, result, gradient) : TrainSteps(plan, result, gradient);
      const double norm = Norm(gradient);
      result.output.loss = static_cast<float>(loss);
      result.output.gradient_norm = static_cast<float>(norm);
      // Adam keeps the gradient's square in single precision, so that must be finite too.
      result.output.updated = std::isfinite(result.output.loss) && std::isfinite(static_cast<float>(norm * norm));
      if (result.output.updated) Update(plan, gradient, norm);
    }
    result.output.row_outputs = result.rows;
    if (plan.return_window_outputs) result.output.window_outputs = result.windows;
    return absl::OkStatus();
  }

  absl::StatusOr<StepOutput> Collect() override {
    TIDEMILL_ASSIGN_OR_RETURN(const int buffer, checker_.Collect());
    return results_[buffer].output;
  }

  absl::Status Snapshot(TrainingState& state) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Snapshot());
    state = state_;
    return absl::OkStatus();
  }

  absl::Status Load(const TrainingState& state) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Load(state));
    state_ = state;
    return absl::OkStatus();
  }

  absl::Status ReadSlots(int32_t first, std::span<float> states) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Slots(first, states.size()));
    Grow(first * zero_state_.size() + states.size());
    std::copy_n(slots_.data() + first * zero_state_.size(), states.size(), states.begin());
    return absl::OkStatus();
  }

  absl::Status WriteSlots(int32_t first, std::span<const float> states) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Slots(first, states.size()));
    Grow(first * zero_state_.size() + states.size());
    std::ranges::copy(states, slots_.data() + first * zero_state_.size());
    return absl::OkStatus();
  }

  absl::Status ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Rows(table, rows, values.size()));
    float* next = values.data();
    for (const int32_t row : rows) next = std::ranges::copy(tables_.Row(table, row), next).out;
    return absl::OkStatus();
  }

  absl::Status WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Rows(table, rows, values.size()));
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::span<float> row = tables_.Row(table, rows[i]);
      std::copy_n(&values[i * row.size()], row.size(), row.begin());
    }
    return absl::OkStatus();
  }

 private:
  struct Result {
    std::vector<float> rows, windows;
    StepOutput output;
  };

  void Grow(size_t floats) { slots_.resize(std::max(slots_.size(), floats)); }

  std::span<float> Slot(int32_t slot) {
    if (slot == kZeroState) return zero_state_;
    return std::span(slots_).subspan(slot * zero_state_.size(), zero_state_.size());
  }

  void PredictSteps(const StepPlan& plan, Result& result) {
    const Network& network = options_.network;
    for (size_t i = 0; i < plan.rows.size(); ++i) {
      ReferenceLstm lstm(network, state_.averaged, state_.weights.embedding, Slot(plan.rows[i].from));
      const std::vector<double>& outputs =
          lstm.Step(plan.row_features.data() + i * network.features, plan.row_tokens.data() + i * network.tokens);
      result.rows.insert(result.rows.end(), outputs.begin(), outputs.end());
      std::ranges::copy(lstm.state(), Slot(plan.rows[i].to).begin());
    }
  }

  double TrainSteps(const StepPlan& plan, Result& result, ReferenceGradient& gradient) {
    const Network& network = options_.network;
    result.windows.resize(plan.window_targets.size());
    double loss = 0;
    for (size_t i = 0; i < plan.windows.size(); ++i) {
      const TrainingWindow& window = plan.windows[i];
      const size_t first = i * options_.window;
      ReferenceLstm lstm(network, state_.weights.dense, state_.weights.embedding, Slot(window.start));
      for (size_t step = first; step < first + window.length; ++step) {
        std::ranges::copy(lstm.Step(plan.window_features.data() + step * network.features,
                                    plan.window_tokens.data() + step * network.tokens),
                          &result.windows[step * network.outputs]);
      }
      loss += lstm.Backpropagate(&plan.window_targets[first * network.outputs], window.weight, gradient);
    }
    return loss;
  }

  // With Loss::kSampledSoftmax, the tokens that sequence `index` is scored on.
  static std::vector<int32_t> Scored(const std::vector<int32_t>& next, size_t index, std::vector<int32_t> others) {
    if (!next.empty()) others.insert(others.begin(), next[index]);
    return others;
  }

  void PredictSequences(const StepPlan& plan, Result& result) {
    const Network& network = options_.network;
    for (size_t i = 0, first = 0; i < plan.rows.size(); first += plan.rows[i++].length) {
      ReferenceSequence sequence(network, state_.averaged, tables_);
      const std::vector<double>& outputs =
          sequence.Forward(plan.rows[i].length, plan.row_features.data() + first * network.features,
                           plan.row_tokens.data() + first * network.tokens, Scored(plan.row_next, i, plan.candidates));
      result.rows.insert(result.rows.end(), outputs.begin(), outputs.end());
    }
  }

  double TrainSequences(const StepPlan& plan, Result& result, ReferenceGradient& gradient) {
    const Network& network = options_.network;
    double loss = 0;
    for (size_t i = 0, first = 0; i < plan.windows.size(); first += plan.windows[i++].length) {
      ReferenceSequence sequence(network, state_.weights.dense, tables_);
      const std::vector<double>& outputs = sequence.Forward(
          plan.windows[i].length, plan.window_features.data() + first * network.features,
          plan.window_tokens.data() + first * network.tokens, Scored(plan.window_next, i, plan.negatives));
      result.windows.insert(result.windows.end(), outputs.begin(), outputs.begin() + network.outputs);
      loss +=
          sequence.Backpropagate(plan.window_targets.data() + i * network.outputs, plan.windows[i].weight, gradient);
    }
    return loss;
  }

  void Update(const StepPlan& plan, const ReferenceGradient& gradient, double norm) {
    const Optimizer& optimizer = options_.optimizer;
    const double scale = optimizer.clip > 0 ? std::min(1.0, optimizer.clip / (norm + 1e-6)) : 1;
    const double rate = plan.learning_rate;
    const double beta1 = optimizer.beta1;
    const double beta2 = optimizer.beta2;
    ++state_.updates;
    const double correction1 = 1 - std::pow(beta1, state_.updates);
    const double correction2 = 1 - std::pow(beta2, state_.updates);

    const auto move = [&](float& weight, float& first, float& second, double unclipped) {
      const double slope = scale * unclipped;
      double direction = slope;
      if (optimizer.kind == Optimizer::Kind::kAdamW) {
        first = static_cast<float>(beta1 * first + (1 - beta1) * slope);
        second = static_cast<float>(beta2 * second + (1 - beta2) * slope * slope);
        direction = first / correction1 / (std::sqrt(second / correction2) + optimizer.epsilon);
      }
      weight = static_cast<float>(weight * (1 - rate * optimizer.weight_decay) - rate * direction);
    };

    const double averaging = plan.averaging;
    for (size_t i = 0; i < gradient.dense.size(); ++i) {
      move(state_.weights.dense[i], state_.first_moment.dense[i], state_.second_moment.dense[i], gradient.dense[i]);
      state_.averaged[i] =
          static_cast<float>((1 - averaging) * state_.averaged[i] + averaging * state_.weights.dense[i]);
    }
    for (const Table table : {Table::kEmbedding, Table::kOutput}) {
      for (const auto& [token, slopes] : table == Table::kEmbedding ? gradient.embedding : gradient.output) {
        const size_t width = slopes.size();
        for (size_t i = 0; i < width; ++i) {
          if (options_.network.sequences()) {
            const std::span<float> row = tables_.Row(table, token);
            move(row[i], row[width + i], row[2 * width + i], slopes[i]);
          } else {
            const size_t at = token * width + i;
            move(state_.weights.embedding[at], state_.first_moment.embedding[at], state_.second_moment.embedding[at],
                 slopes[i]);
          }
        }
      }
    }
  }

  BackendOptions options_;
  CallChecker checker_;
  TrainingState state_;
  ReferenceTables tables_;
  std::vector<float> zero_state_;
  std::vector<float> slots_;  // [slots, state_size]
  std::array<Result, 2> results_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeReferenceBackend(const BackendOptions& options) {
  TIDEMILL_RETURN_IF_ERROR(Check(options));
  return std::make_unique<ReferenceBackend>(options);
}

}  // namespace tidemill
