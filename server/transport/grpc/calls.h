// The calls that outlive their handler. Each reactor frees itself.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/status.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "formats/proto/protobuf.h"
#include "pipeline/checkpoint/checkpointer.h"
#include "transport/grpc/request_reader.h"
#include "transport/service_state.h"
#include "transport/task_pool.h"

namespace tidemill {

using Lease = RequestReader::Lease;

// The two libraries number their codes alike.
inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), WireText(std::string(status.message()))};
}

// Into one slice: gRPC's own writer would cut the message into many.
inline grpc::ByteBuffer ToBytes(const google::protobuf::MessageLite& message) {
  const grpc::Slice slice(message.ByteSizeLong());
  message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin()));
  return {&slice, 1};
}

// Empties the request that gRPC gave to a handler. gRPC made it as a variable and never reads it again, but would keep
// it, and count it against the resource quota, until the call ends.
inline grpc::ByteBuffer TakeBytes(const grpc::ByteBuffer& request) {
  grpc::ByteBuffer bytes;
  bytes.Swap(const_cast<grpc::ByteBuffer*>(&request));
  return bytes;
}

// As Access::Check takes it.
inline std::string_view AuthorizationOf(const grpc::CallbackServerContext& context) {
  const auto header = context.client_metadata().find("authorization");
  if (header == context.client_metadata().end()) return "";
  return {header->second.data(), header->second.size()};
}

inline absl::Status Stopping() { return absl::UnavailableError("the service is stopping"); }

// A stream that ends before it begins.
template <typename Reactor>
class Refused final : public Reactor {
 public:
  explicit Refused(const absl::Status& why) { this->Finish(ToGrpc(why)); }
  void OnDone() override { delete this; }
};

// The streams of one kind that are open, so that they can be told when the service stops or changes.
// Thread-safe.
class OpenStreams {
 public:
  class Stream {
   public:
    virtual ~Stream() = default;
    // Asks it to end soon, with this status. It must not call Remove meanwhile.
    virtual void Stop(const absl::Status& why) = 0;
    // As Stop if it is bound to `model`, which it then lets go of before it returns.
    virtual void Leave(const Model& /*model*/, const absl::Status& /*why*/) {}
  };

  // Each stream's token must have one of `roles`.
  OpenStreams(ServiceState& state, uint8_t roles) : state_(state), roles_(roles) {}

  // ResourceExhausted if `most` are open.
  absl::Status CheckRoom(size_t most) {
    const std::lock_guard lock(mutex_);
    if (streams_.size() < most) return absl::OkStatus();
    return absl::ResourceExhaustedError("too many streams are open; close some, or raise `max_streams` under [server]");
  }

  // After StopAll, or if its token has been replaced since it was admitted, it stops `stream` at once.
  void Add(Stream& stream, std::string_view authorization) {
    const std::lock_guard lock(mutex_);
    streams_.emplace(&stream, authorization);
    size_ = streams_.size();
    stopped_ ? stream.Stop(Stopping()) : CheckToken(stream, authorization);
  }
  void Remove(Stream& stream) {
    const std::lock_guard lock(mutex_);
    streams_.erase(&stream);
    size_ = streams_.size();
  }
  // Takes no lock.
  size_t size() const { return size_; }
  void StopAll() {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    for (const auto& [stream, authorization] : streams_) stream->Stop(Stopping());
  }
  // Stops those that would no longer be admitted.
  void CheckTokens() {
    const std::lock_guard lock(mutex_);
    for (const auto& [stream, authorization] : streams_) CheckToken(*stream, authorization);
  }
  void Leave(const Model& model, const absl::Status& why) {
    const std::lock_guard lock(mutex_);
    for (const auto& [stream, authorization] : streams_) stream->Leave(model, why);
  }

 private:
  void CheckToken(Stream& stream, std::string_view authorization) {
    if (const absl::Status allowed = state_.Authorize(authorization, roles_); !allowed.ok()) stream.Stop(allowed);
  }

  ServiceState& state_;
  const uint8_t roles_;
  std::mutex mutex_;
  absl::flat_hash_map<Stream*, std::string> streams_;  // with the `authorization` of each
  std::atomic<size_t> size_ = 0;
  bool stopped_ = false;
};

// Ingest and IngestStream. They take bytes and do their own parsing, because gRPC would report a request that does not
// parse as the end of its stream.
class IngestCalls {
 public:
  static std::unique_ptr<IngestCalls> Create(ServiceState& state, RequestReader& reader, OpenStreams& streams);
  virtual ~IngestCalls() = default;

  // Empties `request`, as TakeBytes does.
  virtual void Unary(const grpc::ByteBuffer& request, grpc::ByteBuffer& response,
                     grpc::ServerUnaryReactor& reactor) = 0;
  virtual grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* OpenStream(std::string_view authorization) = 0;
};

grpc::ServerWriteReactor<grpc::ByteBuffer>* OpenWatch(const v1::WatchRequest& request, std::string_view authorization,
                                                      ServiceState& state, OpenStreams& streams);

// What to call to end a call of Predict. A `what_if` that has no value for the forecast's times is an error.
Model::PredictionCallback FinishWithPrediction(ServiceState& state, const Schema& schema,
                                               std::span<const KnownValues> what_if, grpc::ByteBuffer& out,
                                               std::function<void(grpc::Status)> finish);

void ToProto(const Checkpoint& checkpoint, v1::Checkpoint& out);
// FailedPrecondition for a model that stores nothing.
absl::StatusOr<Checkpointer*> CheckpointerOf(Model& model);
// What to call to end a call with a checkpoint, or with why there is none.
Checkpointer::Done FinishWithCheckpoint(ServiceState& state, v1::Checkpoint& out,
                                        std::function<void(grpc::Status)> finish);
// Its files are written on `disk`.
grpc::ServerReadReactor<v1::LoadCheckpointRequest>* OpenUpload(grpc::CallbackServerContext& context,
                                                               ServiceState& state, TaskPool& disk,
                                                               v1::LoadCheckpointResponse& response);

}  // namespace tidemill
