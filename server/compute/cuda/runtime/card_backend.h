#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <string>

#include "compute/cuda/libraries/multiplier.h"
#include "compute/cuda/runtime/device_weights.h"
#include "compute/cuda/runtime/runtime.h"
#include "compute/cuda/runtime/weights_aside.h"
#include "compute/gpu_backend.h"
#include "compute/guard/call_checker.h"

namespace tidemill::cuda {

using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// The host's side of a step, for any network: stage, one copy in, one graph launch, one copy out.
//
// Plans alternate between two lanes, each with its own buffers and stream. Only a lane's graph waits for the other
// lane, so one plan's copies overlap the other's computation.
class CardBackend : public GpuBackend {
 public:
  std::string name() const final;
  bool asynchronous() const final { return true; }
  Nanos last_copy_time() const final { return last_copy_time_; }
  absl::Status Snapshot(TrainingState& state) final;
  absl::Status Load(const TrainingState& state) final;
  std::unique_ptr<GpuMixer> MakeGpuMixer() const final;
  absl::Status SetAside(const RowNumbers& rows) final;
  absl::Status ReadAside(TrainingState& state, const RowValues& values) final;

 protected:
  struct Lane {
    Stream stream;
    Event computed;
    PinnedMemory host_in, host_out;
    DeviceMemory memory;
    std::byte *device_in = nullptr, *device_out = nullptr;
  };

  CardBackend(const BackendOptions& options, int device);

  // Makes the streams, and room for the weights. `all_products` is as for Multiplier::Start.
  absl::Status Start(bool all_products);
  // Waits for the card. A subclass's destructor must call it, before its own members go.
  void Stop();

  const BackendOptions& options() const { return options_; }
  CallChecker& checker() { return checker_; }
  DeviceWeights& weights() { return weights_; }
  const Multiplier& multiplier() const { return multiplier_; }
  const Lane& lane(int turn) const { return lanes_[turn]; }
  // For all that happens between steps.
  cudaStream_t stream() const { return lanes_[0].stream.get(); }

  // Makes the card this thread's current one.
  absl::Status UseCard() const;
  // Waits for both lanes.
  absl::Status Drain();
  bool LanesHold(size_t in_bytes, size_t out_bytes) const { return in_bytes <= in_bytes_ && out_bytes <= out_bytes_; }
  // The lanes must be idle. It spoils their graphs, and keeps what `host_out` holds.
  absl::Status GrowLanes(size_t in_bytes, size_t out_bytes);

  // Of what `enqueue` puts in `stream`.
  static absl::StatusOr<Graph> Capture(cudaStream_t stream, absl::FunctionRef<absl::Status()> enqueue);
  // `stage` fills the lane's `host_in`, and `compute` puts the step's work in the lane's stream.
  absl::Status Launch(int turn, absl::FunctionRef<void(void*)> stage, size_t in_bytes,
                      absl::FunctionRef<absl::Status()> compute, size_t out_bytes);
  // For `compute`. An empty `graph` is left out.
  absl::Status LaunchGraph(int turn, const Graph& graph);
  // Returns the turn of the oldest outstanding plan, once its lane's `host_out` is filled.
  absl::StatusOr<int> AwaitOldest();
  static StepOutput OutputOf(std::span<const float> rows, std::span<const float> windows, const Outcome& outcome);

 private:
  const BackendOptions options_;
  const int device_;
  CallChecker checker_;
  std::array<Lane, 2> lanes_;
  size_t in_bytes_ = 0, out_bytes_ = 0;
  DeviceWeights weights_;
  WeightsAside aside_;
  Multiplier multiplier_;
  Nanos last_copy_time_ = 0;
};

}  // namespace tidemill::cuda
