#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>

#include "base/clock.h"
#include "transport/auth/credentials.h"
#include "transport/http/http_certificate.h"
#include "transport/http/http_router.h"

namespace tidemill {

// docs/reference/metrics.md lists them.
struct HttpLimits {
  size_t connections = 512;              // one more closes the one that has kept the server waiting longest
  size_t head_bytes = size_t{32} << 10;  // of a request's line and headers, with what the library notes about them
  size_t held_bytes = size_t{64} << 20;  // of all bodies, of requests and of answers
  Nanos head_time = 10 * kSecond;        // from the connection's start, or its last answer
  Nanos body_time = 30 * kSecond;        // for a request's body to arrive, and for an answer to be taken
  Nanos answer_time = 30 * kSecond;      // for a route to reply
};

// Speaks HTTP on one thread that waits for no client, and runs routes on a few others, until it is destroyed.
class HttpListener {
 public:
  struct Options {
    std::string address;  // HOST:PORT
    TlsText tls;          // with no certificate it is plain HTTP; `ca` is not used
    HttpLimits limits;
    std::vector<std::pair<std::string, std::string>> headers;  // of every answer
    std::function<void(const absl::Status&)> on_refusal;       // hears of what a limit turns away
  };

  static absl::StatusOr<std::unique_ptr<HttpListener>> Start(Options options, HttpRouter router);
  // Gives answers that are under way two seconds, and waits for the handlers that are running.
  virtual ~HttpListener() = default;

  virtual int port() const = 0;
  // For new connections, if it was started with TLS. Thread-safe.
  virtual void UseCertificate(HttpCertificate certificate) = 0;
};

}  // namespace tidemill
