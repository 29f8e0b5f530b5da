#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "transport/auth/credentials.h"

struct gnutls_certificate_credentials_st;

namespace tidemill {

// A certificate and its key, as the TLS library of the HTTP server takes them. Each connection keeps the one that it
// began with.
using HttpCertificate = std::shared_ptr<gnutls_certificate_credentials_st>;

// InvalidArgument if GnuTLS does not take what OpenSSL did.
absl::StatusOr<HttpCertificate> LoadHttpCertificate(const TlsText& text);

}  // namespace tidemill
