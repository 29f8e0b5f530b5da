#pragma once

#include <absl/status/statusor.h>

#include <span>

#include "base/reusable.h"
#include "learn/features/sample_rules.h"
#include "learn/training/stager.h"

namespace tidemill {

// Answers and learns batches of samples that stand alone, as Batches says. The arguments must outlive it.
class BatchRunner {
 public:
  BatchRunner(const LearnerOptions& options, const SampleRules& rules, const DeviceTable& devices, Stager& stager,
              TrainingSchedule& schedule, StepRunner& runner)
      : options_(options), rules_(rules), devices_(devices), stager_(stager), schedule_(schedule), runner_(runner) {}

  absl::Status CheckQuery(std::span<const Sample> samples, int top_k) const;
  absl::Status PredictBatch(std::span<const Sample> samples, int top_k, Reusable<Result>& results);
  // Adds to the samples, missing values and trained samples of `counts`.
  absl::StatusOr<double> TrainBatch(std::span<const Sample> samples, bool training, LearnerStats& counts,
                                    Reusable<Result>& results);

 private:
  absl::Status CheckBatch(std::span<const Sample> samples) const;
  absl::Status CheckRanking(size_t samples) const;
  absl::Status CheckUpdate(std::span<const Sample> samples) const;
  absl::Status AnswerEach(std::span<const Sample> samples, Staging::Use use, int top_k, Reusable<Result>& results);

  const LearnerOptions& options_;
  const SampleRules& rules_;
  const DeviceTable& devices_;
  Stager& stager_;
  TrainingSchedule& schedule_;
  StepRunner& runner_;
};

}  // namespace tidemill
