#include "compute/cpu/cpu_backend.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>

#include "base/status.h"
#include "compute/cpu/cpu_mixer.h"
#include "compute/cpu/kernels/flush_denormals.h"
#include "compute/cpu/sequence/sequence_runner.h"
#include "compute/cpu/step/predictor.h"
#include "compute/cpu/step/trainer.h"
#include "compute/guard/call_checker.h"

namespace tidemill {
namespace cpu {
namespace {

// What the back ends for both kinds of network have in common.
class CpuBackend : public Backend {
 public:
  std::string name() const override { return "cpu"; }
  std::string description() const override {
    return absl::StrCat(model_.kernels().name, model_.bf16() ? " with bf16, " : ", ", team_.size(),
                        team_.size() == 1 ? " thread" : " threads");
  }
  bool asynchronous() const override { return false; }
  std::unique_ptr<Mixer> MakeMixer() const override { return MakeCpuMixer(model_.kernels()); }
  ThreadTeam* team() override { return &team_; }

  absl::Status Submit(const StepPlan& plan) override {
    TIDEMILL_ASSIGN_OR_RETURN(const int buffer, checker_.Submit(plan));
    const FlushDenormals flush;
    results_[buffer].output = {};
    Run(plan, results_[buffer]);
    return absl::OkStatus();
  }

  absl::StatusOr<StepOutput> Collect() override {
    TIDEMILL_ASSIGN_OR_RETURN(const int buffer, checker_.Collect());
    return results_[buffer].output;
  }

  absl::Status Snapshot(TrainingState& state) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Snapshot());
    model_.Snapshot(state);
    return absl::OkStatus();
  }

  absl::Status Load(const TrainingState& state) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Load(state));
    model_.Load(state);
    return absl::OkStatus();
  }

 protected:
  struct Result {
    std::vector<float> rows, windows;
    StepOutput output;
  };

  CpuBackend(const BackendOptions& options, const Kernels& kernels)
      : checker_(options),
        model_(options.network, kernels, options.precision),
        team_(options.threads, options.beside_transports) {
    model_.Load(InitialState(options.network, options.seed));
  }

  virtual void Run(const StepPlan& plan, Result& result) = 0;

  const CallChecker& checker() const { return checker_; }
  PackedModel& model() { return model_; }
  std::array<Result, 2>& results() { return results_; }

 private:
  CallChecker checker_;
  PackedModel model_;
  ThreadTeam team_;
  std::array<Result, 2> results_;
};

class StepBackend final : public CpuBackend {
 public:
  StepBackend(const BackendOptions& options, const Kernels& kernels)
      : CpuBackend(options, kernels),
        slots_(options.network.state_size()),
        predictor_(options, model(), slots_, *team()),
        trainer_(options, model(), slots_, *team()) {
    const size_t outputs = options.network.outputs;
    for (Result& result : results()) {
      result.rows.resize(outputs * options.max_rows);
      result.windows.resize(outputs * options.max_windows * options.window);
    }
  }

  absl::Status ReadSlots(int32_t first, std::span<float> states) override {
    TIDEMILL_RETURN_IF_ERROR(checker().Slots(first, states.size()));
    const size_t size = model().network().state_size();
    slots_.Grow(first + states.size() / size);
    for (size_t at = 0; at < states.size(); at += size) std::copy_n(slots_.Read(first++), size, &states[at]);
    return absl::OkStatus();
  }

  absl::Status WriteSlots(int32_t first, std::span<const float> states) override {
    TIDEMILL_RETURN_IF_ERROR(checker().Slots(first, states.size()));
    const size_t size = model().network().state_size();
    slots_.Grow(first + states.size() / size);
    for (size_t at = 0; at < states.size(); at += size) std::copy_n(&states[at], size, slots_.Writable(first++));
    return absl::OkStatus();
  }

 private:
  void Run(const StepPlan& plan, Result& result) override {
    result.output.row_outputs = std::span(result.rows).first(plan.rows.size() * model().network().outputs);
    slots_.Grow(plan.slots);
    predictor_.Predict(plan, result.rows.data());
    if (plan.windows.empty()) return;
    trainer_.Train(plan, plan.return_window_outputs ? result.windows.data() : nullptr, result.output);
    if (plan.return_window_outputs) {
      result.output.window_outputs = std::span(result.windows).first(plan.window_targets.size());
    }
  }

  SlotStore slots_;
  Predictor predictor_;
  Trainer trainer_;
};

class SequenceBackend final : public CpuBackend {
 public:
  static absl::StatusOr<std::unique_ptr<Backend>> Make(const BackendOptions& options, const Kernels& kernels) {
    TIDEMILL_ASSIGN_OR_RETURN(SparseTable embedding,
                              SparseTable::Open(options.network, Table::kEmbedding, options.seed, kernels));
    TIDEMILL_ASSIGN_OR_RETURN(SparseTable output,
                              SparseTable::Open(options.network, Table::kOutput, options.seed, kernels));
    return std::make_unique<SequenceBackend>(options, kernels, std::move(embedding), std::move(output));
  }

  SequenceBackend(const BackendOptions& options, const Kernels& kernels, SparseTable embedding, SparseTable output)
      : CpuBackend(options, kernels),
        embedding_(std::move(embedding)),
        output_(std::move(output)),
        runner_(options.optimizer, model(), embedding_, output_, *team()) {}

  absl::Status ReadSlots(int32_t first, std::span<float> states) override {
    return checker().Slots(first, states.size());
  }
  absl::Status WriteSlots(int32_t first, std::span<const float> states) override {
    return checker().Slots(first, states.size());
  }

  absl::Status ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values) override {
    TIDEMILL_RETURN_IF_ERROR(checker().Rows(table, rows, values.size()));
    (table == Table::kEmbedding ? embedding_ : output_).ReadRows(rows, values.data());
    return absl::OkStatus();
  }

  absl::Status WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values) override {
    TIDEMILL_RETURN_IF_ERROR(checker().Rows(table, rows, values.size()));
    (table == Table::kEmbedding ? embedding_ : output_).WriteRows(rows, values.data());
    return absl::OkStatus();
  }

 private:
  void Run(const StepPlan& plan, Result& result) override {
    runner_.Predict(plan, result.rows);
    runner_.Train(plan, result.windows, result.output);
    result.output.row_outputs = result.rows;
    result.output.window_outputs = result.windows;
  }

  SparseTable embedding_, output_;
  SequenceRunner runner_;
};

}  // namespace
}  // namespace cpu

std::vector<std::string> CpuInstructionSets() {
  std::vector<std::string> names;
  for (const cpu::Kernels& kernels : cpu::SupportedKernels()) names.emplace_back(kernels.name);
  return names;
}

absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(const BackendOptions& options,
                                                        const std::string& instruction_set) {
  TIDEMILL_RETURN_IF_ERROR(Check(options));
  for (const cpu::Kernels& kernels : cpu::SupportedKernels()) {
    if (instruction_set.empty() || instruction_set == kernels.name) {
      if (options.network.sequences()) return cpu::SequenceBackend::Make(options, kernels);
      return std::make_unique<cpu::StepBackend>(options, kernels);
    }
  }
  return absl::InvalidArgumentError(absl::StrCat("this machine cannot run \"", instruction_set, "\"; it has ",
                                                 absl::StrJoin(CpuInstructionSets(), ", ")));
}

}  // namespace tidemill
