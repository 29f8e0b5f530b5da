#pragma once

#include <absl/status/statusor.h>
#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <memory>

#include "tidemill/v1/sample.pb.h"
#include "transport/service_state.h"

namespace tidemill {

// Parses requests. Batches of sequences are far larger than other requests, so a service that takes them also bounds
// the large requests of all its callers together. Thread-safe.
class RequestReader {
 public:
  // Room for one large request, held until it is answered. Null for a small one.
  using Lease = std::shared_ptr<void>;

  static constexpr size_t kMaxBatchBytes = size_t{128} << 20;
  // A request is large past the first as it was sent, or for a sequence model past the second once it is decoded.
  static constexpr size_t kLargeBytes = size_t{1} << 20, kLargeDecodedBytes = size_t{64} << 10;
  static constexpr size_t kMaxLeasedBytes = size_t{1} << 30;
  // gRPC's resource quota, which counts received bytes until they are parsed. gRPC throttles well before it is full.
  static constexpr size_t kMaxArrivingBytes = size_t{2} << 30;

  explicit RequestReader(ServiceState& state);

  bool takes_sequences() const { return takes_sequences_; }

  // Takes over `bytes`. InvalidArgument if they are malformed, and ResourceExhausted if there is no room for them. A
  // failure is counted.
  absl::StatusOr<Lease> Read(grpc::ByteBuffer& bytes, google::protobuf::Message& request);

  // Exchanges the lease of a request for one of the size that its `batch` will have as samples. Not for a step model,
  // whose queue bounds its samples by counting them. ResourceExhausted if there is no room, which is not counted.
  absl::Status LeaseDecoded(const v1::SampleBatch& batch, const Schema& schema, Lease& lease);

 private:
  absl::Status TakeRoom(size_t bytes, Lease& lease);

  ServiceState& state_;
  const bool takes_sequences_;
  // Shared with the leases, which a model's thread may drop after the server is gone.
  const std::shared_ptr<std::atomic<size_t>> leased_ = std::make_shared<std::atomic<size_t>>(0);
};

}  // namespace tidemill
