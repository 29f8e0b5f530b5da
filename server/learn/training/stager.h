#pragma once

#include <absl/status/status.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"
#include "learn/devices/device_state.h"
#include "learn/features/sequence_inputs.h"
#include "learn/state/compatibility.h"
#include "learn/training/step_runner.h"
#include "learn/training/training_schedule.h"

namespace tidemill {

// An accepted sample on its way into a plan.
struct Staging {
  enum class Use {
    kStream,
    kQuery,  // it changes nothing but its own device, whose slot the caller returns
    kScore,  // a query whose label is scored
  };

  const Sample& sample;
  DeviceState& device;
  Result& result;
  Use use = Use::kStream;
  bool learn = false;  // whether a sample of the stream may teach what the fleet shares
  // As in Batch::Entry.
  bool counted = false;
  Result* closer = nullptr;
};

// What a sample is to the network: one step, one sequence, or a context for each of its tokens. It lays samples out as
// the rows of a plan, keeps them in windows, and lays those out for training.
class Stager {
 public:
  virtual ~Stager() = default;

  // Returns how many values a sample of the stream lacks.
  virtual size_t Stage(const Staging& staging) = 0;
  // Adds an update on `windows` to the plan, unless they have no target. `averaged` is as in StepRunner::PlanUpdate.
  virtual void AddUpdate(std::span<Window* const> windows, bool averaged) = 0;

  // For whole sequences: adds the windows that teach `sample`, each with a reference that the caller releases.
  // Returns how many values it lacks.
  virtual size_t MakeWindows(const Sample& /*sample*/, std::vector<Window*>& /*windows*/) { return 0; }
  // How many tokens FindNextTokens scores.
  virtual size_t known_tokens() const { return 0; }
  // For next_token: drains, and sets Result::next_tokens to the `count` likeliest after the device's latest.
  virtual absl::Status FindNextTokens(const DeviceState& /*device*/, int /*count*/, Result& /*result*/) {
    return absl::OkStatus();
  }

  // The inputs that it keeps in a window.
  virtual void Transfer(Archive& archive, const Renamings& names, Window& window) = 0;
};

// Notes a sample that the network keeps no state from.
void NoteSequence(const Staging& staging, WindowPool& pool);

// The arguments must outlive them.
std::unique_ptr<Stager> MakeStepStager(InputEncoder& encoder, Task& task, TrainingSchedule& schedule,
                                       StepRunner& runner, Shards& shards);
std::unique_ptr<Stager> MakeSequenceStager(SequenceInputs& sequences, Task& task, TrainingSchedule& schedule,
                                           StepRunner& runner);

}  // namespace tidemill
