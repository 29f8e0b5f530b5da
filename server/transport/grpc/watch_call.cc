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
  WatchStream(const v1::WatchRequest& request, Model& model, ServiceState& state, OpenStreams& streams)
      : model_(model),
        state_(state),
        streams_(streams),
        devices_(request.devices().begin(), request.devices().end()),
        alerts_only_(request.alerts_only()),
        result_bytes_(FixedFootprint(model.schema())) {
    ToProto(model.schema(), *spare_.mutable_batch()->mutable_schema());
    written_ = ToBytes(spare_);
    model_.Watch(*this);
    streams_.Add(*this);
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

  void Stop() override {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    Advance();
  }

  void OnDone() override {
    model_.Unwatch(*this);
    streams_.Remove(*this);
    // The thread that called Finish may still hold the lock.
    mutex_.lock();
    mutex_.unlock();
    delete this;
  }

 private:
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
      ToProto(model_.schema(), *next.mutable_batch()->mutable_schema());
      last_bytes_ = 0;
    }
    ToProto(model_.schema(), result, *waiting_.back().mutable_batch()->add_results());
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
      Finish(ToGrpc(Stopping()));
    }
  }

  Model& model_;
  ServiceState& state_;
  OpenStreams& streams_;
  const absl::flat_hash_set<std::string> devices_;
  const bool alerts_only_;
  const size_t result_bytes_;

  std::mutex mutex_;
  grpc::ByteBuffer written_;
  v1::WatchResponse spare_;
  std::deque<v1::WatchResponse> waiting_;
  size_t last_bytes_ = 0;  // of the last that waits
  bool writing_ = true;    // the first, empty response
  bool closing_ = false;
  bool finished_ = false;
};

}  // namespace

grpc::ServerWriteReactor<grpc::ByteBuffer>* OpenWatch(const v1::WatchRequest& request, ServiceState& state,
                                                      OpenStreams& streams) {
  const absl::StatusOr<Model*> model = state.Find(request.model());
  if (!model.ok()) return new Refused<grpc::ServerWriteReactor<grpc::ByteBuffer>>(model.status());
  return new WatchStream(request, **model, state, streams);
}

}  // namespace tidemill
