#pragma once

#include <memory>

#include "learn/tasks/next_token/next_token_task.h"
#include "learn/training/stager.h"

namespace tidemill {

// Makes a row and a window for each token of a sample, from the `context` before it. The arguments must outlive it.
std::unique_ptr<Stager> MakeNextTokenStager(const LearnerOptions& options, SequenceInputs& sequences,
                                            NextTokenTask& task, TrainingSchedule& schedule, StepRunner& runner);

}  // namespace tidemill
