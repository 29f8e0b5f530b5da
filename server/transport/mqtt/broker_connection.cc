#include "transport/mqtt/broker_connection.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <mqtt/async_client.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <optional>
#include <thread>

#include "base/log.h"
#include "base/status.h"

namespace tidemill {
namespace {

using namespace std::chrono_literals;

// Paho searches its lists of messages in flight from the start for each one.
constexpr int kMaxInFlight = 128;
constexpr auto kRetryPause = 500ms;
constexpr auto kConnectTimeout = 5s;
constexpr auto kAcknowledgementTimeout = 3s;

int VersionOf(const MqttOptions& options) {
  return options.version == MqttOptions::Version::k5 ? MQTTVERSION_5 : MQTTVERSION_3_1_1;
}

// How many QoS 1 messages the broker takes at once. Given more, Paho holds them back and then sleeps for a second,
// since an acknowledgement does not wake it.
int ReceiveMaximum(const mqtt::properties& properties) {
  if (!properties.contains(mqtt::property::RECEIVE_MAXIMUM)) return kMaxInFlight;
  return std::clamp<int>(mqtt::get<uint16_t>(properties, mqtt::property::RECEIVE_MAXIMUM), 1, kMaxInFlight);
}

// A broker that says that it does not would end the connection at each message with the flag.
bool Retains(const mqtt::properties& properties) {
  return !properties.contains(mqtt::property::RETAIN_AVAILABLE) ||
         mqtt::get<uint8_t>(properties, mqtt::property::RETAIN_AVAILABLE) != 0;
}

// Nagle's algorithm holds a small message back for up to 40 ms. Paho leaves it on and hides its sockets, so they are
// picked out among the process's by the port that they lead to.
void SendAtOnce(const std::string& url) {
  int port = 0;
  if (!absl::SimpleAtoi(url.substr(url.rfind(':') + 1), &port)) return;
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

// Paho's own reconnection looks at its timer only every three seconds, so a thread of ours does that work.
// Paho calls us while it holds a lock of its own; therefore `mutex_` is never held while calling Paho.
class PahoConnection final : public BrokerConnection, private mqtt::iaction_listener {
 public:
  PahoConnection(MqttOptions options, std::string password, std::vector<Subscription> subscriptions, Handler handler,
                 Wanted wanted)
      : options_(std::move(options)),
        password_(std::move(password)),
        wanted_(std::move(wanted)),
        subscriptions_(std::move(subscriptions)),
        handler_(std::move(handler)),
        client_(std::in_place, options_.url, options_.client_id,
                mqtt::create_options_builder()
                    .mqtt_version(VersionOf(options_))
                    .max_buffered_messages(4 * kMaxInFlight)
                    .finalize()) {
    // Or Paho copies the name of each function that it enters into a trace that nobody reads.
    MQTTAsync_setTraceLevel(MQTTASYNC_TRACE_FATAL);
    client_->set_connection_lost_handler([this](const std::string&) { OnLost(); });
    client_->set_message_callback([this](const mqtt::const_message_ptr& message) {
      const bool retained = message->is_retained();
      if (handler_) handler_({message->get_topic(), message->get_payload(), retained && resubscribed_, retained});
      if (!this->wanted()) changed_.notify_all();
    });
    keeper_ = std::thread([this] { KeepConnected(); });
  }

  ~PahoConnection() override { Close(); }

  bool ready() const override {
    const std::lock_guard lock(mutex_);
    return ready_;
  }

  Counts counts() const override {
    const std::lock_guard lock(mutex_);
    return counts_;
  }

  bool Publish(std::string_view topic, std::string_view payload, Handling handling, Nanos patience) override {
    {
      std::unique_lock lock(mutex_);
      const auto has_room = [&] {
        return ready_ && in_flight_ < (handling.qos > 0 ? max_unacknowledged_.load() : kMaxInFlight);
      };
      if (!room_.wait_for(lock, std::chrono::nanoseconds(patience), has_room)) return false;
      ++in_flight_;
    }
    if (handling.retain && !retains_) {
      handling.retain = false;
      log_(Severity::kWarning,
           [] { return std::string("the MQTT broker retains no messages, so `retain` has no effect"); });
    }
    try {
      client_->publish(std::string(topic), payload.data(), payload.size(), handling.qos, handling.retain, nullptr,
                       *this);
    } catch (const mqtt::exception& error) {
      log_(Severity::kWarning, [&] { return absl::StrCat("cannot publish on ", Quoted(topic), ": ", error.what()); });
      Settle(&Counts::lost);
    }
    return true;
  }

  size_t PublishAcknowledged(std::span<const Outgoing> messages) override {
    if (!ready()) return 0;
    const auto deadline = std::chrono::steady_clock::now() + kAcknowledgementTimeout;
    size_t done = 0;
    for (const auto& [topic, payload] : messages) {
      try {
        const auto token = client_->publish(std::string(topic), payload.data(), payload.size(), 1, false);
        if (!token->wait_until(deadline)) break;
      } catch (const mqtt::exception&) {
        break;
      }
      const std::lock_guard lock(mutex_);
      ++counts_.published;
      ++done;
    }
    return done;
  }

  void Close() override {
    {
      std::unique_lock lock(mutex_);
      if (closing_) return;
      room_.wait_for(lock, 2s, [this] { return in_flight_ == 0 || !ready_; });
      closing_ = true;
      ready_ = false;
    }
    changed_.notify_all();
    keeper_.join();
    Disconnect();
    // A connection that is still being made cannot be ended in any other way, and would acknowledge what it is sent.
    client_.reset();
  }

 private:
  bool wanted() const { return !wanted_ || wanted_(); }

  void on_success(const mqtt::token&) override { Settle(&Counts::published); }
  void on_failure(const mqtt::token&) override { Settle(&Counts::lost); }

  void Settle(uint64_t Counts::* count) {
    const std::lock_guard lock(mutex_);
    ++(counts_.*count);
    // A publisher that waits is woken for many messages at once, not for each.
    in_flight_ = std::max(0, in_flight_ - 1);
    if (in_flight_ == 0 || in_flight_ == max_unacknowledged_ / 2) room_.notify_all();
  }

  void OnLost() {
    const std::lock_guard lock(mutex_);
    ready_ = false;
    lost_ = true;
    ++counts_.disconnects;
    changed_.notify_all();
    room_.notify_all();
  }

  void KeepConnected() {
    std::unique_lock lock(mutex_);
    while (!closing_) {
      if (!wanted()) {
        changed_.wait_for(lock, kRetryPause);
        continue;
      }
      lost_ = false;
      lock.unlock();
      const absl::Status connected = Connect();
      lock.lock();
      if (closing_) return;
      if (connected.ok()) {
        Log(Severity::kInfo,
            absl::StrCat("connected to the MQTT broker at ", options_.url, " as ", options_.client_id));
        ready_ = !lost_;
        in_flight_ = 0;  // Paho does not report every message that a broken connection took with it
        room_.notify_all();
        while (!closing_ && !lost_ && wanted()) changed_.wait_for(lock, kRetryPause);
        if (closing_) return;
        if (lost_) {
          Log(Severity::kWarning, absl::StrCat("lost the connection ", options_.client_id, " to the MQTT broker"));
        } else {  // Paho acknowledges all that it is sent, so the only way to take no more is to leave
          Log(Severity::kWarning,
              "leaving the MQTT broker, which is to keep the messages until there is room for them");
          ready_ = false;
          lock.unlock();
          Disconnect();
          lock.lock();
        }
      } else {
        log_(Severity::kWarning, [&] { return absl::StrCat(connected.message(), "; trying again"); });
      }
      changed_.wait_for(lock, kRetryPause, [this] { return closing_; });
    }
  }

  absl::Status Connect() {
    std::string doing = absl::StrCat("connect to the MQTT broker at ", options_.url);
    try {
      const mqtt::token_ptr connecting = client_->connect(ConnectOptions());
      bool answered = Await(*connecting);
      if (answered) {
        SendAtOnce(options_.url);
        const mqtt::connect_response response = connecting->get_connect_response();
        max_unacknowledged_ = ReceiveMaximum(response.get_properties());
        retains_ = Retains(response.get_properties());
        if (response.is_session_present()) resubscribed_ = true;
      }
      for (const Subscription& subscription : subscriptions_) {
        if (!answered) break;
        doing = absl::StrCat("subscribe to ", Quoted(subscription.filter));
        answered = Await(*client_->subscribe(subscription.filter, subscription.qos));
      }
      if (answered) {
        // Not yet `resubscribed_`: this subscription's retained messages are still on their way.
        subscribed_before_ = true;
        return absl::OkStatus();
      }
      doing += ": no answer";
    } catch (const mqtt::exception& error) {
      absl::StrAppend(&doing, ": ", error.what(), Hint(error));
    }
    Disconnect();
    return absl::UnavailableError("cannot " + doing);
  }

  bool encrypted() const { return options_.url.starts_with("ssl:"); }

  // Paho gives one code for all that can go wrong before MQTT is spoken.
  const char* Hint(const mqtt::exception& error) const {
    return encrypted() && error.get_return_code() == MQTTASYNC_FAILURE
               ? " (if the broker is up: its certificate must name that host and be vouched for by `ca` under "
                 "[mqtt.tls], and it may want one of ours)"
               : "";
  }

  mqtt::connect_options ConnectOptions() {
    resubscribed_ = subscribed_before_;
    mqtt::connect_options connect;
    connect.set_mqtt_version(VersionOf(options_));
    const bool clean = options_.session_expiry == 0, five = options_.version == MqttOptions::Version::k5;
    connect.set_clean_session(clean && !five);
    connect.set_clean_start(clean && five);
    if (five && !clean) {
      const auto seconds = static_cast<int32_t>(options_.session_expiry / kSecond);
      connect.set_properties({{mqtt::property::SESSION_EXPIRY_INTERVAL, seconds}});
    }
    if (!options_.username.empty()) connect.set_user_name(options_.username);
    if (!password_.empty()) connect.set_password(password_);
    if (encrypted()) {
      const TlsFiles& files = options_.tls;
      mqtt::ssl_options tls(files.ca, files.certificate, files.key, "", "", /*enableServerCertAuth=*/true);
      tls.set_verify(true);  // the host's name, which Paho otherwise leaves unchecked
      connect.set_ssl(std::move(tls));
    }
    connect.set_keep_alive_interval(static_cast<int>(options_.keep_alive / kSecond));
    connect.set_connect_timeout(kConnectTimeout);
    return connect;
  }

  // False if the connection is closed or lost first, or after longer than Paho takes to give up. Throws its failure.
  bool Await(mqtt::token& token) {
    const auto deadline = std::chrono::steady_clock::now() + 2 * kConnectTimeout;
    while (!token.wait_for(100ms)) {
      const std::lock_guard lock(mutex_);
      if (closing_ || lost_ || std::chrono::steady_clock::now() > deadline) return false;
    }
    return true;
  }

  void Disconnect() {
    try {
      if (client_->is_connected()) client_->disconnect(0)->wait_for(2s);
    } catch (const mqtt::exception&) {  // NOLINT(bugprone-empty-catch): it broke meanwhile, which serves as well.
    }
  }

  const MqttOptions options_;
  const std::string password_;
  const Wanted wanted_;
  const std::vector<Subscription> subscriptions_;
  LimitedLog log_;

  const Handler handler_;
  bool subscribed_before_ = false;
  std::atomic<bool> resubscribed_ = false;
  std::atomic<int> max_unacknowledged_ = kMaxInFlight;
  std::atomic<bool> retains_ = true;

  mutable std::mutex mutex_;
  std::condition_variable changed_, room_;
  bool ready_ = false, lost_ = false, closing_ = false;
  int in_flight_ = 0;
  Counts counts_;

  std::optional<mqtt::async_client> client_;  // after all that its callbacks touch, so that it is destroyed before
  std::thread keeper_;
};

}  // namespace

void IgnoreWebProxy() { unsetenv("http_proxy"); }

absl::StatusOr<std::unique_ptr<BrokerConnection>> BrokerConnection::Open(const MqttOptions& options,
                                                                         std::vector<Subscription> subscriptions,
                                                                         Handler handler, Wanted wanted) {
  TIDEMILL_RETURN_IF_ERROR(options.tls.Check());
  TIDEMILL_ASSIGN_OR_RETURN(std::string password, options.password.given() ? options.password.Read() : "");
  try {
    return std::make_unique<PahoConnection>(options, std::move(password), std::move(subscriptions), std::move(handler),
                                            std::move(wanted));
  } catch (const mqtt::exception& error) {
    return absl::InvalidArgumentError(absl::StrCat("cannot use the broker ", Quoted(options.url), ": ", error.what(),
                                                   "; write it as tcp://HOST:PORT or ssl://HOST:PORT"));
  }
}

}  // namespace tidemill
