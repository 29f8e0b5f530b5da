// MQTT's packets and the layers below them, on bytes alone. The tests with a broker show that others understand them.
#include <absl/strings/escaping.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <openssl/sha.h>

#include <array>

#include "base/random.h"
#include "base/status.h"
#include "transport/mqtt/wire/broker_socket.h"
#include "transport/mqtt/wire/packets.h"

namespace tidemill::mqtt {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

TEST(MqttPackets, APublishIsReadBackOnlyOnceItIsWhole) {
  Random random(1);
  for (int round = 0; round < 300; ++round) {
    const bool five = round % 2 == 0;
    const std::string topic(1 + random.Below(300), 't'), payload(random.Below(1U << random.Below(16)), 'p');
    const Publication sent{topic, payload, static_cast<uint16_t>(round % 3 * 30000), round % 5 == 0};
    std::string bytes;
    AppendPublish(sent, five, bytes);
    EXPECT_EQ(bytes.size(), PublishBytes(topic, payload, sent.id != 0, five));
    Packet got;
    for (const size_t size : {size_t{0}, size_t{1}, size_t{2}, bytes.size() - 1}) {
      std::string_view part(bytes.data(), size);
      EXPECT_FALSE(TakePacket(part, five, got).value());
      EXPECT_EQ(part.size(), size);
    }
    std::string_view rest = bytes += "next";
    ASSERT_TRUE(TakePacket(rest, five, got).value());
    EXPECT_EQ(std::tie(got.topic, got.payload, got.id, got.retained, rest),
              std::tuple(topic, payload, sent.id, sent.retain, "next"));
  }
}

TEST(MqttPackets, PropertiesThatDoNotMatterArePassedOver) {
  const std::string bytes = "\x30\x1e\0\1t\x18\x01\1\x02\0\0\0\x09\x03\0\1j\x26\0\1k\0\1v\x0b\x81\1\x09\0\0hi"s;
  std::string_view rest = bytes;
  Packet got;
  ASSERT_TRUE(TakePacket(rest, /*five=*/true, got).value());
  EXPECT_EQ(got.payload, "hi");
}

TEST(MqttPackets, WhatNoBrokerMaySendIsAnError) {
  for (const std::string& bytes :
       {"\x30\xff\xff\xff\xff\x01"s, "\x30\x02\0\x09"s, "\x36\x06\0\1t\0\1\0"s, "\x32\x06\0\1t\0\0\0"s,
        "\x30\x07\0\1t\3\x23\0\1"s, "\x30\x05\0\1t\x09\1"s, "\x40\x01\0"s, "\x90\x03\0\1\0"s, "\x10\0"s, "\xf0\0"s}) {
    std::string_view rest = bytes;
    Packet got;
    EXPECT_TRUE(absl::IsDataLoss(TakePacket(rest, /*five=*/true, got).status())) << absl::CEscape(bytes);
  }
}

TEST(MqttPackets, TheBrokerIsNeverPromisedPingsMoreOftenThanTheyCome) {
  for (const auto& [milliseconds, seconds] : {std::pair{1000, 1}, {1001, 2}, {1900, 2}, {30000, 30}}) {
    std::string bytes;
    AppendConnect({.client_id = "c", .keep_alive = milliseconds * kMillisecond}, /*five=*/false, bytes);
    EXPECT_EQ(bytes.substr(10, 2), "\0"s + static_cast<char>(seconds)) << milliseconds;
  }
}

TEST(BrokerAddress, HasDefaultsForThePortAndThePath) {
  const auto parts = [](const std::string& url) {
    const BrokerAddress parsed = BrokerAddress::Parse(url).value();
    return parsed.address + " " + parsed.path + (parsed.tls ? " tls" : "");
  };
  EXPECT_EQ(parts("mqtts://[::1]"), "[::1]:8883  tls");
  EXPECT_EQ(parts("ws://h"), "h:80 /mqtt");
  EXPECT_EQ(parts("wss://[::1]:9/a/b"), "[::1]:9 /a/b tls");
  for (const char* url : {"http://h", "tcp://", "tcp://h/path"}) EXPECT_FALSE(BrokerAddress::Parse(url).ok()) << url;
}

// The head of the response that a server owes to a new layer's request.
std::string Upgrade(Layer& socket) {
  std::string up, request;
  EXPECT_TRUE(socket.Receive("", up, request).ok());
  const std::string salted = request.substr(request.find("Key: ") + 5, 24) + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  std::array<uint8_t, SHA_DIGEST_LENGTH> digest{};
  SHA1(reinterpret_cast<const uint8_t*>(salted.data()), salted.size(), digest.data());
  return "HTTP/1.1 101 Switching Protocols\r\nsec-websocket-accept: " +
         absl::Base64Escape(std::string(digest.begin(), digest.end())) + "\r\n\r\n";
}

TEST(WebSocketLayer, CarriesFramesOfEachLengthHoweverTheyAreCutAndAnswersPings) {
  const std::string middling(300, 'm'), large(65536, 'l');
  const std::string frames =
      "\x02\x02hi\x89\x01?\x80\x7e\x01\x2c"s + middling + "\x82\0\x8a\0\x82\x7f\0\0\0\0\0\1\0\0"s + large;
  for (const size_t cut : {1, 3, 1000, 100000}) {
    const auto socket = MakeWebSocket("h:80", "/mqtt");
    const std::string bytes = Upgrade(*socket) + frames;
    std::string up, down;
    for (size_t at = 0; at < bytes.size(); at += cut)
      ASSERT_TRUE(socket->Receive(bytes.substr(at, cut), up, down).ok());
    EXPECT_TRUE(up == std::string("hi").append(middling).append(large));
    ASSERT_EQ(down.size(), 7);
    EXPECT_EQ(down.substr(0, 2) + static_cast<char>(down[2] ^ down[6]), "\x8a\x81?");
    EXPECT_TRUE(absl::IsCancelled(socket->Receive("\x82\1!\x88\0"s, up, down)));
    EXPECT_TRUE(up.ends_with('!'));
  }
}

TEST(WebSocketLayer, RefusesOtherAnswersAndFrames) {
  std::string up, down;
  for (const char* head : {"HTTP/1.1 404 Not Found\r\n\r\n", "HTTP/1.1 101 Without the proof\r\n\r\n"})
    EXPECT_THAT(Message(MakeWebSocket("h:80", "/")->Receive(head, up, down)), HasSubstr("opened no WebSocket"));
  EXPECT_FALSE(MakeWebSocket("h:80", "/")->Receive(std::string(70000, 'x'), up, down).ok());
  for (const std::string& frame : {"\x81\x01t"s, "\x82\x81mask"s, "\xc2\0"s, "\x89\x7e\1\0"s}) {
    const auto socket = MakeWebSocket("h:80", "/");
    EXPECT_TRUE(absl::IsDataLoss(socket->Receive(Upgrade(*socket) + frame, up, down)));
  }
  EXPECT_EQ(up, "");
}

TEST(WebSocketLayer, GivesTheOriginThatABrowserWould) {
  for (const bool tls : {false, true}) {
    std::string up, request;
    ASSERT_TRUE(MakeWebSocket("h:9", "/", tls)->Receive("", up, request).ok());
    EXPECT_THAT(request, HasSubstr(tls ? "\r\nOrigin: https://h:9\r\n" : "\r\nOrigin: http://h:9\r\n"));
  }
}

TEST(TunnelLayer, OpensOnlyIfTheProxyAgrees) {
  std::string up, down;
  EXPECT_TRUE(MakeTunnel("h:1")->Receive("HTTP/1.0 200 OK\r\nA: b\r\n\r\nrest", up, down).ok());
  EXPECT_EQ(up, "rest");
  EXPECT_THAT(Message(MakeTunnel("h:1")->Receive("HTTP/1.1 407 Who?\r\n\r\n", up, down)), HasSubstr("407 Who?"));
}

}  // namespace
}  // namespace tidemill::mqtt
