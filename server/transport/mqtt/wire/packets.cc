#include "transport/mqtt/wire/packets.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace tidemill::mqtt {
namespace {

constexpr int kMostLengthBytes = 4;

enum Property : uint8_t {
  kPayloadFormat = 0x01,
  kMessageExpiry = 0x02,
  kContentType = 0x03,
  kResponseTopic = 0x08,
  kCorrelationData = 0x09,
  kSubscriptionId = 0x0b,
  kSessionExpiry = 0x11,
  kAssignedClientId = 0x12,
  kServerKeepAlive = 0x13,
  kAuthenticationMethod = 0x15,
  kAuthenticationData = 0x16,
  kResponseInformation = 0x1a,
  kServerReference = 0x1c,
  kReasonString = 0x1f,
  kReceiveMaximum = 0x21,
  kTopicAliasMaximum = 0x22,
  kMaximumQos = 0x24,
  kRetainAvailable = 0x25,
  kUserProperty = 0x26,
  kMaximumPacketSize = 0x27,
  kWildcardsAvailable = 0x28,
  kSubscriptionIdsAvailable = 0x29,
  kSharingAvailable = 0x2a,
};

// Reads zeros and empty text once it has run out, and is then not ok.
struct Cursor {
  std::string_view Bytes(size_t count) {
    ok &= count <= rest.size();
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(taken.size());
    return taken;
  }
  uint32_t Number(size_t bytes) {
    uint32_t value = 0;
    for (const uint8_t byte : Bytes(bytes)) value = value << 8 | byte;
    return value;
  }
  // More than kMostRemainingBytes if it goes on for too long.
  size_t Length() {
    size_t value = 0;
    for (int i = 0; i < kMostLengthBytes; ++i) {
      const size_t byte = Number(1);
      value |= (byte & 0x7f) << 7 * i;
      if (byte < 0x80) return value;
    }
    return SIZE_MAX;
  }
  std::string_view Text() { return Bytes(Number(2)); }

  std::string_view rest;
  bool ok = true;
};

// False for one that no broker may send us. That includes a topic alias, since we allow none.
bool ReadProperty(Cursor& in, Properties& out) {
  switch (in.Number(1)) {
    case kSessionExpiry:
      out.session_expiry = in.Number(4);
      return true;
    case kServerKeepAlive:
      out.keep_alive = in.Number(2);
      return true;
    case kReceiveMaximum:
      out.receive_maximum = in.Number(2);
      return true;
    case kMaximumQos:
      out.max_qos = in.Number(1);
      return true;
    case kRetainAvailable:
      out.retain_available = in.Number(1);
      return true;
    case kMaximumPacketSize:
      out.max_packet_size = in.Number(4);
      return true;
    case kReasonString:
      out.reason = in.Text();
      return true;
    case kPayloadFormat:
    case kWildcardsAvailable:
    case kSubscriptionIdsAvailable:
    case kSharingAvailable:
      in.Bytes(1);
      return true;
    case kTopicAliasMaximum:
      in.Bytes(2);
      return true;
    case kMessageExpiry:
      in.Bytes(4);
      return true;
    case kSubscriptionId:
      return in.Length() <= kMostRemainingBytes;
    case kUserProperty:
      in.Text();
      [[fallthrough]];
    case kContentType:
    case kResponseTopic:
    case kCorrelationData:
    case kAssignedClientId:
    case kAuthenticationMethod:
    case kAuthenticationData:
    case kResponseInformation:
    case kServerReference:
      in.Text();
      return true;
    default:
      return false;
  }
}

void ReadProperties(Cursor& in, Properties& out) {
  Cursor list{in.Bytes(in.Length())};
  while (in.ok && !list.rest.empty()) in.ok = ReadProperty(list, out) && list.ok;
}

bool ReadBody(Cursor in, uint8_t flags, bool five, Packet& packet) {
  switch (packet.type) {
    case PacketType::kPublish:
      packet.qos = flags >> 1 & 3;
      packet.retained = (flags & 1) != 0;
      packet.topic = in.Text();
      if (packet.qos > 0) packet.id = in.Number(2);
      if (five) ReadProperties(in, packet.properties);
      packet.payload = in.rest;
      return in.ok && packet.qos <= 2 && (packet.qos == 0 || packet.id != 0);
    case PacketType::kConnack:
      packet.session_present = (in.Number(1) & 1) != 0;
      packet.code = static_cast<int>(in.Number(1));
      if (five && !in.rest.empty()) ReadProperties(in, packet.properties);  // a broker of 3.1.1 refuses without them
      return in.ok;
    case PacketType::kPuback:
    case PacketType::kPubrel:
      packet.id = in.Number(2);
      [[fallthrough]];
    case PacketType::kDisconnect:
      if (five && !in.rest.empty()) packet.code = static_cast<int>(in.Number(1));
      if (five && !in.rest.empty()) ReadProperties(in, packet.properties);
      return in.ok;
    case PacketType::kSuback:
    case PacketType::kUnsuback:
      packet.id = in.Number(2);
      if (five) ReadProperties(in, packet.properties);
      if (five || packet.type == PacketType::kSuback) packet.code = static_cast<int>(in.Number(1));
      return in.ok;
    default:
      return packet.type == PacketType::kPingresp;
  }
}

void AppendNumber(uint32_t value, int bytes, std::string& out) {
  while (bytes-- > 0) out += static_cast<char>(value >> 8 * bytes);
}

void AppendString(std::string_view text, std::string& out) {
  AppendNumber(text.size(), 2, out);
  out += text;
}

void AppendHeader(PacketType type, int flags, size_t remaining, std::string& out) {
  out += static_cast<char>(static_cast<int>(type) << 4 | flags);
  for (; remaining >= 0x80; remaining >>= 7) out += static_cast<char>(remaining | 0x80);
  out += static_cast<char>(remaining);
}

// The topic's length, a packet id, and the length of no properties.
size_t RemainingBytes(std::string_view topic, std::string_view payload, int qos, bool five) {
  return 2 + topic.size() + (qos > 0 ? 2 : 0) + (five ? 1 : 0) + payload.size();
}

void AppendAboutFilter(PacketType type, uint16_t id, std::string_view filter, bool five, std::string& out) {
  constexpr int kReservedFlags = 2;
  AppendHeader(type, kReservedFlags, RemainingBytes(filter, "", 1, five) + (type == PacketType::kSubscribe), out);
  AppendNumber(id, 2, out);
  if (five) out += '\0';
  AppendString(filter, out);
}

}  // namespace

absl::StatusOr<bool> TakePacket(std::string_view& bytes, bool five, Packet& packet) {
  Cursor in{bytes};
  const uint32_t first = in.Number(1);
  const size_t length = in.Length();
  if (length > kMostRemainingBytes) return absl::DataLossError("what it sent is not MQTT");
  const Cursor body{in.Bytes(length)};
  if (!in.ok) return false;
  packet = {.type = static_cast<PacketType>(first >> 4)};
  if (!ReadBody(body, first & 15, five, packet)) {
    return absl::DataLossError(absl::StrCat("it sent a packet of type ", first >> 4, " that MQTT does not allow here"));
  }
  bytes = in.rest;
  return true;
}

size_t PublishBytes(std::string_view topic, std::string_view payload, int qos, bool five) {
  const size_t remaining = RemainingBytes(topic, payload, qos, five);
  size_t bytes = 2 + remaining;  // its type, and `remaining` at seven bits a byte
  for (size_t rest = remaining >> 7; rest > 0; rest >>= 7) ++bytes;
  return topic.size() <= kMostStringBytes && remaining <= kMostRemainingBytes ? bytes : SIZE_MAX;
}

void AppendConnect(const Greeting& greeting, bool five, std::string& out) {
  constexpr int kClean = 0x02, kHasPassword = 0x40, kHasUsername = 0x80;
  const bool clean = greeting.session_expiry == 0;
  std::string body;
  AppendString("MQTT", body);
  AppendNumber(five ? 5 : 4, 1, body);
  AppendNumber((clean ? kClean : 0) | (greeting.password.empty() ? 0 : kHasPassword) |
                   (greeting.username.empty() ? 0 : kHasUsername),
               1, body);
  AppendNumber((greeting.keep_alive + kSecond - 1) / kSecond, 2, body);  // no ping comes later than this
  if (five) AppendNumber(clean ? 0 : 5, 1, body);                        // the length of the properties
  if (five && !clean) {
    AppendNumber(kSessionExpiry, 1, body);
    AppendNumber(std::min<Nanos>(greeting.session_expiry / kSecond, UINT32_MAX), 4, body);
  }
  AppendString(greeting.client_id, body);
  if (!greeting.username.empty()) AppendString(greeting.username, body);
  if (!greeting.password.empty()) AppendString(greeting.password, body);
  AppendHeader(PacketType::kConnect, 0, body.size(), out);
  out += body;
}

void AppendPublish(const Publication& message, bool five, std::string& out) {
  const int qos = message.id != 0 ? 1 : 0;
  AppendHeader(PacketType::kPublish, qos << 1 | (message.retain ? 1 : 0),
               RemainingBytes(message.topic, message.payload, qos, five), out);
  AppendString(message.topic, out);
  if (qos > 0) AppendNumber(message.id, 2, out);
  if (five) out += '\0';
  out += message.payload;
}

void AppendAcknowledgement(PacketType type, uint16_t id, std::string& out) {
  AppendHeader(type, 0, 2, out);
  AppendNumber(id, 2, out);
}

void AppendSubscribe(uint16_t id, std::string_view filter, int qos, bool five, std::string& out) {
  AppendAboutFilter(PacketType::kSubscribe, id, filter, five, out);
  AppendNumber(qos, 1, out);
}

void AppendUnsubscribe(uint16_t id, std::string_view filter, bool five, std::string& out) {
  AppendAboutFilter(PacketType::kUnsubscribe, id, filter, five, out);
}

void AppendEmpty(PacketType type, std::string& out) { AppendHeader(type, 0, 0, out); }

}  // namespace tidemill::mqtt
