// The module's entry, and the back end of step networks, whose graphs are all captured at start-up.

#include "compute/cuda/cuda_backend.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <vector>

#include "compute/cuda/runtime/card_backend.h"
#include "compute/cuda/runtime/runtime.h"
#include "compute/cuda/sequence/sequence_backend.h"
#include "compute/cuda/step/cudnn_descriptors.h"
#include "compute/cuda/step/device_model.h"
#include "compute/cuda/step/staging.h"
#include "compute/guard/call_checker.h"

namespace tidemill::cuda {
namespace {

// What goes with one of the two lanes.
struct Turn {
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

absl::StatusOr<bool> UseFusedKernels(int hidden, CudaOptions::Engine choice, const cudaDeviceProp& card) {
  const bool fits = hidden <= kMaxFusedHidden && FusedSharedBytes(hidden) <= card.sharedMemPerBlockOptin;
  if (choice == CudaOptions::Engine::kFused && !fits) {
    return absl::FailedPreconditionError(absl::StrCat("the fused kernels have no room for hidden ", hidden, " here"));
  }
  return fits && choice != CudaOptions::Engine::kCudnn;
}

absl::Status CheckIndexRange(const BackendOptions& options) {
  const Network& network = options.network;
  const int64_t steps = std::max<int64_t>(options.max_rows, int64_t{options.max_windows} * (options.window + 1));
  const int widest = std::max({network.input_size(0), 4 * network.hidden * network.layers, network.outputs, 32});
  if (steps * widest <= kMostArrayFloats) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "one step's activations exceed 4 GiB, the GPU's limit; use a smaller batch or window");
}

class StepBackend final : public CardBackend {
 public:
  StepBackend(const BackendOptions& options, int device)
      : CardBackend(options, device),
        row_buckets_(RowBuckets(options.max_rows)),
        window_buckets_(WindowBuckets(options.max_windows)),
        stager_(options) {
    for (const int rows : row_buckets_) {
      for (const int windows : window_buckets_) transfers_.emplace_back(options, Bucket{rows, windows});
    }
    for (Turn& turn : turns_) {
      turn.places.resize(options.max_rows);
      turn.row_outputs.resize(turn.places.size() * options.network.outputs);
    }
  }

  ~StepBackend() override { Stop(); }

  absl::Status Prepare(bool fused, bool persistent, const cudaDeviceProp& card) {
    // cuDNN's gradients come whole, and our own kernel is slow over a long sum that it may not cut into parts.
    TIDEMILL_RETURN_IF_ERROR(Start(/*all_products=*/!fused));
    TIDEMILL_RETURN_IF_ERROR(GrowLanes(transfers_.back().in_bytes, transfers_.back().out_bytes));
    TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine,
                              fused ? MakeFusedEngine(options(), multiplier(), card.multiProcessorCount, stream())
                                    : MakeCudnnEngine(options(), persistent, stream()));
    description_ = absl::StrCat(card.name, ", ", engine->description(), multiplier().description());
    TIDEMILL_ASSIGN_OR_RETURN(model_,
                              DeviceModel::Make(options(), weights(), multiplier(), std::move(engine), stream()));

    const TrainingState initial = InitialState(options().network, options().seed);
    if (model_->engine().needs_warm_up() || multiplier().uses_library()) {
      TIDEMILL_RETURN_IF_ERROR(weights().Load(initial));
      for (const int rows : row_buckets_) TIDEMILL_RETURN_IF_ERROR(WarmUp({rows, 0}));
      for (const int windows : window_buckets_) TIDEMILL_RETURN_IF_ERROR(WarmUp({0, windows}));
    }
    for (const int turn : {0, 1}) {
      for (const Transfer& transfer : transfers_) {
        Graph& graph = turns_[turn].graphs.emplace_back();
        if (transfer.bucket.rows == 0 && transfer.bucket.windows == 0) continue;
        const auto enqueue = [&] { return model_->EnqueueStep(transfer, lane(turn).device_in, lane(turn).device_out); };
        TIDEMILL_ASSIGN_OR_RETURN(graph, Capture(stream(), enqueue));
      }
    }
    return weights().Load(initial);
  }

  std::string description() const override { return description_; }

  absl::Status Submit(const StepPlan& plan) override {
    TIDEMILL_ASSIGN_OR_RETURN(const int turn, checker().Submit(plan));
    TIDEMILL_RETURN_IF_ERROR(UseCard());
    TIDEMILL_RETURN_IF_ERROR(GrowSlots(plan.slots * static_cast<size_t>(options().network.state_size())));

    const size_t index =
        (std::ranges::lower_bound(row_buckets_, plan.rows.size()) - row_buckets_.begin()) * window_buckets_.size() +
        (std::ranges::lower_bound(window_buckets_, plan.windows.size()) - window_buckets_.begin());
    const Transfer& transfer = transfers_[index];
    Turn& mine = turns_[turn];
    mine.transfer = &transfer;
    mine.rows = plan.rows.size();
    mine.window_outputs = plan.return_window_outputs ? plan.window_targets.size() : 0;
    return Launch(
        turn, [&](void* buffer) { stager_.Stage(plan, slots_, transfer, buffer, mine.places); },
        transfer.window_targets.offset + plan.window_targets.size() * sizeof(float),
        [&] { return LaunchGraph(turn, mine.graphs[index]); },
        transfer.window_outputs.offset + mine.window_outputs * sizeof(float));
  }

  absl::StatusOr<StepOutput> Collect() override {
    const TraceRange range("tidemill: collect");
    TIDEMILL_ASSIGN_OR_RETURN(const int turn, AwaitOldest());
    Turn& mine = turns_[turn];
    const Transfer& transfer = *mine.transfer;
    void* const out = lane(turn).host_out.get();
    const size_t outputs = options().network.outputs;
    for (size_t row = 0; row < mine.rows; ++row) {
      std::copy_n(transfer.row_outputs.in(out) + mine.places[row] * outputs, outputs, &mine.row_outputs[row * outputs]);
    }
    return OutputOf({mine.row_outputs.data(), mine.rows * outputs},
                    {transfer.window_outputs.in(out), mine.window_outputs},
                    transfer.bucket.windows > 0 ? *transfer.outcome.in(out) : Outcome{});
  }

  absl::Status ReadSlots(int32_t first, std::span<float> states) override {
    TIDEMILL_ASSIGN_OR_RETURN(const float* const slots, Slots(first, states.size()));
    return CopyNow(states.data(), slots, states.size_bytes(), cudaMemcpyDeviceToHost, stream());
  }

  absl::Status WriteSlots(int32_t first, std::span<const float> states) override {
    TIDEMILL_ASSIGN_OR_RETURN(float* const slots, Slots(first, states.size()));
    return CopyNow(slots, states.data(), states.size_bytes(), cudaMemcpyHostToDevice, stream());
  }

  absl::Status GatherSlots(std::span<const int32_t> slots, std::span<float> states) override {
    TIDEMILL_RETURN_IF_ERROR(checker().Slots(slots, states.size()));
    if (slots.empty()) return absl::OkStatus();
    const TraceRange range("tidemill: gather slots");
    const size_t size = options().network.state_size(), most = std::max<size_t>(kGatheredFloats / size, 1);
    TIDEMILL_RETURN_IF_ERROR(Slots(std::ranges::max(slots), size).status());
    if (gathered_ == nullptr) {
      TIDEMILL_RETURN_IF_ERROR(gather_memory_.Allocate(gathered_slots_, most));
      TIDEMILL_RETURN_IF_ERROR(gather_memory_.Allocate(gathered_, most * size));
    }
    for (size_t first = 0; first < slots.size(); first += most) {
      const size_t count = std::min(most, slots.size() - first);
      TIDEMILL_CUDA_CALL(
          cudaMemcpyAsync(gathered_slots_, &slots[first], count * sizeof(int32_t), cudaMemcpyHostToDevice, stream()));
      TIDEMILL_CUDA_CALL(LaunchGatherSlots(slots_, gathered_slots_, static_cast<int>(count), static_cast<int>(size),
                                           gathered_, stream()));
      TIDEMILL_CUDA_CALL(cudaMemcpyAsync(&states[first * size], gathered_, count * size * sizeof(float),
                                         cudaMemcpyDeviceToHost, stream()));
    }
    TIDEMILL_CUDA_CALL(cudaStreamSynchronize(stream()));
    return absl::OkStatus();
  }

 private:
  static constexpr size_t kGatheredFloats = 1 << 20;

  // Runs a step that is all padding.
  absl::Status WarmUp(Bucket bucket) {
    const Transfer transfer(options(), bucket);
    const Lane& first = lane(0);
    stager_.Stage(StepPlan{}, slots_, transfer, first.host_in.get(), turns_[0].places);
    TIDEMILL_RETURN_IF_ERROR(
        CopyNow(first.device_in, first.host_in.get(), transfer.in_bytes, cudaMemcpyHostToDevice, stream()));
    return model_->EnqueueStep(transfer, first.device_in, first.device_out);
  }

  absl::StatusOr<float*> Slots(int32_t first, size_t floats) {
    TIDEMILL_RETURN_IF_ERROR(checker().Slots(first, floats));
    TIDEMILL_RETURN_IF_ERROR(UseCard());
    const size_t offset = first * static_cast<size_t>(options().network.state_size());
    TIDEMILL_RETURN_IF_ERROR(GrowSlots(offset + floats));
    return slots_ + offset;
  }

  // The graphs stay valid, because each step carries the store's address in its header.
  absl::Status GrowSlots(size_t floats) {
    if (floats <= slot_floats_) return absl::OkStatus();
    const TraceRange range("tidemill: grow slots");
    floats = std::max(floats, 2 * slot_floats_);
    TIDEMILL_RETURN_IF_ERROR(Drain());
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

  const std::vector<int> row_buckets_, window_buckets_;
  std::vector<Transfer> transfers_;  // [row buckets, window buckets]
  std::string description_;
  Stager stager_;
  DeviceMemory slot_memory_;
  std::array<Turn, 2> turns_;
  std::unique_ptr<DeviceModel> model_;
  float* slots_ = nullptr;
  size_t slot_floats_ = 0;

  // GatherSlots goes by way of these.
  DeviceMemory gather_memory_;
  int32_t* gathered_slots_ = nullptr;
  float* gathered_ = nullptr;
};

absl::StatusOr<std::unique_ptr<Backend>> Open(const BackendOptions& options, const CudaOptions& cuda) {
  TIDEMILL_RETURN_IF_ERROR(Check(options));
  if (!options.network.sequences()) TIDEMILL_RETURN_IF_ERROR(CheckIndexRange(options));
  TIDEMILL_ASSIGN_OR_RETURN(const cudaDeviceProp card, SelectCard(cuda.device));
  TIDEMILL_ASSIGN_OR_RETURN(const bool fused, UseFusedKernels(options.network.hidden, cuda.engine, card));
  if (options.network.sequences()) {
    return MakeSequenceBackend(options, cuda.device, card, fused, cuda.engine == CudaOptions::Engine::kCudnn);
  }
  const auto open = [&](bool persistent) -> absl::StatusOr<std::unique_ptr<Backend>> {
    auto backend = std::make_unique<StepBackend>(options, cuda.device);
    TIDEMILL_RETURN_IF_ERROR(backend->Prepare(fused, persistent, card));
    return backend;
  };
  if (!fused && options.network.hidden <= kMostPersistentForward) {
    // Only running and capturing it shows whether cuDNN has the persistent algorithm for this card and these sizes.
    if (absl::StatusOr<std::unique_ptr<Backend>> backend = open(/*persistent=*/true); backend.ok()) return backend;
  }
  return open(/*persistent=*/false);
}

}  // namespace
}  // namespace tidemill::cuda

void TidemillOpenCuda(const tidemill::BackendOptions& options, const tidemill::CudaOptions& cuda,
                      absl::StatusOr<std::unique_ptr<tidemill::Backend>>& backend) {
  backend = tidemill::cuda::Open(options, cuda);
}
