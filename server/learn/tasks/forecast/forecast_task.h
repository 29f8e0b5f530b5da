#pragma once

#include <memory>

#include "learn/shards/shards.h"
#include "learn/tasks/task.h"
#include "learn/training/training_schedule.h"

namespace tidemill {

// task = "forecast". For each target and step ahead h, the network gives the change from the last value in units of
// the device's usual step times the root of h. `schedule` must outlive the task.
std::unique_ptr<Task> MakeForecastTask(const LearnerOptions& options, TrainingSchedule& schedule, Shards& shards);

}  // namespace tidemill
