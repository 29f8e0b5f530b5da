#include "tidemill/client.h"

#include <gtest/gtest.h>

#include <future>

#include "tests/transport/raw_socket.h"
#include "transport/http/listening_socket.h"

namespace tidemill {
namespace {

// As after a power cut: the connection was made, and is never closed.
TEST(Client, AWatchEndsWhenItsServiceFallsSilent) {
  const ListeningSocket listening = ListeningSocket::Open("127.0.0.1:0").value();
  const RawSocket listener(RawSocket::Accepted{listening.descriptor});
  const client::Client client(
      {.server = "127.0.0.1:" + std::to_string(listening.port), .keep_alive = std::chrono::milliseconds(200)});
  auto watch = std::async(std::launch::async, [&] { return client.Watch({}, [](const auto&) { return true; }); });
  ASSERT_TRUE(listener.Readable(60'000));
  const RawSocket service(RawSocket::Accepted{accept(listening.descriptor, nullptr, nullptr)});
  service.Send({"\0\0\0\4\0\0\0\0\0", 9});  // HTTP/2's settings
  ASSERT_EQ(watch.wait_for(std::chrono::seconds(60)), std::future_status::ready);
  const absl::Status ended = watch.get();
  EXPECT_TRUE(absl::IsUnavailable(ended)) << ended;
}

}  // namespace
}  // namespace tidemill
