// The packets of MQTT 3.1.1 and 5 that a client needs which publishes at QoS 0 and 1. `five` says which version is
// spoken.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace tidemill::mqtt {

enum class PacketType : uint8_t {
  kConnect = 1,
  kConnack = 2,
  kPublish = 3,
  kPuback = 4,
  kPubrec = 5,
  kPubrel = 6,
  kPubcomp = 7,
  kSubscribe = 8,
  kSuback = 9,
  kUnsubscribe = 10,
  kUnsuback = 11,
  kPingreq = 12,
  kPingresp = 13,
  kDisconnect = 14,
};

inline constexpr size_t kMostRemainingBytes = (size_t{1} << 28) - 1;  // of a packet, after its type and length
inline constexpr size_t kMostStringBytes = 65535;
inline constexpr int kFirstFailure = 0x80;  // among the reason codes

// Those of MQTT 5's that matter here.
struct Properties {
  std::optional<uint32_t> session_expiry, keep_alive;  // seconds
  std::optional<uint32_t> receive_maximum, max_qos, retain_available, max_packet_size;
  std::string_view reason;
};

// One that a broker has sent. Its text lies in the bytes that it was read from.
struct Packet {
  PacketType type{};
  uint16_t id = 0;  // 0 if it has none, as with a PUBLISH at QoS 0
  int code = 0;     // the reason, or the QoS that is granted
  int qos = 0;      // of a PUBLISH
  bool session_present = false, retained = false;
  std::string_view topic, payload;
  Properties properties;
};

// Takes the first packet off `bytes`. False if that is not whole yet, and DataLoss if no broker may send it.
absl::StatusOr<bool> TakePacket(std::string_view& bytes, bool five, Packet& packet);

struct Greeting {
  std::string_view client_id, username, password;  // none longer than kMostStringBytes
  Nanos keep_alive = 0;
  Nanos session_expiry = 0;  // 0 for a clean session
};

struct Publication {
  std::string_view topic, payload;
  uint16_t id = 0;  // with one, its QoS is 1
  bool retain = false;
};

// Of a whole PUBLISH; SIZE_MAX if MQTT cannot carry it.
size_t PublishBytes(std::string_view topic, std::string_view payload, int qos, bool five);

void AppendConnect(const Greeting& greeting, bool five, std::string& out);
// Requires that MQTT can carry it.
void AppendPublish(const Publication& message, bool five, std::string& out);
// For kPuback, kPubrec and kPubcomp.
void AppendAcknowledgement(PacketType type, uint16_t id, std::string& out);
void AppendSubscribe(uint16_t id, std::string_view filter, int qos, bool five, std::string& out);
void AppendUnsubscribe(uint16_t id, std::string_view filter, bool five, std::string& out);
// For kPingreq and kDisconnect.
void AppendEmpty(PacketType type, std::string& out);

}  // namespace tidemill::mqtt
