// The host's side of a step: stage, one copy in, one graph launch, one copy out.
//
// Plans alternate between two lanes, each with its own buffers and stream. Only a lane's graph waits for the other
// lane, so one plan's copies overlap the other's computation.

#include "compute/cuda/cuda_backend.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <vector>

#include "compute/call_checker.h"
#include "compute/cuda/device_model.h"
#include "compute/cuda/runtime.h"
#include "compute/cuda/staging.h"

namespace tidemill::cuda {
namespace {

using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

struct Lane {
  Owned<cudaStream_t, cudaStreamDestroy> stream;
  Owned<cudaEvent_t, cudaEventDestroy> computed;
  Owned<void*, cudaFreeHost> host_in, host_out;
  std::byte *device_in = nullptr, *device_out = nullptr;
  std::vector<Graph> graphs;  // one for each Transfer

  // Of its latest plan.
  const Transfer* transfer = nullptr;
  size_t rows = 0;
  size_t window_outputs = 0;  // floats asked for
  std::vector<int32_t> places;
  std::vector<float> row_outputs;  // back in the plan's order
};

absl::StatusOr<cudaDeviceProp> SelectCard(int device) {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error != cudaSuccess) {
    return absl::FailedPreconditionError(absl::StrCat("CUDA finds no GPU: ", cudaGetErrorString(error),
                                                      "; this build needs a driver for CUDA ", CUDART_VERSION / 1000));
  }
  if (device >= count) {
    return absl::FailedPreconditionError(
        absl::StrCat("there is no GPU ", device, ": CUDA finds ", count, ", numbered from 0"));
  }
  cudaDeviceProp card{};
  TIDEMILL_CUDA_CALL(cudaSetDevice(device));
  TIDEMILL_CUDA_CALL(cudaGetDeviceProperties(&card, device));
  return card;
}

absl::StatusOr<std::unique_ptr<Engine>> MakeEngine(const BackendOptions& options, CudaOptions::Engine choice,
                                                   const cudaDeviceProp& card, cudaStream_t stream) {
  const int hidden = options.network.hidden;
  const bool fits = hidden <= kMaxFusedHidden && FusedSharedBytes(hidden) <= card.sharedMemPerBlockOptin;
  if (choice == CudaOptions::Engine::kFused && !fits) {
    return absl::FailedPreconditionError(absl::StrCat("the fused kernels have no room for hidden ", hidden, " here"));
  }
  if (choice == CudaOptions::Engine::kCudnn || !fits) return MakeCudnnEngine(options, stream);
  return MakeFusedEngine(options, card.multiProcessorCount, stream);
}

// Kernels index activations with 32 bits, and step a little past an array's end before they stop.
absl::Status CheckIndexRange(const BackendOptions& options) {
  const Network& network = options.network;
  const int64_t steps = std::max<int64_t>(options.max_rows, int64_t{options.max_windows} * (options.window + 1));
  const int widest = std::max({network.input_size(0), 4 * network.hidden * network.layers, network.outputs, 32});
  if (steps * widest <= 1 << 30) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "one step's activations exceed 4 GiB, the GPU's limit; use a smaller batch or window");
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(const BackendOptions& options, int device)
      : options_(options),
        device_(device),
        row_buckets_(RowBuckets(options.max_rows)),
        window_buckets_(WindowBuckets(options.max_windows)),
        checker_(options),
        stager_(options) {
    for (const int rows : row_buckets_) {
      for (const int windows : window_buckets_) transfers_.emplace_back(options, Bucket{rows, windows});
    }
  }

  ~CudaBackend() override {
    cudaSetDevice(device_);
    for (Lane& lane : lanes_) {
      if (lane.stream.get() != nullptr) cudaStreamSynchronize(lane.stream.get());
    }
  }

  absl::Status Start(CudaOptions::Engine choice, const cudaDeviceProp& card) {
    for (Lane& lane : lanes_) TIDEMILL_RETURN_IF_ERROR(StartLane(lane));
    TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine, MakeEngine(options_, choice, card, stream()));
    description_ = absl::StrCat(card.name, ", ", engine->description());
    TIDEMILL_ASSIGN_OR_RETURN(model_, DeviceModel::Make(options_, std::move(engine), stream()));

    const TrainingState initial = InitialState(options_.network, options_.seed);
    if (model_->engine().needs_warm_up()) {
      TIDEMILL_RETURN_IF_ERROR(model_->Load(initial));
      for (const int rows : row_buckets_) TIDEMILL_RETURN_IF_ERROR(WarmUp({rows, 0}));
      for (const int windows : window_buckets_) TIDEMILL_RETURN_IF_ERROR(WarmUp({0, windows}));
    }
    for (Lane& lane : lanes_) {
      for (const Transfer& transfer : transfers_) {
        TIDEMILL_ASSIGN_OR_RETURN(lane.graphs.emplace_back(), Capture(transfer, lane));
      }
    }
    return model_->Load(initial);
  }

  std::string name() const override { return absl::StrCat("cuda:", device_); }
  std::string description() const override { return description_; }
  bool asynchronous() const override { return true; }

  Nanos last_copy_time() const override { return last_copy_time_; }

  absl::Status Submit(const StepPlan& plan) override {
    TIDEMILL_ASSIGN_OR_RETURN(const int turn, checker_.Submit(plan));
    TIDEMILL_CUDA_CALL(cudaSetDevice(device_));
    TIDEMILL_RETURN_IF_ERROR(GrowSlots(plan.slots * static_cast<size_t>(options_.network.state_size())));

    const size_t index =
        (std::ranges::lower_bound(row_buckets_, plan.rows.size()) - row_buckets_.begin()) * window_buckets_.size() +
        (std::ranges::lower_bound(window_buckets_, plan.windows.size()) - window_buckets_.begin());
    const Transfer& transfer = transfers_[index];
    Lane& lane = lanes_[turn];
    lane.transfer = &transfer;
    lane.rows = plan.rows.size();
    lane.window_outputs = plan.return_window_outputs ? plan.window_targets.size() : 0;
    const Nanos began = SteadyTime();
    {
      const TraceRange range("tidemill: stage");
      stager_.Stage(plan, slots_, transfer, lane.host_in.get(), lane.places);
    }

    const TraceRange range("tidemill: launch");
    cudaStream_t stream = lane.stream.get();
    const size_t in_bytes = transfer.window_targets.offset + plan.window_targets.size() * sizeof(float);
    const size_t out_bytes = transfer.window_outputs.offset + lane.window_outputs * sizeof(float);
    TIDEMILL_CUDA_CALL(cudaMemcpyAsync(lane.device_in, lane.host_in.get(), in_bytes, cudaMemcpyHostToDevice, stream));
    last_copy_time_ = SteadyTime() - began;
    TIDEMILL_CUDA_CALL(cudaStreamWaitEvent(stream, lanes_[1 - turn].computed.get(), 0));
    if (lane.graphs[index].get() != nullptr) TIDEMILL_CUDA_CALL(cudaGraphLaunch(lane.graphs[index].get(), stream));
    TIDEMILL_CUDA_CALL(cudaEventRecord(lane.computed.get(), stream));
    TIDEMILL_CUDA_CALL(
        cudaMemcpyAsync(lane.host_out.get(), lane.device_out, out_bytes, cudaMemcpyDeviceToHost, stream));
    return absl::OkStatus();
  }

  absl::StatusOr<StepOutput> Collect() override {
    TIDEMILL_ASSIGN_OR_RETURN(const int turn, checker_.Collect());
    const TraceRange range("tidemill: collect");
    Lane& lane = lanes_[turn];
    TIDEMILL_CUDA_CALL(cudaSetDevice(device_));
    TIDEMILL_CUDA_CALL(cudaStreamSynchronize(lane.stream.get()));

    const Transfer& transfer = *lane.transfer;
    void* const out = lane.host_out.get();
    const size_t outputs = options_.network.outputs;
    for (size_t row = 0; row < lane.rows; ++row) {
      std::copy_n(transfer.row_outputs.in(out) + lane.places[row] * outputs, outputs, &lane.row_outputs[row * outputs]);
    }
    const Outcome outcome = transfer.bucket.windows > 0 ? *transfer.outcome.in(out) : Outcome{};
    return StepOutput{.row_outputs = {lane.row_outputs.data(), lane.rows * outputs},
                      .window_outputs = {transfer.window_outputs.in(out), lane.window_outputs},
                      .loss = outcome.loss,
                      .gradient_norm = outcome.gradient_norm,
                      .updated = outcome.updated != 0};
  }

  absl::Status Snapshot(TrainingState& state) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Snapshot());
    const TraceRange range("tidemill: snapshot");
    TIDEMILL_CUDA_CALL(cudaSetDevice(device_));
    return model_->Snapshot(state);
  }

  absl::Status Load(const TrainingState& state) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Load(state));
    TIDEMILL_CUDA_CALL(cudaSetDevice(device_));
    return model_->Load(state);
  }

  absl::Status ReadSlots(int32_t first, std::span<float> states) override {
    TIDEMILL_ASSIGN_OR_RETURN(const float* const slots, Slots(first, states.size()));
    return CopyNow(states.data(), slots, states.size_bytes(), cudaMemcpyDeviceToHost, stream());
  }

  absl::Status WriteSlots(int32_t first, std::span<const float> states) override {
    TIDEMILL_ASSIGN_OR_RETURN(float* const slots, Slots(first, states.size()));
    return CopyNow(slots, states.data(), states.size_bytes(), cudaMemcpyHostToDevice, stream());
  }

 private:
  // For all that happens between steps.
  cudaStream_t stream() const { return lanes_[0].stream.get(); }

  absl::Status StartLane(Lane& lane) {
    const Transfer& largest = transfers_.back();
    TIDEMILL_CUDA_CALL(cudaStreamCreateWithFlags(lane.stream.out(), cudaStreamNonBlocking));
    TIDEMILL_CUDA_CALL(cudaEventCreateWithFlags(lane.computed.out(), cudaEventDisableTiming));
    TIDEMILL_CUDA_CALL(cudaMallocHost(lane.host_in.out(), largest.in_bytes));
    TIDEMILL_CUDA_CALL(cudaMallocHost(lane.host_out.out(), largest.out_bytes));
    TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(lane.device_in, largest.in_bytes));
    TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(lane.device_out, largest.out_bytes));
    lane.places.resize(options_.max_rows);
    lane.row_outputs.resize(lane.places.size() * options_.network.outputs);
    return absl::OkStatus();
  }

  // Runs a step that is all padding.
  absl::Status WarmUp(Bucket bucket) {
    const Transfer transfer(options_, bucket);
    Lane& lane = lanes_[0];
    stager_.Stage(StepPlan{}, slots_, transfer, lane.host_in.get(), lane.places);
    TIDEMILL_RETURN_IF_ERROR(
        CopyNow(lane.device_in, lane.host_in.get(), transfer.in_bytes, cudaMemcpyHostToDevice, stream()));
    return model_->EnqueueStep(transfer, lane.device_in, lane.device_out);
  }

  absl::StatusOr<Graph> Capture(const Transfer& transfer, const Lane& lane) {
    Graph ready;
    if (transfer.bucket.rows == 0 && transfer.bucket.windows == 0) return ready;
    // Thread-local, since other models' workers may be using CUDA meanwhile.
    TIDEMILL_CUDA_CALL(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal));
    absl::Status status = model_->EnqueueStep(transfer, lane.device_in, lane.device_out);
    Owned<cudaGraph_t, cudaGraphDestroy> captured;
    status.Update(ToStatus(cudaStreamEndCapture(stream(), captured.out()), "cudaStreamEndCapture"));
    TIDEMILL_RETURN_IF_ERROR(status);
    TIDEMILL_CUDA_CALL(cudaGraphInstantiateWithFlags(ready.out(), captured.get(), 0));
    TIDEMILL_CUDA_CALL(cudaGraphUpload(ready.get(), stream()));  // or its first launch would
    return ready;
  }

  absl::StatusOr<float*> Slots(int32_t first, size_t floats) {
    TIDEMILL_RETURN_IF_ERROR(checker_.Slots(first, floats));
    TIDEMILL_CUDA_CALL(cudaSetDevice(device_));
    const size_t offset = first * static_cast<size_t>(options_.network.state_size());
    TIDEMILL_RETURN_IF_ERROR(GrowSlots(offset + floats));
    return slots_ + offset;
  }

  // The graphs stay valid, because each step carries the store's address in its header.
  absl::Status GrowSlots(size_t floats) {
    if (floats <= slot_floats_) return absl::OkStatus();
    const TraceRange range("tidemill: grow slots");
    floats = std::max(floats, 2 * slot_floats_);
    for (Lane& lane : lanes_) TIDEMILL_CUDA_CALL(cudaStreamSynchronize(lane.stream.get()));
    DeviceMemory memory;
    float* grown = nullptr;
    TIDEMILL_RETURN_IF_ERROR(memory.Allocate(grown, floats));
    TIDEMILL_CUDA_CALL(cudaMemsetAsync(grown + slot_floats_, 0, (floats - slot_floats_) * sizeof(float), stream()));
    TIDEMILL_RETURN_IF_ERROR(CopyNow(grown, slots_, slot_floats_ * sizeof(float), cudaMemcpyDeviceToDevice, stream()));
    TIDEMILL_CUDA_CALL(cudaStreamSynchronize(stream()));  // the first store has nothing to copy
    slot_memory_ = std::move(memory);
    slots_ = grown;
    slot_floats_ = floats;
    return absl::OkStatus();
  }

  const BackendOptions options_;
  const int device_;
  const std::vector<int> row_buckets_, window_buckets_;
  std::vector<Transfer> transfers_;  // [row buckets, window buckets]
  std::string description_;
  CallChecker checker_;
  Stager stager_;
  DeviceMemory memory_, slot_memory_;
  std::array<Lane, 2> lanes_;
  Nanos last_copy_time_ = 0;
  std::unique_ptr<DeviceModel> model_;  // after the lanes, whose stream it uses
  float* slots_ = nullptr;
  size_t slot_floats_ = 0;
};

absl::StatusOr<std::unique_ptr<Backend>> Open(const BackendOptions& options, const CudaOptions& cuda) {
  TIDEMILL_RETURN_IF_ERROR(Check(options));
  if (options.network.sequences()) return absl::UnimplementedError("a network for whole sequences needs the CPU");
  TIDEMILL_RETURN_IF_ERROR(CheckIndexRange(options));
  TIDEMILL_ASSIGN_OR_RETURN(const cudaDeviceProp card, SelectCard(cuda.device));
  auto backend = std::make_unique<CudaBackend>(options, cuda.device);
  TIDEMILL_RETURN_IF_ERROR(backend->Start(cuda.engine, card));
  return backend;
}

}  // namespace
}  // namespace tidemill::cuda

void TidemillOpenCuda(const tidemill::BackendOptions& options, const tidemill::CudaOptions& cuda,
                      absl::StatusOr<std::unique_ptr<tidemill::Backend>>& backend) {
  backend = tidemill::cuda::Open(options, cuda);
}
