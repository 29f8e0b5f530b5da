#include "compute/guard/failover_backend.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "base/status.h"
#include "compute/cpu/cpu_backend.h"
#include "compute/guard/call_checker.h"
#include "compute/guard/guarded_mixer.h"
#include "compute/guard/safety_copy.h"

namespace tidemill {
namespace {

using Clock = std::chrono::steady_clock;

// A plan between Submit and Collect.
struct Outstanding {
  // `running`: the inner back end has it. Otherwise it was collected early for a snapshot, and its output waits here.
  bool running = false;
  StepPlan plan;
  StepOutput output;
  std::vector<float> row_outputs, window_outputs;

  void Reserve(const BackendOptions& options) {
    const Network& network = options.network;
    if (network.sequences()) return;  // its sizes are mere limits
    const size_t rows = options.max_rows, steps = static_cast<size_t>(options.max_windows) * options.window;
    plan.rows.reserve(rows);
    plan.row_features.reserve(rows * network.features);
    plan.row_tokens.reserve(rows * network.tokens);
    plan.windows.reserve(options.max_windows);
    plan.window_features.reserve(steps * network.features);
    plan.window_tokens.reserve(steps * network.tokens);
    plan.window_targets.reserve(steps * network.outputs);
    row_outputs.reserve(rows * network.outputs);
    window_outputs.reserve(steps * network.outputs);
  }

  void Keep(const StepOutput& collected) {
    running = false;
    row_outputs.assign(collected.row_outputs.begin(), collected.row_outputs.end());
    window_outputs.assign(collected.window_outputs.begin(), collected.window_outputs.end());
    output = collected;
    output.row_outputs = row_outputs;
    output.window_outputs = window_outputs;
  }
};

// Of table rows: few enough to fetch at any time.
constexpr size_t kFewFloats = 1 << 18;

// Calls are checked here first, so any error from the inner back end is that back end's own.
class FailoverBackend final : public Backend {
 public:
  FailoverBackend(std::unique_ptr<Backend> gpu, const BackendOptions& options, TrainingState state,
                  Clock::duration interval, std::launch fetch)
      : options_(options),
        interval_(interval),
        fetch_(fetch),
        checker_(options),
        inner_(std::move(gpu)),
        card_(dynamic_cast<GpuBackend*>(inner_.get())),
        copy_(std::in_place, options.network, std::move(state)) {
    for (Outstanding& outstanding : outstanding_) outstanding.Reserve(options);
  }

  std::string name() const override { return inner_->name(); }
  std::string description() const override { return inner_->description() + history_; }
  bool asynchronous() const override { return inner_->asynchronous(); }
  Nanos last_copy_time() const override { return inner_->last_copy_time(); }

  std::unique_ptr<Mixer> MakeMixer() const override {
    return card_ != nullptr ? MakeGuardedMixer(card_->MakeGpuMixer(), failure_) : inner_->MakeMixer();
  }

  absl::Status Submit(const StepPlan& plan) override {
    TIDEMILL_ASSIGN_OR_RETURN(const int turn, checker_.Submit(plan));
    failed_gpu_.reset();
    if (on_gpu() && trained_ && Clock::now() - copied_at_ >= interval_) {
      if (const absl::Status status = CopyWeights(); !status.ok()) TIDEMILL_RETURN_IF_ERROR(MoveToCpu(status));
    }
    TIDEMILL_RETURN_IF_ERROR(OnEither([&] { return inner_->Submit(plan); }));
    outstanding_[turn].running = true;
    if (on_gpu()) outstanding_[turn].plan = plan;  // while the GPU works
    if (on_gpu()) copy_->WillTrain(plan);
    trained_ |= !plan.windows.empty();
    return absl::OkStatus();
  }

  absl::StatusOr<StepOutput> Collect() override {
    TIDEMILL_ASSIGN_OR_RETURN(const int turn, checker_.Collect());
    Outstanding& oldest = outstanding_[turn];
    if (oldest.running) {
      TIDEMILL_RETURN_IF_ERROR(OnEither([&] {
        TIDEMILL_ASSIGN_OR_RETURN(oldest.output, inner_->Collect());
        return absl::OkStatus();
      }));
    }
    oldest.running = false;
    oldest_ = 1 - turn;
    FetchWhatIsAside();
    return oldest.output;
  }

  absl::Status Snapshot(TrainingState& state) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Snapshot());
    // Many rows wait for the interval, or each of the caller's copies of the dense weights would cost as much as they
    // do.
    return OnEither([&] {
      if (!on_gpu() || copy_->fetching() || copy_->stale_floats() > kFewFloats) return inner_->Snapshot(state);
      TIDEMILL_RETURN_IF_ERROR(RenewCopy());
      state = copy_->state();
      return absl::OkStatus();
    });
  }

  absl::Status Load(const TrainingState& state) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Load(state));
    TIDEMILL_RETURN_IF_ERROR(FinishFetching(/*wait=*/true));
    if (on_gpu()) copy_->Keep(state);
    if (on_gpu() && copy_->stale_floats() == 0) NoteCopy();
    return OnEither([&] { return inner_->Load(state); });
  }

  absl::Status ReadSlots(int32_t first, std::span<float> states) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Slots(first, states.size()));
    return OnEither([&] { return inner_->ReadSlots(first, states); });
  }

  absl::Status WriteSlots(int32_t first, std::span<const float> states) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Slots(first, states.size()));
    return OnEither([&] { return inner_->WriteSlots(first, states); });
  }

  absl::Status GatherSlots(std::span<const int32_t> slots, std::span<float> states) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Slots(slots, states.size()));
    return OnEither([&] { return inner_->GatherSlots(slots, states); });
  }

  absl::Status ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Rows(table, rows, values.size()));
    return OnEither([&] { return inner_->ReadRows(table, rows, values); });
  }

  absl::Status WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Rows(table, rows, values.size()));
    TIDEMILL_RETURN_IF_ERROR(FinishFetching(/*wait=*/true));
    if (on_gpu()) copy_->Keep(table, rows, values);
    return OnEither([&] { return inner_->WriteRows(table, rows, values); });
  }

 private:
  bool on_gpu() const { return copy_.has_value(); }

  // Makes `call` again on the CPU if it fails on the GPU.
  template <typename Call>
  absl::Status OnEither(Call call) {
    if (on_gpu() && failure_->happened()) TIDEMILL_RETURN_IF_ERROR(MoveToCpu(failure_->cause()));  // in a mixer
    TIDEMILL_RETURN_IF_ERROR(FinishFetching(/*wait=*/false));
    absl::Status status = call();
    if (status.ok() || !on_gpu()) return status;
    TIDEMILL_RETURN_IF_ERROR(MoveToCpu(status));
    return call();
  }

  void NoteCopy() {
    trained_ = false;
    copied_at_ = Clock::now();
  }

  absl::Status RenewCopy() {
    NoteCopy();
    return copy_->Renew(*inner_);
  }

  absl::Status CopyWeights() {
    TIDEMILL_RETURN_IF_ERROR(copy_->FinishFetching(/*wait=*/true));
    Outstanding& oldest = outstanding_[oldest_];
    if (card_ != nullptr) {
      absl::Status status = copy_->SetAside(*card_);
      is_aside_ = status.ok();
      if (is_aside_) NoteCopy();
      // An outstanding plan is in the copy, and would be learnt twice if it had to run again.
      if (!oldest.running) FetchWhatIsAside();
      if (!absl::IsResourceExhausted(status)) return status;
    }
    // A busy caller always has a plan outstanding, and a snapshot allows none, so this collects that one for it.
    if (oldest.running) {
      TIDEMILL_ASSIGN_OR_RETURN(const StepOutput output, inner_->Collect());
      oldest.Keep(output);
    }
    return RenewCopy();
  }

  void FetchWhatIsAside() {
    if (std::exchange(is_aside_, false) && on_gpu()) copy_->StartFetching(*card_, fetch_);
  }

  absl::Status FinishFetching(bool wait) {
    const absl::Status status = on_gpu() ? copy_->FinishFetching(wait) : absl::OkStatus();
    return status.ok() ? status : MoveToCpu(status);
  }

  absl::Status MoveToCpu(const absl::Status& cause) {
    failure_->Record(cause);
    copy_->FinishFetching(/*wait=*/true).IgnoreError();  // the copy before it then serves
    TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<Backend> cpu, MakeCpuBackend(options_));
    TIDEMILL_RETURN_IF_ERROR(copy_->WriteTo(*cpu));
    for (const int turn : {oldest_, 1 - oldest_}) {
      if (outstanding_[turn].running) TIDEMILL_RETURN_IF_ERROR(cpu->Submit(outstanding_[turn].plan));
    }
    history_ = absl::StrCat("; moved from ", inner_->name(), " with the weights of update ", copy_->state().updates,
                            " because ", cause.message());
    failed_gpu_ = std::exchange(inner_, std::move(cpu));
    card_ = nullptr;
    copy_.reset();
    return absl::OkStatus();
  }

  const BackendOptions options_;
  const Clock::duration interval_;
  const std::launch fetch_;
  CallChecker checker_;
  std::unique_ptr<Backend> inner_;
  GpuBackend* card_;                     // `inner_`, if it is one
  std::unique_ptr<Backend> failed_gpu_;  // the caller may still hold its outputs, until the next Submit
  std::string history_;
  std::array<Outstanding, 2> outstanding_;
  int oldest_ = 0;
  const std::shared_ptr<CardFailure> failure_ = std::make_shared<CardFailure>();

  std::optional<SafetyCopy> copy_;  // while on the GPU; after `inner_`, which its thread uses
  bool is_aside_ = false;           // and not yet being fetched
  Clock::time_point copied_at_ = Clock::now();
  bool trained_ = false;  // since then
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> WithFailover(std::unique_ptr<Backend> gpu, const BackendOptions& options,
                                                      Clock::duration snapshot_interval, std::launch fetch) {
  TrainingState state;
  TIDEMILL_RETURN_IF_ERROR(gpu->Snapshot(state));
  return std::make_unique<FailoverBackend>(std::move(gpu), options, std::move(state), snapshot_interval, fetch);
}

}  // namespace tidemill
