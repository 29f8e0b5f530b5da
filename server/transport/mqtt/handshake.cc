#include "transport/mqtt/handshake.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>

#include "base/log.h"

namespace tidemill {
namespace {

constexpr uint64_t kMostRemainingBytes = (uint64_t{1} << 28) - 1, kMostTopicBytes = 65535;

template <typename T>
std::optional<T> PropertyOf(const mqtt::properties& properties, mqtt::property::code code) {
  return properties.contains(code) ? std::optional(mqtt::get<T>(properties, code)) : std::nullopt;
}

std::string SessionLine(const MqttOptions& options) { return absl::StrCat(options.client_id, " ", options.url); }

}  // namespace

int PahoVersionOf(const MqttOptions& options) {
  return options.version == MqttOptions::Version::k5 ? MQTTVERSION_5 : MQTTVERSION_3_1_1;
}

mqtt::connect_options ConnectOptionsFor(const MqttOptions& options, const std::string& password, Nanos keep_alive) {
  mqtt::connect_options connect;
  connect.set_mqtt_version(PahoVersionOf(options));
  const bool clean = options.session_expiry == 0, five = options.version == MqttOptions::Version::k5;
  connect.set_clean_session(clean && !five);
  connect.set_clean_start(clean && five);
  if (five && !clean) {
    const auto seconds = static_cast<int32_t>(options.session_expiry / kSecond);
    connect.set_properties({{mqtt::property::SESSION_EXPIRY_INTERVAL, seconds}});
  }
  if (!options.username.empty()) connect.set_user_name(options.username);
  if (!password.empty()) connect.set_password(password);
  if (options.encrypted()) {
    const TlsFiles& files = options.tls;
    mqtt::ssl_options tls(files.ca, files.certificate, files.key, "", "", /*enableServerCertAuth=*/true, options.alpn);
    tls.set_verify(true);  // the host's name, which Paho otherwise leaves unchecked
    connect.set_ssl(std::move(tls));
    connect.set_https_proxy(options.proxy);
  } else {
    connect.set_http_proxy(options.proxy);
  }
  connect.set_keep_alive_interval(static_cast<int>(keep_alive / kSecond));
  connect.set_connect_timeout(static_cast<int>(kMqttConnectTimeout / kSecond));
  return connect;
}

BrokerTerms BrokerTerms::Of(const MqttOptions& options, const mqtt::properties& connack) {
  using mqtt::property;
  BrokerTerms terms;
  terms.five = options.version == MqttOptions::Version::k5;
  terms.receive_maximum = std::max<int>(1, PropertyOf<uint16_t>(connack, property::RECEIVE_MAXIMUM).value_or(65535));
  terms.max_qos = std::min<int>(1, PropertyOf<uint8_t>(connack, property::MAXIMUM_QOS).value_or(1));
  terms.retains = PropertyOf<uint8_t>(connack, property::RETAIN_AVAILABLE).value_or(1) != 0;
  terms.max_packet_size = std::min<uint64_t>(
      options.max_packet_size, PropertyOf<uint32_t>(connack, property::MAXIMUM_PACKET_SIZE).value_or(UINT32_MAX));
  // With 0 the broker needs no pings, but we do, to learn that it has gone.
  if (const int seconds = PropertyOf<uint16_t>(connack, property::SERVER_KEEP_ALIVE).value_or(0); seconds > 0) {
    terms.keep_alive = seconds * kSecond;
  }
  if (const auto seconds = PropertyOf<uint32_t>(connack, property::SESSION_EXPIRY_INTERVAL)) {
    terms.session_expiry = *seconds * kSecond;
  }
  return terms;
}

bool BrokerTerms::Fits(std::string_view topic, std::string_view payload, int qos) const {
  // The topic's length, a packet id, and the length of no properties.
  const uint64_t remaining = 2 + topic.size() + (qos > 0 ? 2 : 0) + (five ? 1 : 0) + payload.size();
  uint64_t bytes = 2 + remaining;  // its type, and `remaining` at seven bits a byte
  for (uint64_t rest = remaining >> 7; rest > 0; rest >>= 7) ++bytes;
  return topic.size() <= kMostTopicBytes && remaining <= kMostRemainingBytes && bytes <= max_packet_size;
}

std::string DescribeReason(int code, const mqtt::properties& properties) {
  const char* const name = MQTTReasonCode_toString(static_cast<MQTTReasonCodes>(code));
  std::string text = name != nullptr ? name : absl::StrCat("reason ", code);
  text[0] = absl::ascii_tolower(text[0]);
  if (const auto said = PropertyOf<std::string>(properties, mqtt::property::REASON_STRING)) {
    absl::StrAppend(&text, ", ", Quoted(*said));
  }
  return text;
}

std::string DescribeConnectFailure(const MqttOptions& options, const mqtt::exception& error) {
  static constexpr std::array kRefusals = {"it does not speak this `version` of MQTT", "it refuses the `client_id`",
                                           "it is unavailable", "the user name or password is wrong", "not authorized"};
  // A positive one is the CONNACK's.
  const int code = error.get_return_code();
  if (code >= MQTTREASONCODE_UNSPECIFIED_ERROR) return DescribeReason(code);
  if (code > 0 && code <= std::ssize(kRefusals)) return kRefusals[code - 1];
  std::string text = error.what();
  // Paho gives one code for all that can go wrong before MQTT is spoken.
  if (code != MQTTASYNC_FAILURE) return text;
  if (options.encrypted()) {
    text +=
        " (if the broker is up: its certificate must name that host and be vouched for by `ca` under [mqtt.tls], and "
        "it may want one of ours)";
  }
  const bool hung_up = error.get_message() == "TCP connect completion failure";  // on hearing the CONNECT
  return hung_up && options.version == MqttOptions::Version::k5 ? text + " (not every broker speaks `version` 5)"
                                                                : text;
}

// Nagle's algorithm holds a small message back for up to 40 ms. Paho leaves it on and hides its sockets, so they are
// picked out among the process's by the port that they lead to.
void SendAtOnce(const MqttOptions& options) {
  const std::string& address = options.proxy.empty() ? options.url : options.proxy;
  const std::string rest = address.substr(address.rfind(':') + 1);
  int port = 0;
  if (!absl::SimpleAtoi(rest.substr(0, rest.find('/')), &port)) return;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error); entry != end(entry); entry.increment(error)) {
    int socket = 0;
    sockaddr_in6 peer{};  // an IPv4 address has its port in the same place
    socklen_t size = sizeof peer;
    if (absl::SimpleAtoi(entry->path().filename().string(), &socket) &&
        getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &size) == 0 && ntohs(peer.sin6_port) == port) {
      const int on = 1;
      setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    }
  }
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
