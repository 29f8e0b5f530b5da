#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <deque>
#include <string>

#include "transport/grpc/calls.h"
#include "transport/routing/command_pool.h"

namespace tidemill {
namespace {

// Under the 4 MiB that a gRPC client takes by default.
constexpr size_t kMaxResponseBytes = size_t{2} << 20;
// That wait while another is being written: room for the results of the largest batch of an ordinary model.
constexpr size_t kMaxWaitingResponses = 8;

class WatchStream final : public grpc::ServerWriteReactor<grpc::ByteBuffer>,
                          public Watcher,
                          public OpenStreams::Stream {
 public:
  WatchStream(const v1::WatchRequest& request, ServiceState& state, OpenStreams& streams)
      : state_(state),
        streams_(streams),
        devices_(request.devices().begin(), request.devices().end()),
        alerts_only_(request.alerts_only()) {}

  // It keeps no hold on the model, since a reload would wait for that. It is told to Leave instead.
  void Begin(const absl::StatusOr<HeldModel>& held, std::string_view authorization) {
    std::unique_lock lock(mutex_);
    if (!held.ok()) return Finish(ToGrpc(held.status()));
    Model& model = *(*held)->model;
    model_ = &model;
    result_bytes_ = FixedFootprint(model.schema());
    ToProto(model.schema(), *spare_.mutable_batch()->mutable_schema());
    written_ = ToBytes(spare_);
    lock.unlock();
    model.Watch(*this);
    streams_.Add(*this, authorization);
    StartWrite(&written_);
  }

  void OnResults(std::span<const Result> results) override {
    const std::lock_guard lock(mutex_);
    if (closing_) return;
    for (const Result& result : results) {
      if ((alerts_only_ && !result.alert) || (!devices_.empty() && !devices_.contains(result.device))) continue;
      Add(result);
    }
    Advance();
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    writing_ = false;
    if (!ok) Abandon();
    Advance();
  }

  void OnCancel() override {
    const std::lock_guard lock(mutex_);
    Abandon();
    Advance();
  }

  void Stop(const absl::Status& why) override {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    ending_.Update(why);
    Advance();
  }

  void Leave(const Model& model, const absl::Status& why) override {
    if (Unwatch(&model)) Stop(why);
  }

  void OnDone() override {
    Unwatch(nullptr);
    streams_.Remove(*this);
    // The thread that called Finish may still hold the lock.
    mutex_.lock();
    mutex_.unlock();
    delete this;
  }

 private:
  // Whether it was watching `only`, or with null any model.
  bool Unwatch(const Model* only) {
    const std::lock_guard lock(unwatching_);
    if (model_ == nullptr || (only != nullptr && only != model_)) return false;
    model_->Unwatch(*this);
    model_ = nullptr;
    return true;
  }

  void Add(const Result& result) {
    // Besides those that wait, one is being written, and its bytes are a copy.
    const size_t share = state_.limits().unwatched_bytes / std::max<size_t>(1, streams_.size());
    if (waiting_.empty() || last_bytes_ >= std::min(kMaxResponseBytes, share / (kMaxWaitingResponses + 2))) {
      if (waiting_.size() == kMaxWaitingResponses) {
        waiting_.back().set_skipped(waiting_.back().skipped() + 1);
        ++state_.watch_skipped;
        return;
      }
      v1::WatchResponse& next = waiting_.emplace_back(std::move(spare_));
      next.Clear();
      ToProto(model_->schema(), *next.mutable_batch()->mutable_schema());
      last_bytes_ = 0;
    }
    ToProto(model_->schema(), result, *waiting_.back().mutable_batch()->add_results());
    last_bytes_ += result_bytes_ + result.reason.size();
    for (const NextToken& token : result.next_tokens) last_bytes_ += sizeof(v1::NextToken) + token.word.size();
  }

  void Abandon() {
    closing_ = true;
    waiting_.clear();
  }

  void Advance() {
    if (writing_ || finished_) return;
    if (!waiting_.empty()) {
      spare_.Swap(&waiting_.front());
      written_ = ToBytes(spare_);
      waiting_.pop_front();
      writing_ = true;
      StartWrite(&written_);
    } else if (closing_) {
      finished_ = true;
      Finish(ToGrpc(ending_.ok() ? Stopping() : ending_));
    }
  }

  ServiceState& state_;
  OpenStreams& streams_;
  const absl::flat_hash_set<std::string> devices_;
  const bool alerts_only_;
  size_t result_bytes_ = 0;

  std::mutex unwatching_;  // apart from `mutex_`, which OnResults takes while Model::Unwatch waits for it
  Model* model_ = nullptr;

  std::mutex mutex_;
  grpc::ByteBuffer written_;
  v1::WatchResponse spare_;
  std::deque<v1::WatchResponse> waiting_;
  size_t last_bytes_ = 0;  // of the last that waits
  bool writing_ = true;    // the first, empty response
  bool closing_ = false;
  bool finished_ = false;
  absl::Status ending_;
};

}  // namespace

grpc::ServerWriteReactor<grpc::ByteBuffer>* OpenWatch(const v1::WatchRequest& request, std::string_view authorization,
                                                      ServiceState& state, OpenStreams& streams) {
  auto* const stream = new WatchStream(request, state, streams);
  // The call's metadata lasts until it is finished.
  state.WithModel(request.model(), [stream, authorization](const absl::StatusOr<HeldModel>& held) {
    stream->Begin(held, authorization);
  });
  return stream;
}

}  // namespace tidemill
