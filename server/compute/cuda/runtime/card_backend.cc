#include "compute/cuda/runtime/card_backend.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace tidemill::cuda {

CardBackend::CardBackend(const BackendOptions& options, int device)
    : options_(options), device_(device), checker_(options), weights_(options) {}

absl::Status CardBackend::Start() {
  for (Lane& lane : lanes_) {
    TIDEMILL_CUDA_CALL(cudaStreamCreateWithFlags(lane.stream.out(), cudaStreamNonBlocking));
    TIDEMILL_CUDA_CALL(cudaEventCreateWithFlags(lane.computed.out(), cudaEventDisableTiming));
  }
  return weights_.Allocate(stream());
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
    Owned<void*, cudaFreeHost> host_out;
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
  // Thread-local, since other models' workers may be using CUDA meanwhile.
  TIDEMILL_CUDA_CALL(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  absl::Status status = enqueue();
  Owned<cudaGraph_t, cudaGraphDestroy> captured;
  status.Update(ToStatus(cudaStreamEndCapture(stream, captured.out()), "cudaStreamEndCapture"));
  TIDEMILL_RETURN_IF_ERROR(status);
  Graph ready;
  TIDEMILL_CUDA_CALL(cudaGraphInstantiateWithFlags(ready.out(), captured.get(), 0));
  TIDEMILL_CUDA_CALL(cudaGraphUpload(ready.get(), stream));  // or its first launch would
  return ready;
}

absl::Status CardBackend::Launch(int turn, absl::FunctionRef<void(void*)> stage, size_t in_bytes, const Graph& graph,
                                 size_t out_bytes) {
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
  if (graph.get() != nullptr) TIDEMILL_CUDA_CALL(cudaGraphLaunch(graph.get(), stream));
  TIDEMILL_CUDA_CALL(cudaEventRecord(lane.computed.get(), stream));
  TIDEMILL_CUDA_CALL(cudaMemcpyAsync(lane.host_out.get(), lane.device_out, out_bytes, cudaMemcpyDeviceToHost, stream));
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
