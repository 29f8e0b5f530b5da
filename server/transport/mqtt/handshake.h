// What a broker's answers mean, and what is remembered of them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "transport/mqtt/wire/packets.h"
#include "transport/options.h"

namespace tidemill {

// What a broker allows. Only MQTT 5 can say any of it, in its CONNACK.
struct BrokerTerms {
  static BrokerTerms Of(const MqttOptions& options, const mqtt::Properties& connack);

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
std::string DescribeReason(int code, std::string_view said = "");
// The code of a CONNACK that is not 0, in either version.
std::string DescribeRefusal(const mqtt::Packet& connack);
// For a broker that hung up on being greeted: the likely cures in brackets, or nothing.
std::string HintAtHangUp(const MqttOptions& options);

// Whether `options.session_file` says that this broker was keeping a session under this id when the service last ran.
bool SessionWasKept(const MqttOptions& options);
// Makes it say so, or with `kept` false the opposite. A failure costs only the warning about a lost session.
void NoteSession(const MqttOptions& options, bool kept);

}  // namespace tidemill
