#include "transport/http/listening_socket.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>

#include "base/log.h"

namespace tidemill {

absl::StatusOr<ListeningSocket> ListeningSocket::Open(const std::string& address) {
  const size_t colon = address.rfind(':');
  int port = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(address.substr(colon + 1), &port) || port < 0 || port > 65535) {
    return absl::InvalidArgumentError(absl::StrCat("the HTTP address ", Quoted(address), " is not HOST:PORT"));
  }
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  const addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) found = nullptr;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    const int descriptor = socket(each->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0) continue;
    const int on = 1, off = 0;
    // Not SO_REUSEPORT, which would share the port of another service.
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (each->ai_family == AF_INET6) setsockopt(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    sockaddr_in6 bound{};  // whose port is where sockaddr_in has it
    socklen_t size = sizeof bound;
    if (bind(descriptor, each->ai_addr, each->ai_addrlen) == 0 && listen(descriptor, SOMAXCONN) == 0 &&
        getsockname(descriptor, reinterpret_cast<sockaddr*>(&bound), &size) == 0) {
      return ListeningSocket{descriptor, ntohs(bound.sin6_port)};
    }
    close(descriptor);
  }
  return absl::UnavailableError(absl::StrCat("cannot listen for HTTP on ", address,
                                             ": the port is in use, or the address is not this machine's; "
                                             "change `http` under [server]"));
}

}  // namespace tidemill
