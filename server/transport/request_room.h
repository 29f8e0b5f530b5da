#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstddef>
#include <memory>

namespace tidemill {

// Bounds the memory that requests take until they are answered, whether they came over gRPC or HTTP. Thread-safe.
class RequestRoom {
 public:
  // The room of one request, until the last copy is gone. It starts null.
  struct Share;
  using Lease = std::shared_ptr<Share>;

  explicit RequestRoom(size_t most_bytes) : most_(most_bytes) {}

  // Where there is no room the error is ResourceExhausted, or InvalidArgument if there never could be. One thread at a
  // time may size a lease.
  absl::Status Resize(Lease& lease, size_t bytes);
  size_t leased() const { return *leased_; }

 private:
  const size_t most_;
  // Shared with the leases, which a model's thread may drop after the servers are gone.
  const std::shared_ptr<std::atomic<size_t>> leased_ = std::make_shared<std::atomic<size_t>>(0);
};

}  // namespace tidemill
