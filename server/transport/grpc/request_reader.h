#pragma once

#include <absl/status/statusor.h>
#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <memory>

#include "transport/service_state.h"

namespace tidemill {

// Parses requests. Batches of sequences are far larger than other requests, so a service that takes them also bounds
// the large requests of all its callers together. Thread-safe.
class RequestReader {
 public:
  // Room for one large request, held until it is answered. Null for a small one.
  using Lease = std::shared_ptr<void>;

  static constexpr size_t kMaxBatchBytes = size_t{128} << 20;
  static constexpr size_t kLargeBytes = size_t{1} << 20;
  static constexpr size_t kMaxLeasedBytes = size_t{512} << 20;
  // Of what gRPC has received and not yet handed over. Past it, gRPC slows senders down and then cancels calls.
  static constexpr size_t kMaxArrivingBytes = size_t{1} << 30;

  explicit RequestReader(ServiceState& state);

  bool takes_sequences() const { return takes_sequences_; }

  // Takes over `bytes`. InvalidArgument if they are malformed, and ResourceExhausted if there is no room for them. A
  // failure is counted.
  absl::StatusOr<Lease> Read(grpc::ByteBuffer& bytes, google::protobuf::Message& request);

 private:
  absl::StatusOr<Lease> TakeRoom(size_t bytes);

  ServiceState& state_;
  const bool takes_sequences_;
  // Shared with the leases, which a model's thread may drop after the server is gone.
  const std::shared_ptr<std::atomic<size_t>> leased_ = std::make_shared<std::atomic<size_t>>(0);
};

}  // namespace tidemill
