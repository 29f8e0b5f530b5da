#include "learn/learner_parts.h"

#include <utility>

#include "learn/tasks/forecast/forecast_task.h"
#include "learn/tasks/label/label_task.h"
#include "learn/tasks/next_token/next_token_stager.h"
#include "learn/tasks/next_token/next_token_task.h"

namespace tidemill {
namespace {

LearnerOptions Stepwise(LearnerOptions options) {
  if (options.schema.sequence) options.schema.inputs.clear();
  return options;
}

std::unique_ptr<Task> MakeTask(const LearnerOptions& options, TrainingSchedule& schedule) {
  if (options.schema.task == TaskKind::kNextToken) return std::make_unique<NextTokenTask>(options);
  return options.schema.task == TaskKind::kForecast ? MakeForecastTask(options, schedule)
                                                    : MakeLabelTask(options, schedule);
}

std::unique_ptr<Stager> MakeStager(LearnerParts& parts) {
  if (parts.options.schema.task == TaskKind::kNextToken) return MakeNextTokenStager(parts);
  return parts.options.schema.sequence ? MakeSequenceStager(parts) : MakeStepStager(parts);
}

}  // namespace

LearnerParts::LearnerParts(const LearnerOptions& given, std::unique_ptr<Backend> backend)
    : options(given),
      stepwise(Stepwise(given)),
      gate(stepwise.schema),
      resampler(stepwise),
      encoder(stepwise),
      sequences(given),
      pool(BackendOptionsFor(given), encoder.kept_size()),
      schedule(pool, given),
      task(MakeTask(stepwise, schedule)),
      runner(given, std::move(backend), *task, pool),
      stager(MakeStager(*this)),
      devices([this] { return NewDevice(); }) {
  pool.SetTruthSize(task->truth_size());
}

DeviceState LearnerParts::NewDevice() const {
  return {.row = resampler.in_use() ? std::make_unique<OpenRow>(resampler.NewRow()) : nullptr,
          .inputs = std::vector<InputState>(stepwise.schema.inputs.size()),
          .task = task->NewDevice()};
}

void LearnerParts::Forget(DeviceState& device) {
  devices.WillChange(device);
  task->Forget(device);
  CloseWindow(device);
  pool.ReturnSlot(device.slot);
  devices.Remove(device);
}

void LearnerParts::CloseWindow(DeviceState& device) {
  if (device.window != nullptr) schedule.StopAwaiting(*std::exchange(device.window, nullptr));
}

Window& LearnerParts::OpenSequence() {
  Window& window = pool.Open(kZeroState);
  window.length = window.awaited = 1;
  return window;
}

void LearnerParts::NoteSequence(DeviceState& device, Nanos time, size_t missing) {
  if (!device.stepped()) device.slot = pool.TakeSlot();  // which holds nothing
  device.clock.Advance(time);
  counts.missing_values += missing;
}

}  // namespace tidemill
