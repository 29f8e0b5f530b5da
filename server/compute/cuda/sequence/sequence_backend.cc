#include "compute/cuda/sequence/sequence_backend.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <list>
#include <utility>

#include "compute/cuda/runtime/card_backend.h"
#include "compute/cuda/sequence/sequence_model.h"

namespace tidemill::cuda {
namespace {

constexpr size_t kMostBuckets = 64;

class SequenceBackend final : public CardBackend {
 public:
  SequenceBackend(const BackendOptions& options, int device, const cudaDeviceProp& card, bool fused)
      : CardBackend(options, device),
        description_(absl::StrCat(card.name, fused ? ", fused kernels" : ", wide kernels")),
        model_(weights(), multiplier(), fused, card) {}

  ~SequenceBackend() override { Stop(); }

  absl::Status Prepare(bool all_products) {
    TIDEMILL_RETURN_IF_ERROR(Start(all_products));
    return weights().Load(InitialState(options().network, options().seed));
  }

  std::string description() const override { return description_ + multiplier().description(); }

  absl::Status Submit(const StepPlan& plan) override {
    const Network& network = options().network;
    TIDEMILL_ASSIGN_OR_RETURN(const int turn, checker().Submit(plan));
    TIDEMILL_RETURN_IF_ERROR(UseCard());
    TIDEMILL_ASSIGN_OR_RETURN(const SequenceBucket bucket, BucketOf(network, plan));
    TIDEMILL_ASSIGN_OR_RETURN(const bool known, BringToFront(bucket));

    const SequenceTransfer& transfer = captured_.front().transfer;
    const size_t outputs = network.outputs > 0 ? network.outputs : 1 + plan.candidates.size();
    const Awaited& awaited =
        awaited_[turn] = {.outcome = transfer.outcome,
                          .rows = transfer.row_outputs,
                          .windows = transfer.window_outputs,
                          .row_floats = plan.rows.size() * outputs,
                          .window_floats = plan.return_window_outputs ? plan.window_targets.size() : 0,
                          .trains = !plan.windows.empty()};
    const size_t features = plan.row_features.size() + plan.window_features.size();
    const size_t out_bytes = awaited.window_floats > 0 ? awaited.windows.offset + awaited.window_floats * sizeof(float)
                                                       : awaited.rows.offset + awaited.row_floats * sizeof(float);
    // A bucket's first plan runs without a graph, so that cuBLASLt has loaded its kernels before they are captured.
    cudaStream_t stream = lane(turn).stream.get();
    TIDEMILL_RETURN_IF_ERROR(Launch(
        turn, [&](void* buffer) { StageSequences(network, plan, transfer, buffer); },
        transfer.features.offset + features * sizeof(float),
        [&] { return known ? LaunchGraph(turn, captured_.front().graphs[turn]) : Enqueue(turn, stream); }, out_bytes));
    return known ? absl::OkStatus() : CaptureFront(stream);
  }

  absl::StatusOr<StepOutput> Collect() override {
    const TraceRange range("tidemill: collect");
    TIDEMILL_ASSIGN_OR_RETURN(const int turn, AwaitOldest());
    const Awaited& awaited = awaited_[turn];
    void* const out = lane(turn).host_out.get();
    return OutputOf({awaited.rows.in(out), awaited.row_floats}, {awaited.windows.in(out), awaited.window_floats},
                    awaited.trains ? *awaited.outcome.in(out) : Outcome{});
  }

  absl::Status ReadSlots(int32_t first, std::span<float> states) override {
    return checker().Slots(first, states.size());
  }

  absl::Status WriteSlots(int32_t first, std::span<const float> states) override {
    return checker().Slots(first, states.size());
  }

  absl::Status ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values) override {
    TIDEMILL_RETURN_IF_ERROR(checker().Rows(table, rows, values.size()));
    TIDEMILL_RETURN_IF_ERROR(UseCard());
    return weights().ReadRows(table, rows, values);
  }

  absl::Status WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values) override {
    TIDEMILL_RETURN_IF_ERROR(checker().Rows(table, rows, values.size()));
    TIDEMILL_RETURN_IF_ERROR(UseCard());
    return weights().WriteRows(table, rows, values);
  }

 private:
  struct Captured {
    SequenceTransfer transfer;
    std::array<Graph, 2> graphs;  // by lane
  };

  // Where a lane's latest plan leaves its output. Its Captured may be gone by then.
  struct Awaited {
    Field<Outcome> outcome;
    Field<float> rows, windows;
    size_t row_floats = 0, window_floats = 0;
    bool trains = false;
  };

  // Returns whether the bucket has its graphs already.
  absl::StatusOr<bool> BringToFront(const SequenceBucket& bucket) {
    const auto found = std::ranges::find_if(captured_, [&](const auto& one) { return one.transfer.bucket == bucket; });
    if (found != captured_.end()) {
      captured_.splice(captured_.begin(), captured_, found);
      return true;
    }
    Captured fresh{.transfer = SequenceTransfer(options().network, bucket)};
    TIDEMILL_RETURN_IF_ERROR(MakeRoom(fresh.transfer));
    captured_.push_front(std::move(fresh));
    if (captured_.size() > kMostBuckets) captured_.pop_back();
    return false;
  }

  // A step of the front bucket, on the buffers of the lane `turn`.
  absl::Status Enqueue(int turn, cudaStream_t stream) {
    return model_.EnqueueStep(captured_.front().transfer, lane(turn).device_in, lane(turn).device_out, stream);
  }

  absl::Status CaptureFront(cudaStream_t stream) {
    const TraceRange range("tidemill: capture");
    Captured& front = captured_.front();
    for (int turn = 0; turn < 2 && front.transfer.bucket != SequenceBucket{}; ++turn) {
      TIDEMILL_ASSIGN_OR_RETURN(front.graphs[turn], Capture(stream, [&] { return Enqueue(turn, stream); }));
    }
    return absl::OkStatus();
  }

  absl::Status MakeRoom(const SequenceTransfer& transfer) {
    if (model_.Holds(transfer.bucket) && LanesHold(transfer.in_bytes, transfer.out_bytes)) return absl::OkStatus();
    TIDEMILL_RETURN_IF_ERROR(Drain());
    captured_.clear();
    TIDEMILL_RETURN_IF_ERROR(model_.Grow(transfer.bucket));
    return GrowLanes(transfer.in_bytes, transfer.out_bytes);
  }

  const std::string description_;
  SequenceModel model_;
  std::list<Captured> captured_;  // the most recently used first
  std::array<Awaited, 2> awaited_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeSequenceBackend(const BackendOptions& options, int device,
                                                             const cudaDeviceProp& card, bool fused,
                                                             bool all_products) {
  auto backend = std::make_unique<SequenceBackend>(options, device, card, fused);
  TIDEMILL_RETURN_IF_ERROR(backend->Prepare(all_products));
  return backend;
}

}  // namespace tidemill::cuda
