#include "compute/cuda/runtime/card_backend.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "compute/cuda/mixer/card_mixer.h"

namespace tidemill::cuda {

CardBackend::CardBackend(const BackendOptions& options, int device)
    : options_(options),
      device_(device),
      checker_(options),
      weights_(options),
      aside_(weights_),
      multiplier_(options) {}

absl::Status CardBackend::Start(bool all_products) {
  for (Lane& lane : lanes_) {
    TIDEMILL_CUDA_CALL(cudaStreamCreateWithFlags(lane.stream.out(), cudaStreamNonBlocking));
    TIDEMILL_CUDA_CALL(cudaEventCreateWithFlags(lane.computed.out(), cudaEventDisableTiming));
  }
  TIDEMILL_RETURN_IF_ERROR(weights_.Allocate(stream()));
  return multiplier_.Start(all_products, stream());
}

void CardBackend::Stop() {
  cudaSetDevice(device_);
  for (Lane& lane : lanes_) {
    if (lane.stream.get() != nullptr) cudaStreamSynchronize(lane.stream.get());
  }
}

std::string CardBackend::name() const { return absl::StrCat("cuda:", device_); }

absl::Status CardBackend::Snapshot(TrainingState& state) {
  TIDEMILL_RETURN_IF_ERROR(checker_.Snapshot());
  const TraceRange range("tidemill: snapshot");
  TIDEMILL_RETURN_IF_ERROR(UseCard());
  return weights_.Snapshot(state);
}

absl::Status CardBackend::Load(const TrainingState& state) {
  TIDEMILL_RETURN_IF_ERROR(checker_.Load(state));
  TIDEMILL_RETURN_IF_ERROR(UseCard());
  return weights_.Load(state);
}

std::unique_ptr<GpuMixer> CardBackend::MakeGpuMixer() const { return MakeCardMixer(device_); }

absl::Status CardBackend::SetAside(const RowNumbers& rows) {
  const TraceRange range("tidemill: set aside");
  TIDEMILL_RETURN_IF_ERROR(UseCard());
  TIDEMILL_RETURN_IF_ERROR(aside_.Prepare(rows));
  for (Lane& lane : lanes_) TIDEMILL_CUDA_CALL(cudaStreamWaitEvent(aside_.stream(), lane.computed.get(), 0));
  TIDEMILL_ASSIGN_OR_RETURN(cudaEvent_t copied, aside_.Copy());
  for (Lane& lane : lanes_) TIDEMILL_CUDA_CALL(cudaStreamWaitEvent(lane.stream.get(), copied, 0));
  return absl::OkStatus();
}

absl::Status CardBackend::ReadAside(TrainingState& state, const RowValues& values) {
  TIDEMILL_RETURN_IF_ERROR(UseCard());
  return aside_.Read(state, values);
}

absl::Status CardBackend::UseCard() const { return ToStatus(cudaSetDevice(device_), "cudaSetDevice"); }

absl::Status CardBackend::Drain() {
  for (Lane& lane : lanes_) TIDEMILL_CUDA_CALL(cudaStreamSynchronize(lane.stream.get()));
  return absl::OkStatus();
}

absl::Status CardBackend::GrowLanes(size_t in_bytes, size_t out_bytes) {
  if (LanesHold(in_bytes, out_bytes)) return absl::OkStatus();
  in_bytes = std::max(in_bytes, in_bytes_);
  out_bytes = std::max(out_bytes, out_bytes_);
  for (Lane& lane : lanes_) {
    lane.memory = {};
    lane.host_in = {};
    PinnedMemory host_out;
    TIDEMILL_CUDA_CALL(cudaMallocHost(lane.host_in.out(), in_bytes));
    TIDEMILL_CUDA_CALL(cudaMallocHost(host_out.out(), out_bytes));
    if (out_bytes_ > 0) std::memcpy(host_out.get(), lane.host_out.get(), out_bytes_);
    lane.host_out = std::move(host_out);
    TIDEMILL_RETURN_IF_ERROR(lane.memory.Allocate(lane.device_in, in_bytes));
    TIDEMILL_RETURN_IF_ERROR(lane.memory.Allocate(lane.device_out, out_bytes));
  }
  in_bytes_ = in_bytes;
  out_bytes_ = out_bytes;
  return absl::OkStatus();
}

absl::StatusOr<Graph> CardBackend::Capture(cudaStream_t stream, absl::FunctionRef<absl::Status()> enqueue) {
  std::unique_lock lock = LockWholeCard();
  // Thread-local, since other models' workers may be using CUDA meanwhile.
  TIDEMILL_CUDA_CALL(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  absl::Status status = enqueue();
  Owned<cudaGraph_t, cudaGraphDestroy> captured;
  status.Update(ToStatus(cudaStreamEndCapture(stream, captured.out()), "cudaStreamEndCapture"));
  lock.unlock();
  TIDEMILL_RETURN_IF_ERROR(status);
  Graph ready;
  TIDEMILL_CUDA_CALL(cudaGraphInstantiateWithFlags(ready.out(), captured.get(), 0));
  TIDEMILL_CUDA_CALL(cudaGraphUpload(ready.get(), stream));  // or its first launch would
  return ready;
}

absl::Status CardBackend::Launch(int turn, absl::FunctionRef<void(void*)> stage, size_t in_bytes,
                                 absl::FunctionRef<absl::Status()> compute, size_t out_bytes) {
  Lane& lane = lanes_[turn];
  const Nanos began = SteadyTime();
  {
    const TraceRange range("tidemill: stage");
    stage(lane.host_in.get());
  }

  const TraceRange range("tidemill: launch");
  cudaStream_t stream = lane.stream.get();
  TIDEMILL_CUDA_CALL(cudaMemcpyAsync(lane.device_in, lane.host_in.get(), in_bytes, cudaMemcpyHostToDevice, stream));
  last_copy_time_ = SteadyTime() - began;
  TIDEMILL_CUDA_CALL(cudaStreamWaitEvent(stream, lanes_[1 - turn].computed.get(), 0));
  TIDEMILL_RETURN_IF_ERROR(compute());
  TIDEMILL_CUDA_CALL(cudaEventRecord(lane.computed.get(), stream));
  TIDEMILL_CUDA_CALL(cudaMemcpyAsync(lane.host_out.get(), lane.device_out, out_bytes, cudaMemcpyDeviceToHost, stream));
  return absl::OkStatus();
}

absl::Status CardBackend::LaunchGraph(int turn, const Graph& graph) {
  if (graph.get() != nullptr) TIDEMILL_CUDA_CALL(cudaGraphLaunch(graph.get(), lanes_[turn].stream.get()));
  return absl::OkStatus();
}

absl::StatusOr<int> CardBackend::AwaitOldest() {
  TIDEMILL_ASSIGN_OR_RETURN(const int turn, checker_.Collect());
  TIDEMILL_RETURN_IF_ERROR(UseCard());
  TIDEMILL_CUDA_CALL(cudaStreamSynchronize(lanes_[turn].stream.get()));
  return turn;
}

StepOutput CardBackend::OutputOf(std::span<const float> rows, std::span<const float> windows, const Outcome& outcome) {
  return {.row_outputs = rows,
          .window_outputs = windows,
          .loss = outcome.loss,
          .gradient_norm = outcome.gradient_norm,
          .updated = outcome.updated != 0};
}

}  // namespace tidemill::cuda
