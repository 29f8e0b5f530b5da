#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "transport/options.h"

namespace tidemill {

// Who may do what. Without tokens, whoever gets a connection may do everything. It is cheap to copy, and never
// changes.
class Access {
 public:
  // Reads the tokens. InvalidArgument too if `options` would let strangers in without saying so.
  static absl::StatusOr<Access> Create(const ServerOptions& options);

  // `authorization` is the header of that name. Unauthenticated unless it has a token, and PermissionDenied unless that
  // has one of `roles` or is an admin's.
  absl::Status Check(std::string_view authorization, uint8_t roles) const;
  // PermissionDenied if the HTTP API serves no request that `writes` or only reads, whatever its token. One that is
  // `forwarded` came through a proxy.
  absl::Status CheckHttpApi(bool writes, bool forwarded) const;
  // Whether there are no tokens.
  bool anonymous() const { return tokens_ == nullptr; }
  // The names of its tokens that `before` has too, with another value.
  std::vector<std::string> ReplacedSince(const Access& before) const;

 private:
  using Digest = std::array<unsigned char, 32>;
  struct Token {
    std::string name;
    Digest digest;
    uint8_t roles;
  };

  static Digest DigestOf(std::string_view token);

  std::shared_ptr<const std::vector<Token>> tokens_;
  HttpApi http_api_ = HttpApi::kDefault;
  bool grpc_wants_certificates_ = false, http_is_wider_ = false;
};

}  // namespace tidemill
