#include "transport/auth/access.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "base/log.h"
#include "base/status.h"

namespace tidemill {
namespace {

constexpr size_t kShortestToken = 16, kLongestToken = 1024;
constexpr std::string_view kBearer = "Bearer ";

// Any other name might resolve to anything.
bool IsLoopback(const std::string& address) {
  const std::string host = address.substr(0, address.rfind(':'));
  in_addr number{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &number) == 1 && ntohl(number.s_addr) >> 24 == IN_LOOPBACKNET);
}

// Whether HTTP may be within reach of a machine that gRPC is not.
bool HttpIsWider(const ServerOptions& options) {
  const auto host = [](const std::string& address) { return address.substr(0, address.rfind(':')); };
  const std::string grpc = host(options.grpc);
  return !IsLoopback(options.http) && grpc != host(options.http) && grpc != "0.0.0.0" && grpc != "[::]";
}

absl::Status CheckExposure(const char* key, const std::string& address, bool guarded, bool encrypted,
                           const ServerOptions& options) {
  if (IsLoopback(address)) return absl::OkStatus();
  if (!guarded && !options.allow_anonymous) {
    return absl::InvalidArgumentError(absl::StrCat(
        "`", key, "` is ", address, ", which other machines can reach, and nothing authenticates them. Add a table ",
        "[tokens.NAME], or to let anyone in set `allow_anonymous = true` under [server]"));
  }
  if (!options.tokens.empty() && !encrypted) {
    Log(Severity::kWarning, absl::StrCat("tokens reach ", address, " unencrypted; see [server.tls]"));
  }
  return absl::OkStatus();
}

}  // namespace

Access::Digest Access::DigestOf(std::string_view token) {
  Digest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

absl::StatusOr<Access> Access::Create(const ServerOptions& options) {
  const bool tokens = !options.tokens.empty(), tls = !options.tls.certificate.empty();
  TIDEMILL_RETURN_IF_ERROR(CheckExposure("grpc", options.grpc, tokens || !options.tls.ca.empty(), tls, options));
  TIDEMILL_RETURN_IF_ERROR(CheckExposure("http", options.http, tokens, options.https, options));
  if (!tokens && !options.tls.ca.empty() &&
      (options.http_api == HttpApi::kRead || options.http_api == HttpApi::kWrite)) {
    return absl::InvalidArgumentError(
        "`http_api` would let anyone in, while gRPC demands a client certificate; add a table [tokens.NAME]");
  }
  std::vector<Token> read;
  for (const TokenOptions& token : options.tokens) {
    const absl::StatusOr<std::string> text = token.secret.Read();
    const std::string whose = absl::StrCat("the token ", Quoted(token.name));
    if (!text.ok()) return absl::InvalidArgumentError(absl::StrCat(whose, ": ", text.status().message()));
    if (text->size() < kShortestToken || text->size() > kLongestToken ||
        !std::ranges::all_of(*text, absl::ascii_isgraph)) {
      return absl::InvalidArgumentError(
          absl::StrCat(whose, " must be ", kShortestToken, " to ", kLongestToken,
                       " ASCII characters with no space; `openssl rand -hex 32` makes one"));
    }
    read.push_back({token.name, DigestOf(*text), token.roles});
  }
  Access access;
  access.http_api_ = options.http_api;
  access.grpc_wants_certificates_ = !options.tls.ca.empty();
  access.http_is_wider_ = HttpIsWider(options);
  if (tokens) access.tokens_ = std::make_shared<const std::vector<Token>>(std::move(read));
  return access;
}

std::vector<std::string> Access::ReplacedSince(const Access& before) const {
  std::vector<std::string> names;
  if (anonymous() || before.anonymous()) return names;
  for (const Token& token : *tokens_) {
    const auto same = std::ranges::find(*before.tokens_, token.name, &Token::name);
    if (same != before.tokens_->end() && same->digest != token.digest) names.push_back(token.name);
  }
  return names;
}

absl::Status Access::CheckHttpApi(bool writes, bool forwarded) const {
  if (http_api_ == HttpApi::kOff || (http_api_ == HttpApi::kRead && writes)) {
    return absl::PermissionDeniedError(absl::StrCat(
        "the HTTP API ", http_api_ == HttpApi::kOff ? "is off" : "only reads", ", as `http_api` under [server] says"));
  }
  if (http_api_ != HttpApi::kDefault) return absl::OkStatus();
  if (grpc_wants_certificates_) {
    return absl::PermissionDeniedError(absl::StrCat(
        "the HTTP API is off, since gRPC demands a client certificate and HTTP cannot; to let a token alone in, ",
        anonymous() ? "add [tokens.NAME], and " : "", R"(set `http_api` under [server] to "read" or "write")"));
  }
  if (!writes || !anonymous() || !(http_is_wider_ || forwarded)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("without tokens, the HTTP API only reads ",
                   http_is_wider_ ? "where `http` listens beyond `grpc`" : "through a proxy",
                   R"(; add [tokens.NAME], or to let anyone write set `http_api = "write"` under [server])"));
}

// Digests are compared, and all of them, so that the time taken tells nothing of a token, not even its length.
absl::Status Access::Check(std::string_view authorization, uint8_t roles) const {
  if (anonymous()) return absl::OkStatus();
  if (!absl::StartsWithIgnoreCase(ToAbsl(authorization), ToAbsl(kBearer))) {
    return absl::UnauthenticatedError("the service needs a token, as `authorization: Bearer TOKEN`");
  }
  const Digest given = DigestOf(authorization.substr(kBearer.size()));
  unsigned held = 0;
  for (const Token& token : *tokens_) {
    held |= token.roles * static_cast<unsigned>(CRYPTO_memcmp(token.digest.data(), given.data(), given.size()) == 0);
  }
  if (held == 0) return absl::UnauthenticatedError("the token is not one of the service's");
  if ((held & (roles | kAdmin)) != 0) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat("this needs a token with the role ", roles == kIngest       ? "ingest"
                                                                                       : (roles & kRead) != 0 ? "read"
                                                                                       : roles == kRespond ? "respond"
                                                                                                           : "admin"));
}

}  // namespace tidemill
