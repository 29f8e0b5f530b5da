#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "transport/http/http_certificate.h"
#include "transport/service_state.h"

namespace tidemill {

// Serves /metrics, /healthz, /readyz and the console until it is destroyed.
class HttpServer {
 public:
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const ServerOptions& options, ServiceState& state);
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
  // As HttpListener's.
  virtual void UseCertificate(HttpCertificate certificate) = 0;
};

}  // namespace tidemill
