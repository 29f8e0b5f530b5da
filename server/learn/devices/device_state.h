#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/result.h"
#include "learn/devices/device_clock.h"
#include "learn/devices/resampler.h"
#include "learn/features/input_encoder.h"
#include "learn/incidents/incident_watch.h"
#include "learn/training/window_pool.h"

namespace tidemill {

// What a task keeps for each device.
struct TaskState {
  virtual ~TaskState() = default;
};

// All that a model knows of one device. Its LSTM state is in the back end, at `slot`.
struct DeviceState {
  // False until its first row closes.
  bool stepped() const { return slot != kZeroState; }

  uint64_t serial = 0;  // in order of first appearance; a device that was reset comes back under a new one
  uint64_t key = 0;     // in its fingerprints; unlike the serial, it goes with it to another learner
  uint32_t place = 0;   // in its table
  uint32_t epoch = 0;   // as Window::epoch
  int32_t slot = kZeroState;
  // In the batch numbered `last_batch`: its newest row, and its place among the devices.
  int32_t last_row = kNoRow;
  uint32_t place_in_batch = 0;
  uint64_t last_batch = UINT64_MAX;
  Window* window = nullptr;  // that its next sample goes into
  int window_room = 0;
  DeviceClock clock;
  Nanos last_seen = kNoTime;     // the time of its last accepted sample
  uint8_t ids_reused = 0;        // in a row, by samples that were otherwise new
  std::unique_ptr<OpenRow> row;  // with `resample`
  InputStates inputs;
  std::vector<int32_t> context;  // next_token: its latest tokens, oldest first
  std::unique_ptr<TaskState> task;
  std::unique_ptr<WatchState> watch;
  Result latest;  // whose `device` is its name; Task::Recall has its prediction
};

}  // namespace tidemill
