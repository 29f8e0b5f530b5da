#pragma once

#include <memory>
#include <span>
#include <string>

#include "learn/tasks/task.h"
#include "learn/training/training_schedule.h"

namespace tidemill {

// task = "regress" or "classify": each sample is predicted at once, and learnt when its label comes.
// `schedule` must outlive the task.
std::unique_ptr<Task> MakeLabelTask(const LearnerOptions& options, TrainingSchedule& schedule);

// Why `label`, which is not empty, does not fit `schema`; empty if it does.
std::string ProblemWithLabel(const Schema& schema, std::span<const double> label);

}  // namespace tidemill
