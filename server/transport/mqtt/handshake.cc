#include "transport/mqtt/handshake.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <utility>

#include "base/log.h"

namespace tidemill {
namespace {

constexpr auto kReasons = std::to_array<std::pair<int, const char*>>({
    {0x00, "normal disconnection"},
    {0x80, "unspecified error"},
    {0x81, "malformed packet"},
    {0x82, "protocol error"},
    {0x83, "implementation specific error"},
    {0x84, "unsupported protocol version"},
    {0x85, "client identifier not valid"},
    {0x86, "bad user name or password"},
    {0x87, "not authorized"},
    {0x88, "server unavailable"},
    {0x89, "server busy"},
    {0x8a, "banned"},
    {0x8b, "server shutting down"},
    {0x8c, "bad authentication method"},
    {0x8d, "keep alive timeout"},
    {0x8e, "session taken over"},
    {0x8f, "topic filter invalid"},
    {0x90, "topic name invalid"},
    {0x91, "packet identifier in use"},
    {0x93, "receive maximum exceeded"},
    {0x95, "packet too large"},
    {0x96, "message rate too high"},
    {0x97, "quota exceeded"},
    {0x98, "administrative action"},
    {0x99, "payload format invalid"},
    {0x9a, "retain not supported"},
    {0x9b, "QoS not supported"},
    {0x9c, "use another server"},
    {0x9d, "server moved"},
    {0x9e, "shared subscriptions not supported"},
    {0x9f, "connection rate exceeded"},
    {0xa0, "maximum connect time"},
    {0xa2, "wildcard subscriptions not supported"},
});

std::string SessionLine(const MqttOptions& options) { return absl::StrCat(options.client_id, " ", options.url); }

}  // namespace

BrokerTerms BrokerTerms::Of(const MqttOptions& options, const mqtt::Properties& connack) {
  BrokerTerms terms;
  terms.five = options.version == MqttOptions::Version::k5;
  terms.receive_maximum = static_cast<int>(std::max(1U, connack.receive_maximum.value_or(65535)));
  terms.max_qos = static_cast<int>(std::min(1U, connack.max_qos.value_or(1)));
  terms.retains = connack.retain_available.value_or(1) != 0;
  terms.max_packet_size = std::min<uint64_t>(options.max_packet_size, connack.max_packet_size.value_or(UINT32_MAX));
  // With 0 the broker needs no pings, but we do, to learn that it has gone.
  if (const Nanos seconds = connack.keep_alive.value_or(0); seconds > 0) terms.keep_alive = seconds * kSecond;
  if (connack.session_expiry) terms.session_expiry = *connack.session_expiry * kSecond;
  return terms;
}

bool BrokerTerms::Fits(std::string_view topic, std::string_view payload, int qos) const {
  return mqtt::PublishBytes(topic, payload, qos, five) <= max_packet_size;
}

std::string DescribeReason(int code, std::string_view said) {
  const auto found = std::ranges::find(kReasons, code, &std::pair<int, const char*>::first);
  const std::string name = found != kReasons.end() ? found->second : absl::StrCat("reason ", code);
  return said.empty() ? name : absl::StrCat(name, ", ", Quoted(said));
}

std::string DescribeRefusal(const mqtt::Packet& connack) {
  static constexpr std::array kRefusals = {"it does not speak this `version` of MQTT", "it refuses the `client_id`",
                                           "it is unavailable", "the user name or password is wrong", "not authorized"};
  if (connack.code <= std::ssize(kRefusals)) return kRefusals[connack.code - 1];
  return DescribeReason(connack.code, connack.properties.reason);
}

std::string HintAtHangUp(const MqttOptions& options) {
  return absl::StrCat(options.encrypted() ? " (it may want a `certificate` under [mqtt.tls])" : "",
                      options.version == MqttOptions::Version::k5 ? " (not every broker speaks `version` 5)" : "");
}

bool SessionWasKept(const MqttOptions& options) {
  std::ifstream file(options.session_file);
  std::string line;
  return std::getline(file, line) && line == SessionLine(options);
}

void NoteSession(const MqttOptions& options, bool kept) {
  if (options.session_file.empty() || kept == SessionWasKept(options)) return;
  std::ofstream(options.session_file) << (kept ? SessionLine(options) : "") << '\n';
}

}  // namespace tidemill
