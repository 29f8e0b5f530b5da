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
        model_(options.network, weights(), fused, card.multiProcessorCount) {}

  ~SequenceBackend() override { Stop(); }

  absl::Status Prepare() {
    TIDEMILL_RETURN_IF_ERROR(Start());
    return weights().Load(InitialState(options().network, options().seed));
  }

  std::string description() const override { return description_; }

  absl::Status Submit(const StepPlan& plan) override {
    const Network& network = options().network;
    TIDEMILL_ASSIGN_OR_RETURN(const int turn, checker().Submit(plan));
    TIDEMILL_RETURN_IF_ERROR(UseCard());
    TIDEMILL_ASSIGN_OR_RETURN(const SequenceBucket bucket, BucketOf(network, plan));
    TIDEMILL_RETURN_IF_ERROR(BringToFront(bucket, lane(turn).stream.get()));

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
    return Launch(
        turn, [&](void* buffer) { StageSequences(network, plan, transfer, grouper_, buffer); },
        transfer.features.offset + features * sizeof(float), captured_.front().graphs[turn], out_bytes);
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

  // Captures the bucket's graphs in `idle` unless they are there already.
  absl::Status BringToFront(const SequenceBucket& bucket, cudaStream_t idle) {
    const auto found = std::ranges::find_if(captured_, [&](const auto& one) { return one.transfer.bucket == bucket; });
    if (found != captured_.end()) {
      captured_.splice(captured_.begin(), captured_, found);
      return absl::OkStatus();
    }

    const TraceRange range("tidemill: capture");
    Captured fresh{.transfer = SequenceTransfer(options().network, bucket)};
    TIDEMILL_RETURN_IF_ERROR(MakeRoom(fresh.transfer));
    for (int turn = 0; turn < 2 && bucket != SequenceBucket{}; ++turn) {
      const Lane& its = lane(turn);
      const auto enqueue = [&] { return model_.EnqueueStep(fresh.transfer, its.device_in, its.device_out, idle); };
      TIDEMILL_ASSIGN_OR_RETURN(fresh.graphs[turn], Capture(idle, enqueue));
    }
    captured_.push_front(std::move(fresh));
    if (captured_.size() > kMostBuckets) captured_.pop_back();
    return absl::OkStatus();
  }

  absl::Status MakeRoom(const SequenceTransfer& transfer) {
    if (model_.Holds(transfer.bucket) && LanesHold(transfer.in_bytes, transfer.out_bytes)) return absl::OkStatus();
    TIDEMILL_RETURN_IF_ERROR(Drain());
    captured_.clear();
    for (const Table table : {Table::kEmbedding, Table::kOutput}) {
      grouper_.Reserve(MostUses(options().network, table, transfer.bucket.windows));
    }
    TIDEMILL_RETURN_IF_ERROR(model_.Grow(transfer.bucket));
    return GrowLanes(transfer.in_bytes, transfer.out_bytes);
  }

  const std::string description_;
  SequenceModel model_;
  TokenGrouper grouper_;
  std::list<Captured> captured_;  // the most recently used first
  std::array<Awaited, 2> awaited_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeSequenceBackend(const BackendOptions& options, int device,
                                                             const cudaDeviceProp& card, bool fused) {
  auto backend = std::make_unique<SequenceBackend>(options, device, card, fused);
  TIDEMILL_RETURN_IF_ERROR(backend->Prepare());
  return backend;
}

}  // namespace tidemill::cuda
