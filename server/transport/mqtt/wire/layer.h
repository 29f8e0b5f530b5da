// What may lie between TCP and MQTT. A layer only turns bytes into bytes, and knows no socket.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "transport/auth/credentials.h"

namespace tidemill::mqtt {

class Layer {
 public:
  virtual ~Layer() = default;

  // Takes bytes from the network's side, cut anywhere. It appends what they carry to `up`, also before an error, and
  // what it has to say itself to `down`. The first call begins the handshake, and may have no bytes.
  virtual absl::Status Receive(std::string_view bytes, std::string& up, std::string& down) = 0;
  // Whether the handshake is done.
  virtual bool open() const = 0;
  // Requires that it is open. A failure shows at the next Receive.
  virtual void Send(std::string_view bytes, std::string& down) = 0;
};

// Through an HTTP proxy to `address`, which is HOST:PORT.
std::unique_ptr<Layer> MakeTunnel(const std::string& address);
// The other side's certificate must name `host`. With no `ca`, the system's authorities must vouch for it.
absl::StatusOr<std::unique_ptr<Layer>> MakeTls(const std::string& host, const TlsFiles& files,
                                               const std::vector<std::string>& alpn);
// `tls` says whether it lies on TLS.
std::unique_ptr<Layer> MakeWebSocket(const std::string& address, const std::string& path, bool tls = false);

}  // namespace tidemill::mqtt
