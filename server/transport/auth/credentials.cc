#include "transport/auth/credentials.h"

#include <absl/strings/str_cat.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <memory>

#include "base/log.h"
#include "base/status.h"

namespace tidemill {
namespace {

constexpr size_t kMostBytes = size_t{1} << 20;

absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  if (path.empty()) return "";
  std::ifstream file(path, std::ios::binary);
  std::string text(kMostBytes + 1, '\0');
  file.read(text.data(), std::ssize(text));
  if (file.eof()) return text.substr(0, file.gcount());
  return absl::InvalidArgumentError(
      absl::StrCat("cannot read ", Quoted(path), ": ", file.good() ? "it is larger than 1 MiB" : std::strerror(errno)));
}

absl::Status Usable(int result, const std::string& path, const char* as) {
  if (result == 1) return absl::OkStatus();
  const char* const reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return absl::InvalidArgumentError(
      absl::StrCat("cannot use ", Quoted(path), " as ", as, ": ", reason != nullptr ? reason : "it cannot be read"));
}

}  // namespace

absl::StatusOr<std::string> Secret::Read() const {
  TIDEMILL_ASSIGN_OR_RETURN(std::string text, ReadSmallFile(file));
  if (const char* const value = env.empty() ? nullptr : std::getenv(env.c_str())) text = value;
  text.erase(text.find_last_not_of("\r\n") + 1);
  if (!text.empty()) return text;
  return absl::InvalidArgumentError(env.empty() ? "the file " + Quoted(file) + " is empty"
                                                : "the environment variable " + Quoted(env) + " is empty or not set");
}

absl::Status TlsFiles::Check() const {
  if (certificate.empty() != key.empty()) return absl::InvalidArgumentError("a certificate and its key go together");
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });  // or it would prompt
  if (!ca.empty()) {
    TIDEMILL_RETURN_IF_ERROR(Usable(SSL_CTX_load_verify_locations(context.get(), ca.c_str(), nullptr), ca,
                                    "certificate authorities in PEM"));
  }
  if (key.empty()) return absl::OkStatus();
  TIDEMILL_RETURN_IF_ERROR(Usable(SSL_CTX_use_certificate_chain_file(context.get(), certificate.c_str()), certificate,
                                  "a certificate in PEM"));
  const bool fits = SSL_CTX_use_PrivateKey_file(context.get(), key.c_str(), SSL_FILETYPE_PEM) == 1 &&
                    SSL_CTX_check_private_key(context.get()) == 1;
  return Usable(fits ? 1 : 0, key, "that certificate's key, in PEM and with no passphrase");
}

absl::StatusOr<TlsText> TlsText::Read(const TlsFiles& files) {
  TlsText text;
  TIDEMILL_ASSIGN_OR_RETURN(text.ca, ReadSmallFile(files.ca));
  TIDEMILL_ASSIGN_OR_RETURN(text.certificate, ReadSmallFile(files.certificate));
  TIDEMILL_ASSIGN_OR_RETURN(text.key, ReadSmallFile(files.key));
  TIDEMILL_RETURN_IF_ERROR(files.Check());
  return text;
}

}  // namespace tidemill
