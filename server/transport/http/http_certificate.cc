#include "transport/http/http_certificate.h"

#include <absl/strings/str_cat.h>
#include <gnutls/gnutls.h>

namespace tidemill {

absl::StatusOr<HttpCertificate> LoadHttpCertificate(const TlsText& text) {
  gnutls_certificate_credentials_t made = nullptr;
  if (gnutls_certificate_allocate_credentials(&made) < 0) return absl::InternalError("GnuTLS cannot start");
  HttpCertificate certificate(made, gnutls_certificate_free_credentials);
  const auto datum = [](const std::string& pem) {
    return gnutls_datum_t{reinterpret_cast<unsigned char*>(const_cast<char*>(pem.data())),
                          static_cast<unsigned>(pem.size())};
  };
  const gnutls_datum_t chain = datum(text.certificate), key = datum(text.key);
  const int result = gnutls_certificate_set_x509_key_mem(made, &chain, &key, GNUTLS_X509_FMT_PEM);
  if (result >= 0) return certificate;
  return absl::InvalidArgumentError(
      absl::StrCat("HTTP cannot use the certificate and key under [server.tls]: ", gnutls_strerror(result)));
}

}  // namespace tidemill
