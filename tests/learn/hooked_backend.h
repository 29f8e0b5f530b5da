#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "compute/cpu/cpu_backend.h"

namespace tidemill {

// The CPU back end, passing for one that works in the background, with a hook that may change or fail each plan.
class HookedBackend : public Backend {
 public:
  using Hook = std::function<absl::Status(StepPlan&)>;

  HookedBackend(const BackendOptions& options, bool asynchronous, Hook hook = nullptr)
      : inner_(MakeCpuBackend(options).value()), asynchronous_(asynchronous), hook_(std::move(hook)) {}

  std::string name() const override { return "hooked"; }
  std::string description() const override { return "for tests"; }
  bool asynchronous() const override { return asynchronous_; }

  absl::Status Submit(const StepPlan& plan) override {
    StepPlan changed = plan;
    if (absl::Status status = hook_ ? hook_(changed) : absl::OkStatus(); !status.ok()) return status;
    return inner_->Submit(changed);
  }
  absl::StatusOr<StepOutput> Collect() override { return inner_->Collect(); }
  absl::Status Snapshot(TrainingState& state) override { return inner_->Snapshot(state); }
  absl::Status Load(const TrainingState& state) override { return inner_->Load(state); }
  absl::Status ReadSlots(int32_t first, std::span<float> states) override { return inner_->ReadSlots(first, states); }
  absl::Status WriteSlots(int32_t first, std::span<const float> states) override {
    return inner_->WriteSlots(first, states);
  }
  absl::Status ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values) override {
    return inner_->ReadRows(table, rows, values);
  }
  absl::Status WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values) override {
    return inner_->WriteRows(table, rows, values);
  }

 private:
  std::unique_ptr<Backend> inner_;
  bool asynchronous_;
  Hook hook_;
};

}  // namespace tidemill
