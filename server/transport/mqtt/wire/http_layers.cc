// The layers that begin with an HTTP request: a proxy's tunnel, and WebSocket as RFC 6455 has it.
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "transport/mqtt/wire/layer.h"

namespace tidemill::mqtt {
namespace {

// Sends one request, and is open once the head of the response has been accepted.
class AfterHttp : public Layer {
 public:
  absl::Status Receive(std::string_view bytes, std::string& up, std::string& down) final {
    constexpr size_t kMostHeadBytes = 65536;
    down += std::exchange(request_, {});
    for (; !open_ && !bytes.empty(); bytes.remove_prefix(1)) {
      head_ += bytes.front();
      if (head_.size() > kMostHeadBytes) return absl::UnavailableError("its answer is not HTTP");
      if (!head_.ends_with("\r\n\r\n")) continue;
      const std::string_view line = std::string_view(head_).substr(0, head_.find('\r'));
      TIDEMILL_RETURN_IF_ERROR(Accept(line.substr(line.find(' ') + 1), head_));
      open_ = true;
    }
    return Carry(bytes, up, down);
  }

  bool open() const final { return open_; }

 protected:
  // `status` is such as "200 OK".
  virtual absl::Status Accept(std::string_view status, const std::string& head) const = 0;
  virtual absl::Status Carry(std::string_view bytes, std::string& up, std::string& down) = 0;

  std::string request_;

 private:
  std::string head_;
  bool open_ = false;
};

class Tunnel final : public AfterHttp {
 public:
  explicit Tunnel(const std::string& address) {
    request_ = absl::StrCat("CONNECT ", address, " HTTP/1.1\r\nHost: ", address, "\r\n\r\n");
  }

  void Send(std::string_view bytes, std::string& down) override { down += bytes; }

 private:
  absl::Status Accept(std::string_view status, const std::string& /*head*/) const override {
    return status.starts_with('2') ? absl::OkStatus() : absl::UnavailableError("the proxy answered " + Quoted(status));
  }

  absl::Status Carry(std::string_view bytes, std::string& up, std::string& /*down*/) override {
    up += bytes;
    return absl::OkStatus();
  }
};

template <size_t N>
std::array<uint8_t, N> RandomBytes() {
  std::array<uint8_t, N> bytes{};
  RAND_bytes(bytes.data(), N);
  return bytes;
}

template <size_t N>
std::string Base64Of(const std::array<uint8_t, N>& bytes) {
  return absl::Base64Escape(std::string(bytes.begin(), bytes.end()));
}

// MQTT pays no heed to where frames end, so data are passed up as they come.
class WebSocket final : public AfterHttp {
 public:
  WebSocket(const std::string& address, const std::string& path, bool tls) {
    const std::string key = Base64Of(RandomBytes<16>()), salted = key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
    std::array<uint8_t, SHA_DIGEST_LENGTH> digest{};
    SHA1(reinterpret_cast<const uint8_t*>(salted.data()), salted.size(), digest.data());
    proof_ = Base64Of(digest);
    request_ = absl::StrCat("GET ", path, " HTTP/1.1\r\nHost: ", address, "\r\nOrigin: ", tls ? "https://" : "http://",
                            address, "\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Key: ", key,
                            "\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n");
  }

  void Send(std::string_view bytes, std::string& down) override {
    for (size_t at = 0; at < bytes.size(); at += kMostFrameBytes)
      AppendFrame(kBinary, bytes.substr(at, kMostFrameBytes), down);
  }

 private:
  enum Opcode : uint8_t { kContinuation = 0, kBinary = 2, kClose = 8, kPing = 9, kPong = 10 };
  static constexpr uint8_t kFinal = 0x80, kMasked = 0x80;
  static constexpr uint8_t kTwoByteLength = 126, kEightByteLength = 127;
  static constexpr size_t kMostFrameBytes = 65535;

  absl::Status Accept(std::string_view status, const std::string& head) const override {
    if (status.starts_with("101") && absl::StrContains(head, proof_)) return absl::OkStatus();
    return absl::UnavailableError(
        absl::StrCat("it opened no WebSocket, and answered ", Quoted(status), "; check the port and the path"));
  }

  absl::Status Carry(std::string_view bytes, std::string& up, std::string& down) override {
    while (!bytes.empty()) {
      if (header_.size() < HeaderBytes()) {
        header_ += bytes.front();
        bytes.remove_prefix(1);
        if (header_.size() < HeaderBytes()) continue;
        TIDEMILL_RETURN_IF_ERROR(BeginFrame());
      }
      const std::string_view part = bytes.substr(0, std::min<uint64_t>(left_, bytes.size()));
      (opcode_ < kClose ? up : control_) += part;
      bytes.remove_prefix(part.size());
      left_ -= part.size();
      if (left_ > 0) break;
      if (opcode_ == kClose) return absl::CancelledError("it hung up");
      if (opcode_ == kPing) AppendFrame(kPong, control_, down);
      header_.clear();
      control_.clear();
    }
    return absl::OkStatus();
  }

  // As far as `header_` tells so far.
  size_t HeaderBytes() const {
    const int length = header_.size() < 2 ? 0 : header_[1];
    return length == kEightByteLength ? 10 : length == kTwoByteLength ? 4 : 2;
  }

  absl::Status BeginFrame() {
    opcode_ = header_[0] & ~kFinal;
    left_ = header_.size() == 2 ? static_cast<uint8_t>(header_[1]) : 0;
    for (const uint8_t byte : std::string_view(header_).substr(2)) left_ = left_ << 8 | byte;
    const bool data = opcode_ == kContinuation || opcode_ == kBinary;
    const bool control = opcode_ >= kClose && opcode_ <= kPong && left_ < kTwoByteLength;
    if ((data || control) && (header_[1] & kMasked) == 0) return absl::OkStatus();
    return absl::DataLossError("it sent a WebSocket frame that cannot carry MQTT");
  }

  static void AppendFrame(Opcode opcode, std::string_view payload, std::string& down) {
    const bool small = payload.size() < kTwoByteLength;
    down += static_cast<char>(kFinal | opcode);
    down += static_cast<char>(kMasked | (small ? payload.size() : kTwoByteLength));
    if (!small) down += {static_cast<char>(payload.size() >> 8), static_cast<char>(payload.size())};
    const auto mask = RandomBytes<4>();
    down.append(mask.begin(), mask.end()).append(payload);
    char* const masked = down.data() + down.size() - payload.size();
    for (size_t i = 0; i < payload.size(); ++i) masked[i] = static_cast<char>(masked[i] ^ mask[i % mask.size()]);
  }

  std::string proof_;  // which the response must hold
  // Of the frame that is being received.
  std::string header_, control_;
  uint8_t opcode_ = 0;
  uint64_t left_ = 0;
};

}  // namespace

std::unique_ptr<Layer> MakeTunnel(const std::string& address) { return std::make_unique<Tunnel>(address); }

std::unique_ptr<Layer> MakeWebSocket(const std::string& address, const std::string& path, bool tls) {
  return std::make_unique<WebSocket>(address, path, tls);
}

}  // namespace tidemill::mqtt
