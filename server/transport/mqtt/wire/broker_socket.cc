#include "transport/mqtt/wire/broker_socket.h"

#include <absl/strings/str_cat.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "transport/mqtt/wire/packets.h"

namespace tidemill::mqtt {
namespace {

// The largest message, with its layers' overhead. Only answers to a broker that does not read can add up to more.
constexpr size_t kMostUnsentBytes = kMostRemainingBytes + kMostRemainingBytes / 16;

std::string HostOf(const std::string& address) {
  const std::string host = address.substr(0, address.rfind(':'));
  return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
}

absl::Status SystemFailure(int code) { return absl::UnavailableError(std::generic_category().message(code)); }

}  // namespace

absl::StatusOr<BrokerAddress> BrokerAddress::Parse(const std::string& url) {
  struct Scheme {
    std::string_view prefix, port, path;
    bool tls;
  };
  constexpr std::array<Scheme, 6> kSchemes = {{{"tcp://", ":1883", "", false},
                                               {"mqtt://", ":1883", "", false},
                                               {"ssl://", ":8883", "", true},
                                               {"mqtts://", ":8883", "", true},
                                               {"ws://", ":80", "/mqtt", false},
                                               {"wss://", ":443", "/mqtt", true}}};
  for (const auto& [prefix, port, path, tls] : kSchemes) {
    if (!url.starts_with(prefix)) continue;
    const size_t slash = std::min(url.find('/', prefix.size()), url.size());
    BrokerAddress parsed{url.substr(prefix.size(), slash - prefix.size()), url.substr(slash), tls};
    if (parsed.address.empty() || (path.empty() && !parsed.path.empty())) break;
    if (parsed.path.empty()) parsed.path = path;
    if (parsed.address.ends_with(']') || parsed.address.find(':') == std::string::npos) parsed.address += port;
    return parsed;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("cannot use the broker ", Quoted(url), "; write it as tcp://HOST:PORT, or with ssl, ws or wss"));
}

absl::StatusOr<std::unique_ptr<BrokerSocket>> BrokerSocket::Connect(const MqttOptions& options, Wait wait) {
  TIDEMILL_ASSIGN_OR_RETURN(const BrokerAddress broker, BrokerAddress::Parse(options.url));
  std::unique_ptr<BrokerSocket> socket(new BrokerSocket);
  std::vector<Level>& levels = socket->levels_;
  if (!options.proxy.empty()) levels.push_back({MakeTunnel(broker.address)});
  if (broker.tls) {
    TIDEMILL_ASSIGN_OR_RETURN(levels.emplace_back().layer, MakeTls(HostOf(broker.address), options.tls, options.alpn));
  }
  if (!broker.path.empty()) levels.push_back({MakeWebSocket(broker.address, broker.path, broker.tls)});
  TIDEMILL_RETURN_IF_ERROR(socket->Dial(options.proxy.empty() ? broker.address : options.proxy, wait));

  std::string early;  // a broker says nothing before it has been greeted
  TIDEMILL_RETURN_IF_ERROR(socket->PassUp("", early));
  while (!levels.empty() && !levels.back().layer->open()) {
    if (!wait(socket->descriptor_, POLLIN | (socket->blocked() ? POLLOUT : 0)))
      return absl::DeadlineExceededError("no answer");
    socket->Flush();
    TIDEMILL_RETURN_IF_ERROR(socket->Receive(early));
  }
  return socket;
}

BrokerSocket::~BrokerSocket() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status BrokerSocket::Dial(const std::string& address, Wait wait) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string host = HostOf(address), port = address.substr(address.rfind(':') + 1);
  if (const int code = getaddrinfo(host.c_str(), port.c_str(), &hints, &found); code != 0)
    return absl::UnavailableError(absl::StrCat("cannot look up ", Quoted(host), ": ", gai_strerror(code)));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owned(found, freeaddrinfo);
  std::vector<const addrinfo*> choices;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) choices.push_back(each);
  // A route for IPv6 that leads nowhere would use up the time.
  std::ranges::stable_partition(choices, [](const addrinfo* each) { return each->ai_family == AF_INET; });

  int error = 0;
  for (const addrinfo* each : choices) {
    if (descriptor_ >= 0) close(descriptor_);
    descriptor_ = socket(each->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    error = descriptor_ >= 0 && connect(descriptor_, each->ai_addr, each->ai_addrlen) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
      if (!wait(descriptor_, POLLOUT)) return absl::DeadlineExceededError("no answer");
      socklen_t size = sizeof error;
      getsockopt(descriptor_, SOL_SOCKET, SO_ERROR, &error, &size);
    }
    if (error != 0) continue;
    const int on = 1;  // or Nagle's algorithm holds a small message back for up to 40 ms
    setsockopt(descriptor_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return absl::OkStatus();
  }
  return SystemFailure(error);
}

void BrokerSocket::Send(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  PassDown(levels_.size(), bytes);
}

void BrokerSocket::Flush() {
  const std::lock_guard lock(mutex_);
  sent_ += Write(std::string_view(unsent_).substr(sent_));
  if (sent_ < unsent_.size()) return;
  Recycle(unsent_);
  sent_ = 0;
  blocked_ = false;
}

absl::Status BrokerSocket::Receive(std::string& bytes) {
  const ssize_t count = recv(descriptor_, arrived_.data(), arrived_.size(), 0);
  if (count == 0 || (count < 0 && errno == ECONNRESET)) return absl::CancelledError("it hung up");
  if (count < 0) return errno == EAGAIN || errno == EINTR ? absl::OkStatus() : SystemFailure(errno);
  const std::lock_guard lock(mutex_);
  if (unsent_.size() > kMostUnsentBytes) return absl::UnavailableError("it reads nothing that is sent to it");
  return PassUp({arrived_.data(), static_cast<size_t>(count)}, bytes);
}

absl::Status BrokerSocket::PassUp(std::string_view bytes, std::string& top) {
  absl::Status status;
  for (size_t i = 0; i < levels_.size(); ++i) {
    Level& level = levels_[i];
    level.up.clear();
    level.reply.clear();
    status.Update(level.layer->Receive(bytes, level.up, level.reply));
    PassDown(i, level.reply);
    if (!level.layer->open()) return status;
    bytes = level.up;
  }
  top += bytes;
  return status;
}

void BrokerSocket::PassDown(size_t count, std::string_view bytes) {
  for (size_t i = count; i-- > 0;) {
    levels_[i].layer->Send(bytes, levels_[i].down);
    bytes = levels_[i].down;
  }
  if (!blocked_) bytes.remove_prefix(Write(bytes));
  unsent_ += bytes;
  blocked_ = !unsent_.empty();
  for (size_t i = 0; i < count; ++i) Recycle(levels_[i].down);
}

size_t BrokerSocket::Write(std::string_view bytes) {
  if (bytes.empty()) return 0;
  const ssize_t count = send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count < 0 && errno != EAGAIN && errno != EINTR) shutdown(descriptor_, SHUT_RDWR);
  return std::max<ssize_t>(count, 0);
}

}  // namespace tidemill::mqtt
