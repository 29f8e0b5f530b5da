// The parts that need no broker. tests/e2e runs the rest against Mosquitto.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <atomic>

#include "formats/mapping/topic.h"
#include "transport/mqtt/subscriptions.h"
#include "transport/sinks/mqtt_sink.h"
#include "transport/sinks/outbox.h"

namespace tidemill {
namespace {

using testing::ElementsAre;

TEST(SubscriptionsTest, MergesOnlyThoseThatOverlap) {
  const std::vector<Subscription> apart = {{"a/+/x", 0}, {"a/+/y", 1}, {"a/+", 0}, {"$SYS/#", 0}, {"+/b/c/d", 0}};
  EXPECT_EQ(WithoutOverlap(apart), apart);
  EXPECT_THAT(WithoutOverlap({{"a/+/c", 0}, {"a/b/+", 1}}), ElementsAre(Subscription{"a/+/+", 1}));
  EXPECT_THAT(WithoutOverlap({{"a", 0}, {"a/#", 0}}), ElementsAre(Subscription{"a/#", 0}));
  EXPECT_THAT(WithoutOverlap({{"$share/g/a/+"}, {"$share/g/a/b"}}), ElementsAre(Subscription{"$share/g/a/+"}));
  EXPECT_THAT(WithoutOverlap({{"$share/g/a/+"}, {"a/b"}}), ElementsAre(Subscription{"a/+"}));
}

TEST(SubscriptionsTest, AWantedTopicMatchesExactlyOneFilterAtItsQosOrHigher) {
  std::vector<std::string> topics = {"a", "b", "$s"};
  for (size_t i = 0; std::ranges::count(topics[i], '/') < 3; ++i) {
    for (const char* level : {"/a", "/b"}) topics.push_back(topics[i] + level);
  }
  EXPECT_TRUE(rc::check([&] {
    std::vector<Subscription> wanted(*rc::gen::inRange(1, 6));
    for (Subscription& each : wanted) {
      const auto pick = [](auto... levels) { return *rc::gen::resize(100, rc::gen::element<std::string>(levels...)); };
      each = {pick("a", "b", "+", "$s") + pick("", "/a", "/b", "/+") + pick("", "/a", "/+", "/#"),
              *rc::gen::element(0, 1)};
    }
    const std::vector<Subscription> apart = WithoutOverlap(wanted);
    for (const std::string& topic : topics) {
      const auto matches = [&](const Subscription& s) {
        return TopicPattern::Parse(s.filter)->Match(topic).has_value();
      };
      const auto copies = std::ranges::count_if(apart, matches);
      RC_ASSERT(copies <= 1);
      for (const Subscription& each : wanted) {
        if (matches(each)) RC_ASSERT(copies == 1 && std::ranges::find_if(apart, matches)->qos >= each.qos);
      }
    }
  }));
}

class SwitchedConnection final : public BrokerConnection {
 public:
  bool ready() const override { return up; }
  Counts counts() const override { return {}; }
  void GatherFor(Nanos) override {}
  size_t Publish(std::span<const Outgoing> messages, Nanos) override {
    if (!up) return 0;
    for (const auto& [topic, payload, qos, retain] : messages)
      published.push_back(std::string(topic) + " " + std::string(payload) + " " + std::to_string(qos));
    return messages.size();
  }
  Acknowledged PublishAcknowledged(std::span<const Outgoing>) override { return {}; }
  absl::Status Resubscribe(std::vector<Subscription>) override { return absl::OkStatus(); }
  absl::Status UseCredentials(const MqttOptions&) override { return absl::OkStatus(); }
  void Close() override {}

  std::atomic<bool> up = false;
  std::vector<std::string> published;
};

TEST(OutboxTest, KeepsTheOldestWhileTheBrokerIsAwayAndFlushesAtTheEnd) {
  SwitchedConnection connection;
  {
    Outbox outbox(std::make_unique<MqttSink>(connection, 3));
    for (int i = 0; i < 5; ++i) outbox.Add({"t" + std::to_string(i), std::string(i, 'x'), i % 2});
    EXPECT_EQ(outbox.depth(), 3);
    EXPECT_EQ(outbox.dropped(), 2);
    connection.up = true;
  }
  EXPECT_THAT(connection.published, ElementsAre("t0  0", "t1 x 1", "t2 xx 0"));
}

TEST(OutboxTest, ClosesThoughTheBrokerNeverComes) {
  SwitchedConnection connection;
  Outbox(std::make_unique<MqttSink>(connection, 3)).Add({"t", "x", 0});
  EXPECT_TRUE(connection.published.empty());
}

}  // namespace
}  // namespace tidemill
