#pragma once

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpcpp/security/server_credentials.h>

#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "transport/auth/credentials.h"

namespace tidemill {

// TLS for a gRPC server, with a certificate that can be replaced while it listens. gRPC's C++ API offers only fixed
// ones, or files that it polls unchecked, so this uses the fetcher of its C API. It must outlive the server.
// Thread-safe.
class ReplaceableCredentials final : public grpc::ServerCredentials {
 public:
  // With a `ca`, clients must show a certificate. That cannot change later, though the `ca` can.
  explicit ReplaceableCredentials(TlsText text) : demands_certificate_(!text.ca.empty()), text_(std::move(text)) {}

  // For the connections that are made from now on.
  void Replace(TlsText text) {
    const std::lock_guard lock(mutex_);
    text_ = std::move(text);
    fetched_ = false;
  }

  void SetAuthMetadataProcessor(const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    grpc_server_credentials* const credentials =
        grpc_ssl_server_credentials_create_with_options(grpc_ssl_server_credentials_create_options_using_config_fetcher(
            demands_certificate_ ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                 : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
            &Fetch, this));
    const int port = grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }

  // gRPC calls it as it begins to listen, and before each handshake.
  static grpc_ssl_certificate_config_reload_status Fetch(void* context, grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<ReplaceableCredentials*>(context);
    const std::lock_guard lock(self.mutex_);
    if (std::exchange(self.fetched_, true)) return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const TlsText& text = self.text_;
    const grpc_ssl_pem_key_cert_pair pair = {text.key.c_str(), text.certificate.c_str()};
    // gRPC aborts without an authority, even where it asks no client for a certificate and so never uses one.
    const std::string& authority = self.demands_certificate_ ? text.ca : text.certificate;
    *config = grpc_ssl_server_certificate_config_create(authority.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  const bool demands_certificate_;
  std::mutex mutex_;
  TlsText text_;
  bool fetched_ = false;
};

}  // namespace tidemill
