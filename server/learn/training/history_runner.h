#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "learn/features/sample_rules.h"
#include "learn/roles.h"
#include "learn/training/stager.h"

namespace tidemill {

// Predicts from a history that a caller supplies, with a device that is in no table.
class HistoryRunner {
 public:
  // Begins a result that holds for as long as a step can take.
  using BeginResult = std::function<Result&(const Sample& sample, const std::string& device)>;

  // All must outlive it.
  HistoryRunner(const SampleRules& rules, Resampler& resampler, const DeviceTable& devices, const Task& task,
                Stager& stager, WindowPool& pool, StepRunner& runner, BeginResult begin_result)
      : rules_(rules),
        resampler_(resampler),
        devices_(devices),
        task_(task),
        stager_(stager),
        pool_(pool),
        runner_(runner),
        begin_result_(std::move(begin_result)) {}

  // As Streaming::PredictInSteps, once the runner has drained and the task has been told what to suppose.
  absl::StatusOr<std::optional<Result>> Continue(const std::string& name, std::span<const Sample> history, int top_k,
                                                 size_t count, HistoryProgress& progress);

 private:
  static uint64_t NextNumber();
  absl::Status Read(const std::string& name, std::span<const Sample> samples, bool last, DeviceState& device);

  const uint64_t number_ = NextNumber();  // unlike its address, no later one has the same
  const SampleRules& rules_;
  Resampler& resampler_;
  const DeviceTable& devices_;
  const Task& task_;
  Stager& stager_;
  WindowPool& pool_;
  StepRunner& runner_;
  const BeginResult begin_result_;
};

}  // namespace tidemill
