// What is said to a broker on connecting, and what its answers mean. Only broker_connection.cc uses this.
#pragma once

#include <mqtt/async_client.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "transport/options.h"

namespace tidemill {

inline constexpr Nanos kMqttConnectTimeout = 5 * kSecond;

int PahoVersionOf(const MqttOptions& options);
mqtt::connect_options ConnectOptionsFor(const MqttOptions& options, const std::string& password, Nanos keep_alive);

// What a broker allows. Only MQTT 5 can say any of it, in its CONNACK.
struct BrokerTerms {
  static BrokerTerms Of(const MqttOptions& options, const mqtt::properties& connack);

  // Whether a PUBLISH is within `max_packet_size` and MQTT's own limits.
  bool Fits(std::string_view topic, std::string_view payload, int qos) const;

  bool five = false;
  int receive_maximum = 65535;  // messages of QoS 1 that it takes at once
  int max_qos = 1;
  bool retains = true;
  uint64_t max_packet_size = 0;
  std::optional<Nanos> keep_alive, session_expiry;  // in place of those that were asked for
};

// A reason code of MQTT 5 in words, with the broker's own if it gave any.
std::string DescribeReason(int code, const mqtt::properties& properties = {});
// Why a try to connect failed, with the likely cure.
std::string DescribeConnectFailure(const MqttOptions& options, const mqtt::exception& error);

// Turns Nagle's algorithm off for the connections that have been made with these options.
void SendAtOnce(const MqttOptions& options);

// Whether `options.session_file` says that this broker was keeping a session under this id when the service last ran.
bool SessionWasKept(const MqttOptions& options);
// Makes it say so, or with `kept` false the opposite. A failure costs only the warning about a lost session.
void NoteSession(const MqttOptions& options, bool kept);

}  // namespace tidemill
