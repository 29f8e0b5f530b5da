#pragma once

#include <absl/status/statusor.h>
#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <functional>
#include <memory>

#include "tidemill/v1/sample.pb.h"
#include "transport/grpc/request_lane.h"
#include "transport/service_state.h"

namespace tidemill {

// Parses requests, and bounds the memory that those of all callers take until they are answered. Thread-safe.
//
// Where there is no room the error is ResourceExhausted, or InvalidArgument if there never could be.
class RequestReader {
 public:
  using Lease = RequestRoom::Lease;  // which the calls below size

  static constexpr size_t kLargeBytes = size_t{1} << 20;  // as it was sent

  explicit RequestReader(ServiceState& state);

  // Of one request as it is sent.
  size_t most_bytes() const { return most_bytes_; }
  // While this holds, a stream that waits for an answer should read no more, so that other callers are not refused.
  bool crowded() const { return state_.room().leased() >= state_.limits().unanswered_bytes / 2; }

  // Takes over `bytes`, and calls `work(bytes, lease)`: at once for a small request, and for a large one on another
  // thread. On an error, which is counted, it does not.
  template <typename Work>
  absl::Status InTurn(grpc::ByteBuffer& bytes, Work work, bool waits = false) {
    Lease lease;
    if (bytes.Length() <= kLargeBytes) {
      work(bytes, lease);
      return absl::OkStatus();
    }
    // With what it will probably need once it is decoded, so that those behind it do not take that.
    if (absl::Status room = state_.room().Resize(lease, 2 * bytes.Length()); !room.ok())
      return Refuse(std::move(room), waits);
    auto held = std::make_shared<grpc::ByteBuffer>();
    held->Swap(&bytes);
    lane_.Add(
        [held = std::move(held), lease = std::move(lease), work = std::move(work)]() mutable { work(*held, lease); });
    return absl::OkStatus();
  }

  // Takes over `bytes`. InvalidArgument if they are malformed. A failure is counted.
  absl::Status Read(grpc::ByteBuffer& bytes, google::protobuf::Message& request, Lease& lease, bool waits = false);

  // Counts a failure, except a lack of room for a caller that `waits` for it.
  absl::Status Refuse(absl::Status why, bool waits) {
    return waits && absl::IsResourceExhausted(why) ? why : state_.Refuse(std::move(why));
  }
  // Calls `retry` on another thread, once some room has been given back, or after a moment.
  void AfterAPause(std::function<void()> retry);

  // Sizes `lease` for `batch` as samples, and for so many `results` with `top_k` tokens each. A failure is not counted.
  absl::Status LeaseDecoded(const v1::SampleBatch& batch, const Schema& schema, size_t results, size_t top_k,
                            Lease& lease);
  // Likewise for a PlainRequest of `length` bytes.
  absl::Status LeasePlain(size_t length, const Schema& schema, size_t samples, Lease& lease);

 private:
  ServiceState& state_;
  const size_t most_bytes_;
  RequestLane lane_;
};

}  // namespace tidemill
