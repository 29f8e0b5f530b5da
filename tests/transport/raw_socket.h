#pragma once

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <string>
#include <string_view>

namespace tidemill {

// One end of a TCP connection on loopback, for a peer that does not keep to its protocol.
class RawSocket {
 public:
  struct Accepted {
    int descriptor;
  };

  explicit RawSocket(int port, std::string_view first = "") : descriptor_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    Send(first);
  }
  explicit RawSocket(Accepted accepted) : descriptor_(accepted.descriptor) {}
  RawSocket(const RawSocket&) = delete;
  RawSocket& operator=(const RawSocket&) = delete;
  ~RawSocket() { close(descriptor_); }

  bool Send(std::string_view bytes) const {
    return send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
  }

  // Whether bytes or the end come within that time.
  bool Readable(int milliseconds) const {
    pollfd waited{.fd = descriptor_, .events = POLLIN};
    return poll(&waited, 1, milliseconds) > 0;
  }

  // Up to the end of the connection, or until `last` has come.
  std::string Read(std::string_view last = "") const {
    std::string text;
    for (char bytes[4096]; last.empty() || text.find(last) == std::string::npos;) {
      if (!Readable(60'000)) return "nothing came";
      const ssize_t count = read(descriptor_, bytes, sizeof bytes);
      if (count <= 0) break;
      text.append(bytes, count);
    }
    return text;
  }

 private:
  const int descriptor_;
};

}  // namespace tidemill
