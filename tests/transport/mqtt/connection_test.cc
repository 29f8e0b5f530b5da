// A connection against Mosquitto, for what the service's own tests cannot ask of it.
#include <absl/strings/str_cat.h>
#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <pwd.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>
#include <thread>

#include "transport/mqtt/broker_connection.h"
#include "transport/mqtt/pacing.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using Outgoing = BrokerConnection::Outgoing;

template <typename Condition>
bool Eventually(Condition condition) {
  for (const Nanos deadline = SteadyTime() + 60 * kSecond; SteadyTime() < deadline;) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return false;
}

int FreePort() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  EXPECT_EQ(bind(probe, reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size);
  close(probe);
  return ntohs(address.sin_port);
}

class ConnectionTest : public testing::Test {
 protected:
  ConnectionTest() { std::filesystem::create_directories(folder_); }

  ~ConnectionTest() override {
    if (listener_) listener_->Close();
    StopBroker();
    std::filesystem::remove_all(folder_);
  }

  void StartBroker(const std::string& settings = "") {
    std::string program = "/usr/sbin/mosquitto", flag = "-c", file = folder_ + "/mosquitto.conf";
    std::ofstream(file) << "user " << getpwuid(geteuid())->pw_name << "\nlistener " << port_
                        << " 127.0.0.1\nallow_anonymous true\nlog_type error\nset_tcp_nodelay true\n"
                        << settings;
    const std::vector<char*> arguments = {program.data(), flag.data(), file.data(), nullptr};
    ASSERT_EQ(posix_spawn(&broker_, program.c_str(), nullptr, nullptr, arguments.data(), environ), 0);
  }

  void StopBroker() {
    if (broker_ == 0) return;
    kill(broker_, SIGKILL);
    waitpid(std::exchange(broker_, 0), nullptr, 0);
  }

  MqttOptions Options(const std::string& id, MqttOptions::Version version = MqttOptions::Version::k311) const {
    return {.url = absl::StrCat("tcp://127.0.0.1:", port_), .version = version, .client_id = id, .session_expiry = 0};
  }

  static std::unique_ptr<BrokerConnection> Ready(absl::StatusOr<std::unique_ptr<BrokerConnection>> opened) {
    EXPECT_TRUE(Eventually([&] { return opened.value()->ready(); }));
    return *std::move(opened);
  }

  void Listen() {
    listener_ = Ready(BrokerConnection::Open(Options("listener"), {{"t/#", 1}}, [this](auto messages) {
      const std::lock_guard lock(mutex_);
      for (const auto& message : messages) heard_.emplace_back(message.topic);
    }));
  }

  // The topics that have come, once the last is among them.
  std::vector<std::string> HeardUpTo(const std::string& last) {
    EXPECT_TRUE(Eventually([&] {
      const std::lock_guard lock(mutex_);
      return std::ranges::count(heard_, last) > 0;
    }));
    const std::lock_guard lock(mutex_);
    return heard_;
  }

  // It passes over those that the broker can never take.
  static bool Deliver(BrokerConnection& connection, std::span<const Outgoing> messages) {
    return Eventually([&] {
      const auto [taken, next] = connection.PublishAcknowledged(messages);
      return (messages = messages.subspan(taken + (next == Acknowledged::Next::kImpossible ? 1 : 0))).empty();
    });
  }

  const int port_ = FreePort();
  const std::string folder_ = absl::StrCat(testing::TempDir(), "tidemill-broker-", getpid());
  pid_t broker_ = 0;
  std::mutex mutex_;
  std::vector<std::string> heard_;
  std::unique_ptr<BrokerConnection> listener_;
};

TEST_F(ConnectionTest, NothingIsAcknowledgedByABrokerThatIsAwayOrFrozen) {
  const std::vector<Outgoing> messages = {{"t/a", "1"}, {"t/b", "2"}};
  const auto connection = BrokerConnection::Open(Options("c", MqttOptions::Version::k5)).value();
  EXPECT_EQ(connection->PublishAcknowledged(messages).taken, 0);
  StartBroker();
  EXPECT_TRUE(Deliver(*connection, messages));  // although nobody subscribes, as MQTT 5 then says
  kill(broker_, SIGSTOP);
  EXPECT_EQ(connection->PublishAcknowledged(messages).taken, 0);
  StopBroker();
  EXPECT_TRUE(Eventually([&] { return !connection->ready(); }));
  EXPECT_EQ(connection->counts().lost, 0);  // their caller still has them
}

TEST_F(ConnectionTest, WhatIsDeniedIsToldFromWhatCanNeverBeTaken) {
  std::ofstream(folder_ + "/rules") << "topic readwrite t/#\n";
  StartBroker("max_packet_size 200\nacl_file " + folder_ + "/rules\n");
  Listen();
  const auto connection = Ready(BrokerConnection::Open(Options("c", MqttOptions::Version::k5)));
  const std::string payload(188, 'x');  // which with a topic of four bytes makes 200
  EXPECT_TRUE(
      Deliver(*connection, std::vector<Outgoing>{{"t/ab", payload}, {"t/abc", payload}, {"t/\xff", ""}, {"t/z", ""}}));
  EXPECT_THAT(HeardUpTo("t/z"), ElementsAre("t/ab", "t/z"));
  EXPECT_EQ(connection->PublishAcknowledged(std::vector<Outgoing>{{"denied", ""}}).next, Acknowledged::Next::kDenied);
  EXPECT_TRUE(Eventually([&] { return connection->counts().refused == 3; }));
  EXPECT_EQ(connection->counts().disconnects, 0);
}

TEST_F(ConnectionTest, AMessageThatEndsEveryConnectionIsGivenUpAndNoOther) {
  StartBroker("max_packet_size 200\n");
  Listen();
  const auto connection = Ready(BrokerConnection::Open(Options("c")));
  const std::string large(300, 'x');
  EXPECT_TRUE(Deliver(*connection, std::vector<Outgoing>{{"t/a", ""}, {"t/large", large}, {"t/z", ""}}));
  const std::vector<std::string> heard = HeardUpTo("t/z");
  EXPECT_THAT(std::set(heard.begin(), heard.end()), ElementsAre("t/a", "t/z"));
  EXPECT_EQ(connection->counts().refused, 1);
}

TEST_F(ConnectionTest, ThreadsPublishWhileTheBrokerIsKilledAndTheConnectionClosed) {
  StartBroker();
  const auto connection = Ready(BrokerConnection::Open(Options("c"), {{"t/#", 1}}, [](const auto&) {}));
  const std::vector<Outgoing> messages(20, {"t/kept", "x"});
  std::atomic<size_t> acknowledged = 0;
  const auto repeat = [](auto work) {
    return std::jthread([work](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(1))) work();
    });
  };
  const std::jthread first =
      repeat([&] { connection->Publish(std::array{Outgoing{"t/0", "x", 0}}, 10 * kMillisecond); });
  const std::jthread second =
      repeat([&] { connection->Publish(std::array{Outgoing{"t/1", "x", 1}}, 10 * kMillisecond); });
  const std::jthread third = repeat([&] { acknowledged += connection->PublishAcknowledged(messages).taken; });
  for (int round = 0; round < 3; ++round) {
    if (round > 0) {
      StopBroker();
      EXPECT_TRUE(Eventually([&] { return !connection->ready(); }));
      StartBroker();
    }
    EXPECT_TRUE(
        Eventually([&, before = acknowledged.load()] { return connection->ready() && acknowledged > before + 100; }));
  }
  connection->Close();
  EXPECT_EQ(connection->Publish(messages, 60 * kSecond), 0);
  EXPECT_EQ(connection->counts().disconnects, 2);
  EXPECT_EQ(connection->counts().refused, 0);
}

// The large ones are more than a socket takes at once, and the ids of the small ones go round.
TEST_F(ConnectionTest, MessagesOfAnySizeArriveWholeAndInOrderThroughANarrowWindow) {
  StartBroker("max_inflight_messages 3\nmax_queued_messages 100000\n");
  std::string bytes(size_t{12} << 20, '\0');
  for (size_t i = 0; i < bytes.size(); i += 251) bytes[i] = static_cast<char>(Mix(i));
  std::vector<Outgoing> messages;
  for (const size_t size : {0, 119, 120, 121, 16376, 16377, 70000, 12 << 20, 1, 3 << 20})
    messages.push_back({"t/a", std::string_view(bytes).substr(0, size), 1});
  for (size_t i = 0; i < 33000; ++i) messages.push_back({"t/a", std::string_view(bytes).substr(251 * i, 1), 1});
  std::atomic<size_t> heard = 0, wrong = 0;
  const auto listener = Ready(BrokerConnection::Open(Options("listener"), {{"t/#", 1}}, [&](auto got) {
    for (const auto& message : got) wrong += message.payload != messages.at(heard++).payload;
  }));
  const auto connection = Ready(BrokerConnection::Open(Options("c", MqttOptions::Version::k5)));
  listener->GatherFor(kMillisecond);
  connection->GatherFor(kMillisecond);
  for (std::span<const Outgoing> rest = messages; !rest.empty();) {
    const size_t taken = connection->Publish(rest, 60 * kSecond);
    ASSERT_GT(taken, 0);
    rest = rest.subspan(taken);
  }
  EXPECT_TRUE(Eventually([&] { return heard == messages.size() && connection->counts().published == heard; }));
  EXPECT_EQ(wrong, 0);
  EXPECT_EQ(connection->counts().disconnects + listener->counts().disconnects, 0);
}

TEST_F(ConnectionTest, AMessageIsAcknowledgedOnlyOnceItsHandlerHasReturned) {
  StartBroker("max_inflight_messages 1\n");
  Listen();
  std::atomic<int> heard = 0;
  std::atomic<bool> released = false;
  std::vector<size_t> sizes;
  const auto slow = Ready(BrokerConnection::Open(Options("slow"), {{"t/#", 1}}, [&](auto got) {
    sizes.push_back(got.size());
    heard += static_cast<int>(got.size());
    Eventually([&] { return released.load(); });
  }));
  const auto connection = Ready(BrokerConnection::Open(Options("c")));
  EXPECT_TRUE(Deliver(*connection, std::vector<Outgoing>{{"t/a", ""}, {"t/b", ""}, {"t/z", ""}}));
  EXPECT_THAT(HeardUpTo("t/z"), ElementsAre("t/a", "t/b", "t/z"));  // so a handler holds up no other connection
  released = true;
  EXPECT_TRUE(Eventually([&] { return heard == 3; }));
  slow->Close();
  EXPECT_THAT(sizes, ElementsAre(1, 1, 1));
}

TEST_F(ConnectionTest, ABacklogIsHandedOverInSmallGroupsSoThatTheBrokerHearsFromUsBetweenThem) {
  StartBroker();
  Listen();
  std::atomic<size_t> heard = 0, largest = 0;
  std::atomic<bool> released = false;
  const auto slow = Ready(BrokerConnection::Open(Options("slow"), {{"t/#", 0}}, [&](auto got) {
    Eventually([&] { return released.load(); });
    largest = std::max(largest.load(), got.size());
    heard += got.size();
  }));
  const auto connection = Ready(BrokerConnection::Open(Options("c")));
  std::vector<Outgoing> messages(500, {"t/a", "x"});
  messages.back().topic = "t/z";
  EXPECT_TRUE(Deliver(*connection, messages));
  HeardUpTo("t/z");
  released = true;
  EXPECT_TRUE(Eventually([&] { return heard == messages.size(); }));
  EXPECT_LE(largest, 64);
}

// The broker sends each only once the exchange about the one before is complete.
TEST_F(ConnectionTest, MessagesOfQos2AreTaken) {
  StartBroker("upgrade_outgoing_qos true\nmax_inflight_messages 1\n");
  const auto connection = Ready(BrokerConnection::Open(Options("c")));
  for (const auto version : {MqttOptions::Version::k311, MqttOptions::Version::k5}) {
    std::atomic<size_t> heard = 0;
    const auto listener = Ready(
        BrokerConnection::Open(Options("listener", version), {{"t/#", 2}}, [&](auto got) { heard += got.size(); }));
    EXPECT_TRUE(Deliver(*connection, std::vector<Outgoing>(3, {"t/a", "x"})));
    EXPECT_TRUE(Eventually([&] { return heard == 3; }));
    EXPECT_EQ(listener->counts().disconnects, 0);
  }
}

TEST(PacingTest, OnlyCloseMessagesAreLeftToGatherAndNeverAFullWindow) {
  ReadPacer pacer;
  Nanos now = kSecond;
  const auto read = [&](Nanos after, size_t packets, size_t acknowledged) {
    return pacer.After(now += after, packets, acknowledged, kMillisecond);
  };
  EXPECT_EQ(read(0, 1, 0), 0);
  EXPECT_EQ(read(kMillisecond, 5, 0), kMillisecond);
  EXPECT_EQ(read(kMillisecond, 0, 0), 0);
  EXPECT_EQ(read(kSecond, 5, 0), 0);
  for (const size_t window : {1, 3, 20}) {
    for (int i = 0; i < 100; ++i) EXPECT_EQ(read(kMillisecond, window, window), 0);
  }
  for (int i = 1; i < 30; ++i) EXPECT_EQ(read(kMillisecond, 5, 5), i < 20 ? 0 : kMillisecond);
  EXPECT_EQ(read(kMillisecond, ReadPacer::kPlenty, 0), 0);
}

TEST(PacingTest, PausesDoubleWithJitterUntilAConnectionLasts) {
  std::set<Nanos> firsts;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    ReconnectBackoff backoff(seed);
    for (const double most : {0.5, 1., 2., 4., 8., 8.}) {
      EXPECT_THAT(ToSeconds(backoff.After(kSecond)), testing::AllOf(testing::Ge(most / 2), testing::Le(most)));
    }
    firsts.insert(backoff.After(60 * kSecond));
  }
  EXPECT_EQ(firsts.size(), 20);
  EXPECT_LE(*firsts.rbegin(), ReconnectBackoff::kFirst);
}

TEST(PacingTest, MessagesKeepTheirRateAndARestEarnsNoBurst) {
  PublishPacer pacer(100);
  for (const Nanos start : {5 * kSecond, 60 * kSecond}) {
    Nanos now = start;
    int sent = 0;
    // Each wake-up is a little late.
    while ((now += pacer.Reserve(now) + kMillisecond / 10) < start + kSecond) ++sent;
    EXPECT_THAT(sent, testing::AnyOf(100, 101));
  }
}

}  // namespace
}  // namespace tidemill
