#pragma once

#include <memory>

#include "learn/devices/device_table.h"
#include "learn/devices/sample_gate.h"
#include "learn/features/sequence_inputs.h"
#include "learn/training/stager.h"
#include "learn/training/step_runner.h"
#include "learn/training/training_schedule.h"

namespace tidemill {

// All the state of a learner. The parts refer to each other, so it cannot move.
struct LearnerParts {
  LearnerParts(const LearnerOptions& given, std::unique_ptr<Backend> backend);

  DeviceState NewDevice() const;
  void Forget(DeviceState& device);
  void CloseWindow(DeviceState& device);

  // An empty window for one whole sequence, which the caller awaits.
  Window& OpenSequence();
  // Notes a device's sample that the network keeps no state from, and that had `missing` values.
  void NoteSequence(DeviceState& device, Nanos time, size_t missing);

  const LearnerOptions options;
  // The same, without inputs that come as whole sequences: nothing is kept of those for each device.
  const LearnerOptions stepwise;
  SampleGate gate;
  Resampler resampler;
  InputEncoder encoder;
  SequenceInputs sequences;
  WindowPool pool;
  TrainingSchedule schedule;
  std::unique_ptr<Task> task;
  StepRunner runner;
  std::unique_ptr<Stager> stager;
  DeviceTable devices;
  uint64_t fed = 0;
  bool training = true;
  // Of samples, labels, missing values and expired devices. `alerts` and `samples_trained` are what to add to the
  // parts' own, modulo 2^64.
  LearnerStats counts;
};

}  // namespace tidemill
