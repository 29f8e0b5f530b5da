#include "learn/tasks/choose_task.h"

#include <utility>

#include "learn/tasks/forecast/forecast_task.h"
#include "learn/tasks/label/label_task.h"
#include "learn/tasks/next_token/next_token_stager.h"

namespace tidemill {

ChosenTask ChooseTask(const LearnerOptions& options, InputEncoder& encoder, SequenceInputs& sequences,
                      TrainingSchedule& schedule, Shards& shards) {
  const ModelKind kind = options.schema.kind();
  if (kind.reads_context) {
    auto task = std::make_unique<NextTokenTask>(options);
    auto make_stager = [&options, &sequences, &schedule, &own = *task](StepRunner& runner) {
      return MakeNextTokenStager(options, sequences, own, schedule, runner);
    };
    return {std::move(task), make_stager};
  }
  std::unique_ptr<Task> task =
      kind.forecasts() ? MakeForecastTask(options, schedule, shards) : MakeLabelTask(options, schedule);
  auto make_stager = [kind, &encoder, &sequences, &schedule, &shards, &own = *task](StepRunner& runner) {
    return kind.standalone ? MakeSequenceStager(sequences, own, schedule, runner)
                           : MakeStepStager(encoder, own, schedule, runner, shards);
  };
  return {std::move(task), make_stager};
}

}  // namespace tidemill
