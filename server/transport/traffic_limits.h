#pragma once

#include <cstddef>
#include <cstdint>

namespace tidemill {

// What the transports have of `max_memory`, in bytes. The defaults are the most that a plan gives.
struct TrafficLimits {
  uint64_t max_memory = 0;                     // as it was set or found; only reported
  size_t request_bytes = size_t{128} << 20;    // of one gRPC request as it is sent
  size_t arriving_bytes = size_t{1} << 30;     // that gRPC has received and not handed over
  size_t unanswered_bytes = size_t{1} << 30;   // of all requests, with their results and responses
  size_t idle_bytes = size_t{64} << 20;        // that gRPC's commands keep for the next requests
  size_t unwatched_bytes = size_t{256} << 20;  // of results that wait for all Watch clients
};

// The same, of one model's messages from a broker and results for sinks.
struct ModelTraffic {
  size_t idle_bytes = size_t{32} << 20;
  size_t outbox_bytes = size_t{256} << 20;   // in each outbox
  size_t session_bytes = size_t{256} << 20;  // of what its decoder remembers, if its format has sessions
};

}  // namespace tidemill
