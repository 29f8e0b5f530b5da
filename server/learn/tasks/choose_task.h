#pragma once

#include <functional>
#include <memory>

#include "learn/shards/shards.h"
#include "learn/training/stager.h"

namespace tidemill {

// A task, and the stager that lays samples out for it. The runner needs the one, and the other needs the runner.
struct ChosenTask {
  std::unique_ptr<Task> task;
  std::function<std::unique_ptr<Stager>(StepRunner&)> make_stager;
};

// For the kind of model that `options` describes. The arguments must outlive what it makes.
ChosenTask ChooseTask(const LearnerOptions& options, InputEncoder& encoder, SequenceInputs& sequences,
                      TrainingSchedule& schedule, Shards& shards);

}  // namespace tidemill
