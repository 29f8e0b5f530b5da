#include "compute/cpu/cpu_backend.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>

#include "base/status.h"
#include "compute/call_checker.h"
#include "compute/cpu/flush_denormals.h"
#include "compute/cpu/predictor.h"
#include "compute/cpu/trainer.h"
#include "compute/reference/reference_backend.h"

namespace tidemill {
namespace cpu {
namespace {

// Unless more are asked for. A container often sees far more cores than its quota lets it use.
constexpr int kDefaultMostThreads = 8;

int TeamSize(const BackendOptions& options) {
  const int allowed = options.threads > 0 ? options.threads : std::min(AvailableCores(), kDefaultMostThreads);
  return std::min(allowed, std::max(Predictor::Threads(options.network, options.max_rows),
                                    Trainer::Threads(options, options.max_windows)));
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const BackendOptions& options, const Kernels& kernels)
      : checker_(options),
        model_(options.network, kernels),
        slots_(options.network.state_size()),
        team_(TeamSize(options)),
        predictor_(options, model_, slots_, team_),
        trainer_(options, model_, slots_, team_) {
    model_.Load(InitialState(options.network, options.seed));
    const size_t outputs = options.network.outputs;
    for (Result& result : results_) {
      result.rows.resize(outputs * options.max_rows);
      result.windows.resize(outputs * options.max_windows * options.window);
    }
  }

  std::string name() const override { return "cpu"; }
  std::string description() const override {
    return absl::StrCat(model_.kernels().name, ", ", team_.size(), team_.size() == 1 ? " thread" : " threads");
  }
  bool asynchronous() const override { return false; }

  absl::Status Submit(const StepPlan& plan) override {
    TIDEMILL_ASSIGN_OR_RETURN(const int buffer, checker_.Submit(plan));
    const FlushDenormals flush;
    Result& result = results_[buffer];
    result.output = {.row_outputs = std::span(result.rows).first(plan.rows.size() * model_.network().outputs)};
    slots_.Grow(plan.slots);
    predictor_.Predict(plan, result.rows.data());
    if (plan.windows.empty()) return absl::OkStatus();
    trainer_.Train(plan, plan.return_window_outputs ? result.windows.data() : nullptr, result.output);
    if (plan.return_window_outputs) {
      result.output.window_outputs = std::span(result.windows).first(plan.window_targets.size());
    }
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

  absl::Status ReadSlots(int32_t first, std::span<float> states) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Slots(first, states.size()));
    const size_t size = model_.network().state_size();
    slots_.Grow(first + states.size() / size);
    for (size_t at = 0; at < states.size(); at += size) std::copy_n(slots_.Read(first++), size, &states[at]);
    return absl::OkStatus();
  }

  absl::Status WriteSlots(int32_t first, std::span<const float> states) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Slots(first, states.size()));
    const size_t size = model_.network().state_size();
    slots_.Grow(first + states.size() / size);
    for (size_t at = 0; at < states.size(); at += size) std::copy_n(&states[at], size, slots_.Writable(first++));
    return absl::OkStatus();
  }

 private:
  struct Result {
    std::vector<float> rows, windows;
    StepOutput output;
  };

  CallChecker checker_;
  PackedModel model_;
  SlotStore slots_;
  ThreadTeam team_;
  Predictor predictor_;
  Trainer trainer_;
  std::array<Result, 2> results_;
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
  if (options.network.sequences()) return MakeReferenceBackend(options);
  for (const cpu::Kernels& kernels : cpu::SupportedKernels()) {
    if (instruction_set.empty() || instruction_set == kernels.name) {
      return std::make_unique<cpu::CpuBackend>(options, kernels);
    }
  }
  return absl::InvalidArgumentError(absl::StrCat("this machine cannot run \"", instruction_set, "\"; it has ",
                                                 absl::StrJoin(CpuInstructionSets(), ", ")));
}

}  // namespace tidemill
