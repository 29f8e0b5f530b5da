#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "transport/mqtt/wire/layer.h"
#include "transport/options.h"

namespace tidemill::mqtt {

struct BrokerAddress {
  // InvalidArgument unless it begins with tcp, ssl, ws or wss, or with mqtt or mqtts, which mean the first two.
  static absl::StatusOr<BrokerAddress> Parse(const std::string& url);

  std::string address;  // HOST:PORT
  std::string path;     // only for WebSocket
  bool tls = false;
};

// A stream of bytes to a broker, through whatever layers the options ask for. Only Connect waits. Thread-safe, but one
// thread does all of the receiving.
class BrokerSocket {
 public:
  // Waits for these events of poll on a descriptor. False if it is time to give up.
  using Wait = absl::FunctionRef<bool(int descriptor, int events)>;

  static absl::StatusOr<std::unique_ptr<BrokerSocket>> Connect(const MqttOptions& options, Wait wait);
  ~BrokerSocket();

  int descriptor() const { return descriptor_; }
  // Whether bytes wait for the network to take them. Call Flush when the descriptor is writable.
  bool blocked() const { return blocked_; }

  // A failure shows in Receive, behind the broker's last words.
  void Send(std::string_view bytes);
  void Flush();
  // Appends some of what has come, also before an error. Cancelled if the broker has hung up.
  absl::Status Receive(std::string& bytes);

 private:
  BrokerSocket() = default;

  absl::Status Dial(const std::string& address, Wait wait);
  // These require the lock.
  absl::Status PassUp(std::string_view bytes, std::string& top);
  // Through the lowest `count` layers.
  void PassDown(size_t count, std::string_view bytes);
  // Returns how many bytes the network took.
  size_t Write(std::string_view bytes);

  struct Level {
    std::unique_ptr<Layer> layer;
    std::string up, reply, down;  // scratch
  };

  int descriptor_ = -1;
  std::string arrived_ = std::string(size_t{64} << 10, '\0');
  std::mutex mutex_;
  std::vector<Level> levels_;  // from the network up
  std::string unsent_;
  size_t sent_ = 0;  // of `unsent_`
  std::atomic<bool> blocked_ = false;
};

// Empties a buffer. It keeps its memory, unless one large message has grown that.
inline void Recycle(std::string& buffer) {
  buffer.clear();
  if (buffer.capacity() > size_t{1} << 20) buffer.shrink_to_fit();
}

}  // namespace tidemill::mqtt
