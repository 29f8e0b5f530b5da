#include <absl/strings/str_cat.h>
#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <array>

#include "base/log.h"
#include "base/status.h"
#include "transport/mqtt/wire/layer.h"

namespace tidemill::mqtt {
namespace {

std::string TakeTlsError() {
  const char* const reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason is known";
}

bool IsIpAddress(const std::string& host) {
  in6_addr address{};
  return inet_pton(AF_INET, host.c_str(), &address) == 1 || inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

class TlsLayer final : public Layer {
 public:
  TlsLayer(SSL_CTX& context, std::string host) : host_(std::move(host)), ssl_(SSL_new(&context), SSL_free) {
    SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_connect_state(ssl_.get());
    if (!IsIpAddress(host_)) SSL_set_tlsext_host_name(ssl_.get(), host_.c_str());
  }

  absl::Status Receive(std::string_view bytes, std::string& up, std::string& down) override {
    TIDEMILL_RETURN_IF_ERROR(failure_);
    ERR_clear_error();
    BIO_write(SSL_get_rbio(ssl_.get()), bytes.data(), static_cast<int>(bytes.size()));
    int result = open_ ? 1 : SSL_do_handshake(ssl_.get());
    if (result == 1 && !open_) TIDEMILL_RETURN_IF_ERROR(CheckHost());
    while (result > 0) {
      result = SSL_read(ssl_.get(), record_.data(), static_cast<int>(record_.size()));
      if (result > 0) up.append(record_.data(), result);
    }
    const int error = SSL_get_error(ssl_.get(), result);
    TakeOutput(down);
    if (error == SSL_ERROR_WANT_READ) return absl::OkStatus();
    if (error == SSL_ERROR_ZERO_RETURN) return absl::CancelledError("it hung up");
    if (const auto verdict = SSL_get_verify_result(ssl_.get()); verdict != X509_V_OK) {
      return absl::UnavailableError(absl::StrCat("its certificate is not trusted (",
                                                 X509_verify_cert_error_string(verdict),
                                                 "); `ca` under [mqtt.tls] must vouch for it"));
    }
    return absl::UnavailableError("TLS failed: " + TakeTlsError());
  }

  bool open() const override { return open_; }

  void Send(std::string_view bytes, std::string& down) override {
    // A record at a time, so that OpenSSL's buffer stays small.
    for (size_t at = 0; at < bytes.size() && failure_.ok(); at += record_.size()) {
      const std::string_view part = bytes.substr(at, record_.size());
      if (SSL_write(ssl_.get(), part.data(), static_cast<int>(part.size())) <= 0)
        failure_ = absl::UnavailableError("TLS failed: " + TakeTlsError());
      TakeOutput(down);
    }
  }

 private:
  // Many a private broker's certificate gives its address as a name.
  absl::Status CheckHost() {
    X509* const certificate = SSL_get0_peer_certificate(ssl_.get());
    open_ = certificate != nullptr && (X509_check_host(certificate, host_.data(), host_.size(), 0, nullptr) == 1 ||
                                       X509_check_ip_asc(certificate, host_.c_str(), 0) == 1);
    if (!open_) failure_ = absl::UnavailableError("its certificate does not name " + Quoted(host_));
    return failure_;
  }

  void TakeOutput(std::string& down) {
    BIO* const output = SSL_get_wbio(ssl_.get());
    const size_t before = down.size(), count = BIO_ctrl_pending(output);
    down.resize(before + count);
    BIO_read(output, down.data() + before, static_cast<int>(count));
  }

  const std::string host_;
  const std::unique_ptr<SSL, decltype(&SSL_free)> ssl_;
  std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> record_{};
  bool open_ = false;
  absl::Status failure_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Layer>> MakeTls(const std::string& host, const TlsFiles& files,
                                               const std::vector<std::string>& alpn) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> owned(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  SSL_CTX* const context = owned.get();
  if (context == nullptr) return absl::UnavailableError("TLS failed: " + TakeTlsError());
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);  // during which Send could not write
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });  // or it would prompt
  std::vector<uint8_t> protocols;
  for (const std::string& name : alpn) {
    protocols.push_back(name.size());
    protocols.insert(protocols.end(), name.begin(), name.end());
  }
  const bool trusts = (files.ca.empty() ? SSL_CTX_set_default_verify_paths(context)
                                        : SSL_CTX_load_verify_locations(context, files.ca.c_str(), nullptr)) == 1;
  const bool signs =
      files.key.empty() || (SSL_CTX_use_certificate_chain_file(context, files.certificate.c_str()) == 1 &&
                            SSL_CTX_use_PrivateKey_file(context, files.key.c_str(), SSL_FILETYPE_PEM) == 1);
  if (!trusts || !signs || SSL_CTX_set_alpn_protos(context, protocols.data(), protocols.size()) != 0) {
    return absl::InvalidArgumentError("cannot use the settings under [mqtt.tls]: " + TakeTlsError());
  }
  return std::make_unique<TlsLayer>(*context, host);
}

}  // namespace tidemill::mqtt
