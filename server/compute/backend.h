#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/clock.h"
#include "compute/mixer.h"
#include "compute/network.h"
#include "compute/parameters.h"
#include "compute/step_plan.h"

namespace tidemill {

namespace cpu {
class ThreadTeam;
}

// Of the factors of matrix products. Sums, weights and the optimiser are always fp32, and so are products on a
// processor that lacks the one asked for.
enum class Precision { kFp32, kTf32, kBf16 };

// For a sequence network, the sizes are limits that few plans come near, so buffers grow to the largest plan so far.
struct BackendOptions {
  Network network;
  Optimizer optimizer;
  int window = 32;      // steps in a full training window, or at most in a sequence
  int max_rows = 256;   // of one plan
  int max_windows = 8;  // of one plan
  int threads = 0;      // on the CPU, at most; 0 for one on each core
  uint64_t seed = 0;    // of InitialState and InitialRow
  Precision precision = Precision::kFp32;
  // Whether other threads of the process are busy too. Unless `threads` is set, brief work then leaves them some cores.
  bool beside_transports = false;
};

// What one plan gave. The spans belong to the back end and hold until its next Submit. A sequence network's
// `window_outputs` are [windows, outputs]. A row's outputs do not depend on which other rows its plan has.
struct StepOutput {
  std::span<const float> row_outputs;     // [rows, outputs], from the averaged weights as they were before the update
  std::span<const float> window_outputs;  // [windows, window, outputs] before the update, 0 past a window's length
  float loss = 0;                         // of the windows, before the update
  float gradient_norm = 0;                // before clipping
  bool updated = false;  // false with no windows, or if the loss or gradient was not finite: then nothing was changed
};

// Runs one network, and holds its weights, its optimiser and the LSTM state slots. It knows nothing of tasks.
// One thread at a time may call it, though not always the same one. Once its slots and plans have stopped growing,
// Submit and Collect allocate nothing.
class Backend {
 public:
  virtual ~Backend() = default;

  // What users see in `status`: "reference", "cpu" or "cuda:N".
  virtual std::string name() const = 0;
  // For logs and benchmarks, such as "AVX2, 1 thread" or "NVIDIA H100, cuDNN".
  virtual std::string description() const = 0;
  // Whether Submit returns while the work goes on, so that staging a second plan before Collect gains time.
  virtual bool asynchronous() const = 0;
  // Of the last Submit, spent on copying the plan for a GPU; the rest of it starts the work.
  virtual Nanos last_copy_time() const { return 0; }

  // Runs the seasonal mixer, apart from the plans. Null leaves that to the CPU's kernels. Different mixers may be used
  // at once, and while a plan is outstanding.
  virtual std::unique_ptr<Mixer> MakeMixer() const { return nullptr; }
  // The threads that it works with, if any, which the caller may use between its calls.
  virtual cpu::ThreadTeam* team() { return nullptr; }

  // Starts a plan, which the caller may change again on return. Plans take effect in order; two may be outstanding.
  virtual absl::Status Submit(const StepPlan& plan) = 0;
  // Waits for the oldest outstanding plan.
  virtual absl::StatusOr<StepOutput> Collect() = 0;

  // The rest require that no plan is outstanding.

  // Copies into `state`, reusing its memory.
  virtual absl::Status Snapshot(TrainingState& state) = 0;
  virtual absl::Status Load(const TrainingState& state) = 0;
  // `states` is [count, Network::state_size()], for the slots from `first` on. Both grow the store as needed; a slot
  // that was never written holds zeros.
  virtual absl::Status ReadSlots(int32_t first, std::span<float> states) = 0;
  virtual absl::Status WriteSlots(int32_t first, std::span<const float> states) = 0;
  // As ReadSlots, for any slots. A GPU waits once for all of them.
  virtual absl::Status GatherSlots(std::span<const int32_t> slots, std::span<float> states) {
    absl::Status status;
    for (size_t i = 0; i < slots.size() && status.ok(); ++i)
      status = ReadSlots(slots[i], states.subspan(i * (states.size() / slots.size()), states.size() / slots.size()));
    return status;
  }
  // A sequence network's tables are too large to copy whole. `values` is [rows, 3, Network::table_width()]: the
  // weights, then Adam's two moments. A row that was never touched holds InitialRow and zeros. Snapshot and Load leave
  // the tables alone, and rows use their newest weights.
  virtual absl::Status ReadRows(Table /*table*/, std::span<const int32_t> /*rows*/, std::span<float> /*values*/) {
    return absl::FailedPreconditionError("only a sequence network has tables");
  }
  virtual absl::Status WriteRows(Table /*table*/, std::span<const int32_t> /*rows*/,
                                 std::span<const float> /*values*/) {
    return absl::FailedPreconditionError("only a sequence network has tables");
  }
};

}  // namespace tidemill
