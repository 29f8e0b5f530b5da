// Stands in for the service, to show what the broker and the simulator take alone. It answers each message on
// echo/in/DEVICE at once on echo/out/DEVICE, with a made-up result of the model `m`, until its input ends.
#include <absl/strings/str_cat.h>

#include <chrono>
#include <iostream>
#include <thread>

#include "base/status.h"
#include "transport/mqtt/broker_connection.h"

namespace tidemill {
namespace {

// About as long as a result of 8 values, and with as many numbers to parse.
std::string MadeUpRest() {
  std::string rest = R"(","model":"m","outcome":"accepted","numbers":[0)";
  for (int i = 0; i < 48; ++i) rest += ",12.345678901234567";
  return rest + "]}";
}

absl::Status Echo(const std::string& url) {
  TIDEMILL_ASSIGN_OR_RETURN(const auto out,
                            BrokerConnection::Open({.url = url, .client_id = "echo-out", .session_expiry = 0}));
  const auto answer = [&out, rest = MadeUpRest()](std::span<const BrokerConnection::Message> messages) {
    for (const BrokerConnection::Message& message : messages) {
      const absl::string_view device = ToAbsl(message.topic.substr(message.topic.rfind('/') + 1));
      const std::string topic = absl::StrCat("echo/out/", device),
                        result = absl::StrCat(R"({"device":")", device, rest);
      const BrokerConnection::Outgoing reply{topic, result};
      out->Publish({&reply, 1}, kSecond);
    }
  };
  TIDEMILL_ASSIGN_OR_RETURN(
      const auto in,
      BrokerConnection::Open({.url = url, .client_id = "echo", .session_expiry = 0}, {{"echo/in/+", 1}}, answer));
  for (const Nanos deadline = SteadyTime() + 10 * kSecond; !in->ready() || !out->ready();) {
    if (SteadyTime() > deadline) return absl::UnavailableError("no answer from the broker");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  std::cout << "ready\n" << std::flush;
  std::cin.get();
  return absl::OkStatus();
}

}  // namespace
}  // namespace tidemill

int main(int argc, char** argv) {
  const absl::Status status = argc == 2 ? tidemill::Echo(argv[1]) : absl::InvalidArgumentError("usage: mqtt_echo URL");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
