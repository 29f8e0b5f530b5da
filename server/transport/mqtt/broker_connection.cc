#include "transport/mqtt/broker_connection.h"

#include <absl/strings/str_cat.h>
#include <mqtt/async_client.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <random>
#include <thread>

#include "base/log.h"
#include "base/status.h"
#include "transport/mqtt/handshake.h"
#include "transport/mqtt/pacing.h"
#include "transport/mqtt/publisher.h"

namespace tidemill {
namespace {

using namespace std::chrono_literals;

constexpr Nanos kLookEvery = 500 * kMillisecond;

// Paho's own reconnection looks at its timer only every three seconds, so a thread of ours does that work.
// Paho calls us while it holds a lock of its own; therefore `mutex_` is never held while calling Paho.
class PahoConnection final : public BrokerConnection {
 public:
  PahoConnection(MqttOptions options, std::string password, std::vector<Subscription> subscriptions, Handler handler,
                 Wanted wanted)
      : options_(std::move(options)),
        wanted_(std::move(wanted)),
        subscriptions_(std::move(subscriptions)),
        handler_(std::move(handler)),
        login_{options_, std::move(password)},
        client_(NewClient()),
        keeper_([this] { KeepConnected(); }) {}

  ~PahoConnection() override { Close(); }

  bool ready() const override {
    const std::lock_guard lock(mutex_);
    return ready_;
  }

  Counts counts() const override {
    Counts counts = publisher_.counts();
    counts.disconnects = disconnects_;
    counts.sessions_lost = sessions_lost_;
    return counts;
  }

  bool Publish(std::string_view topic, std::string_view payload, Handling handling, Nanos patience) override {
    return publisher_.Publish({topic, payload}, handling, patience);
  }

  Acknowledged PublishAcknowledged(std::span<const Outgoing> messages) override {
    return publisher_.PublishAcknowledged(messages);
  }

  absl::Status Resubscribe(std::vector<Subscription> subscriptions) override {
    std::unique_lock lock(mutex_);
    asked_for_ = std::move(subscriptions);
    const uint64_t number = ++asked_;
    changed_.notify_all();
    changed_.wait(lock, [&] { return answered_ == number || !ready_; });
    return ready_ ? answer_ : absl::OkStatus();
  }

  absl::Status UseCredentials(const MqttOptions& options) override {
    TIDEMILL_ASSIGN_OR_RETURN(std::string password, options.password.given() ? options.password.Read() : "");
    const std::lock_guard lock(mutex_);
    login_.options.username = options.username;
    login_.options.tls = options.tls;
    login_.password = std::move(password);
    return absl::OkStatus();
  }

  void Close() override {
    publisher_.Close();
    {
      const std::lock_guard lock(mutex_);
      if (closing_) return;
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
  struct Login {
    MqttOptions options;
    std::string password;
  };

  Login login() const {
    const std::lock_guard lock(mutex_);
    return login_;
  }

  bool wanted() const { return !wanted_ || wanted_(); }
  bool persistent() const { return options_.session_expiry > 0 && !subscriptions_.empty(); }

  // Each try has its own, since Paho would send again the message that made the broker end the last connection.
  std::unique_ptr<mqtt::async_client> NewClient() {
    auto client = std::make_unique<mqtt::async_client>(options_.url, options_.client_id,
                                                       mqtt::create_options_builder()
                                                           .mqtt_version(PahoVersionOf(options_))
                                                           .max_buffered_messages(4 * Publisher::kMaxInFlight)
                                                           .finalize());
    // Or Paho copies the name of each function that it enters into a trace that nobody reads.
    MQTTAsync_setTraceLevel(MQTTASYNC_TRACE_FATAL);
    client->set_connection_lost_handler([this](const std::string&) { OnLost(""); });
    client->set_disconnected_handler([this](const mqtt::properties& properties, mqtt::ReasonCode reason) {
      OnLost(": it said " + DescribeReason(reason, properties));
    });
    client->set_message_callback([this](const mqtt::const_message_ptr& message) {
      const bool retained = message->is_retained();
      ++arrivals_;
      if (handler_) handler_({message->get_topic(), message->get_payload(), retained && resubscribed_, retained});
      if (!wanted()) changed_.notify_all();
    });
    return client;
  }

  // `why` is empty, or goes on from "lost the connection".
  void OnLost(std::string why) {
    publisher_.Pause();
    const std::lock_guard lock(mutex_);
    if (lost_) return;
    lost_ = std::move(why);
    ready_ = false;
    ++disconnects_;
    changed_.notify_all();
  }

  // Returns false, at once, if the connection is closing.
  bool RestFor(Nanos length) {
    std::unique_lock lock(mutex_);
    return !changed_.wait_for(lock, std::chrono::nanoseconds(length), [this] { return closing_; });
  }

  void KeepConnected() {
    ReconnectBackoff backoff(std::random_device{}());
    for (Nanos pause = 0; RestFor(pause);) {
      pause = kLookEvery;
      if (!wanted()) continue;
      const absl::Status connected = Connect();
      const Nanos began = SteadyTime();
      const bool left = connected.ok() && Stay();
      if (!RestFor(0)) return;
      if (absl::IsAborted(connected)) {
        Log(Severity::kWarning, tidemill::Message(connected));
        pause = 0;
      } else {
        if (!connected.ok()) log_(Severity::kWarning, [&] { return tidemill::Message(connected) + "; trying again"; });
        pause = backoff.After(left ? ReconnectBackoff::kSteady : SteadyTime() - began);
      }
      publisher_.Detach();
      Disconnect();
      // The new one is made first, since Paho stops its threads with its last client.
      client_ = NewClient();
      const std::lock_guard lock(mutex_);
      lost_.reset();
    }
  }

  // Watches a connection for as long as it lasts. Returns whether it was our choice to end it.
  bool Stay() {
    Log(Severity::kInfo, absl::StrCat("connected to the MQTT broker at ", options_.url, " as ", options_.client_id));
    std::unique_lock lock(mutex_);
    ready_ = !lost_ && !closing_;
    // Counted in looks, which wait while the handler holds Paho up, since no acknowledgement is read meanwhile.
    for (Nanos unanswered = 0; !closing_ && !lost_ && wanted();) {
      if (answered_ != asked_) {
        lock.unlock();
        const absl::Status adjusted = AdjustSubscriptions(/*all=*/false);
        if (!adjusted.ok()) Log(Severity::kWarning, tidemill::Message(adjusted));
        lock.lock();
        continue;
      }
      if (changed_.wait_for(lock, std::chrono::nanoseconds(kLookEvery)) != std::cv_status::timeout) continue;
      lock.unlock();
      // Paho pings a silent broker and closes the connection if no answer comes, but does not always tell us.
      if (!client_->is_connected()) OnLost("");
      unanswered = publisher_.Stalled() ? unanswered + kLookEvery : 0;
      if (unanswered > 2 * keep_alive_) {
        OnLost(
            ": it acknowledges nothing that is published; if it limits the rate, set `max_publish_rate` under [mqtt]");
      }
      lock.lock();
    }
    ready_ = false;
    changed_.notify_all();
    if (lost_) {
      Log(Severity::kWarning, absl::StrCat("lost the connection ", options_.client_id, " to the MQTT broker", *lost_));
    } else if (!closing_) {  // Paho acknowledges all that it is sent, so the only way to take no more is to leave
      Log(Severity::kWarning, "leaving the MQTT broker, which is to keep the messages until there is room for them");
    }
    return !lost_;
  }

  // Aborted if it is to be tried again at once.
  absl::Status Connect() {
    const std::string cannot = absl::StrCat("cannot connect to the MQTT broker at ", options_.url, ": ");
    BrokerTerms terms;
    try {
      const Login now = login();
      const mqtt::token_ptr connecting = client_->connect(ConnectOptionsFor(now.options, now.password, keep_alive_));
      if (!Await(*connecting)) return absl::UnavailableError(cannot + "no answer");
      const mqtt::connect_response response = connecting->get_connect_response();
      terms = BrokerTerms::Of(options_, response.get_properties());
      CheckSession(response.is_session_present(), terms);
    } catch (const mqtt::exception& error) {
      return absl::UnavailableError(cannot + DescribeConnectFailure(options_, error));
    }
    // Paho cannot change it for a connection that stands.
    if (terms.keep_alive && *terms.keep_alive < keep_alive_) {
      keep_alive_ = *terms.keep_alive;
      return absl::AbortedError(
          absl::StrCat("the MQTT broker wants a `keep_alive` of at most ", keep_alive_ / kSecond,
                       " s; connecting again with that. Set it so, or messages of QoS 0 may be lost at each start"));
    }
    SendAtOnce(options_);
    const auto await = [this](mqtt::token& token) { return Await(token); };
    if (!publisher_.Attach(*client_, terms, await)) {
      return absl::UnavailableError("the MQTT broker has again ended the connection at the same message");
    }
    resubscribed_ = subscribed_before_.value_or(false);
    TIDEMILL_RETURN_IF_ERROR(AdjustSubscriptions(/*all=*/true));
    // Not yet `resubscribed_`: this subscription's retained messages are still on their way.
    subscribed_before_ = true;
    expects_session_ = persistent();
    NoteSession(options_, expects_session_);
    publisher_.Resume();
    return absl::OkStatus();
  }

  void CheckSession(bool present, const BrokerTerms& terms) {
    // A session that only an earlier try of ours has made has no subscriptions.
    if (!subscribed_before_) subscribed_before_ = present;
    if (!present && std::exchange(expects_session_, false)) {
      ++sessions_lost_;
      Log(Severity::kWarning,
          absl::StrCat("the MQTT broker no longer has the session ", options_.client_id,
                       ", so what devices published meanwhile is lost; have it store sessions, and keep them longer"));
    }
    const Nanos expiry = terms.session_expiry.value_or(options_.session_expiry);
    if (persistent() && expiry < options_.session_expiry && std::exchange(told_expiry_, expiry) != expiry) {
      Log(Severity::kWarning, absl::StrCat("the MQTT broker keeps messages for only ", expiry / kSecond,
                                           " s while the service is away, which is less than `session_expiry`"));
    }
  }

  // Brings the session's subscriptions to those that were last asked for. With `all`, it makes those again that the
  // session should have.
  absl::Status AdjustSubscriptions(bool all) {
    std::unique_lock lock(mutex_);
    const std::vector<Subscription> wanted = asked_for_;
    const uint64_t number = asked_;
    lock.unlock();
    absl::Status status;
    for (const Subscription& each : wanted) {
      if (!status.ok() || (!all && std::ranges::count(subscriptions_, each) > 0)) continue;
      if (!all) resubscribed_ = true;  // a model that has had a retained message must not take it again
      status = Subscribe(each);
      if (!status.ok()) continue;
      std::erase_if(subscriptions_, [&](const Subscription& had) { return had.filter == each.filter; });
      subscriptions_.push_back(each);
    }
    std::erase_if(subscriptions_, [&](const Subscription& had) {
      return status.ok() && std::ranges::count(wanted, had.filter, &Subscription::filter) == 0 && Unsubscribe(had);
    });
    lock.lock();
    answered_ = number;
    answer_ = status;
    changed_.notify_all();
    return status;
  }

  // After a failure, its messages are only passed over, and the next connection tries again.
  bool Unsubscribe(const Subscription& subscription) {
    try {
      return Await(*client_->unsubscribe(subscription.filter));
    } catch (const mqtt::exception&) {
      return false;
    }
  }

  absl::Status Subscribe(const Subscription& subscription) {
    const std::string filter = Quoted(subscription.filter);
    try {
      const mqtt::token_ptr subscribing = client_->subscribe(subscription.filter, subscription.qos);
      if (!Await(*subscribing)) {
        const std::lock_guard lock(mutex_);
        return absl::UnavailableError(absl::StrCat("cannot subscribe to ", filter,
                                                   lost_ ? ": the broker ended the connection" : ": no answer",
                                                   lost_.value_or("")));
      }
      const std::vector<mqtt::ReasonCode> granted = subscribing->get_subscribe_response().get_reason_codes();
      if (!granted.empty() && granted.front() < subscription.qos) {
        Log(Severity::kWarning, absl::StrCat("the MQTT broker grants only QoS 0 for ", filter,
                                             ", so messages may be lost, above all while the service is away"));
      }
      return absl::OkStatus();
    } catch (const mqtt::exception& error) {
      const int reason = error.get_reason_code();
      return absl::UnavailableError(
          absl::StrCat("cannot subscribe to ", filter, ": ",
                       reason < MQTTREASONCODE_UNSPECIFIED_ERROR
                           ? error.what()
                           : "the broker refuses it (" + DescribeReason(reason) + "); check its access rules"));
    }
  }

  // False if the connection is closed or lost first, or after longer than Paho takes to give up. Throws its failure.
  bool Await(mqtt::token& token) {
    Nanos deadline = SteadyTime() + 2 * kMqttConnectTimeout;
    for (uint64_t seen = arrivals_; !token.wait_for(100ms);) {
      // The answer comes behind all the messages of QoS 0 that the session has kept, which leaving would lose.
      if (const uint64_t now = arrivals_; std::exchange(seen, now) != now) {
        if (!wanted()) return false;
        deadline = SteadyTime() + 2 * kMqttConnectTimeout;
      }
      const std::lock_guard lock(mutex_);
      if (closing_ || lost_ || SteadyTime() > deadline) return false;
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
  const Wanted wanted_;
  std::vector<Subscription> subscriptions_;  // that the session has; the keeper's own
  const Handler handler_;
  LimitedLog log_;

  // The keeper's own.
  Nanos keep_alive_ = options_.keep_alive;
  Nanos told_expiry_ = kNever;
  bool expects_session_ = persistent() && SessionWasKept(options_);
  std::optional<bool> subscribed_before_;  // unknown until a broker has answered

  std::atomic<bool> resubscribed_ = false;
  std::atomic<uint64_t> disconnects_ = 0, sessions_lost_ = 0, arrivals_ = 0;
  Publisher publisher_{options_.max_publish_rate};

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  bool ready_ = false, closing_ = false;
  std::optional<std::string> lost_;  // as OnLost was told
  Login login_;
  std::vector<Subscription> asked_for_ = subscriptions_;
  uint64_t asked_ = 0, answered_ = 0;  // count the calls of Resubscribe
  absl::Status answer_;

  std::unique_ptr<mqtt::async_client> client_;  // after all that its callbacks touch, so that it is destroyed before
  std::thread keeper_;
};

}  // namespace

void IgnoreWebProxy() {
  // Those who read both, such as libcurl, still find it.
  if (const char* proxy = std::getenv("https_proxy")) {
    setenv("HTTPS_PROXY", proxy, /*replace=*/1);
    Log(Severity::kInfo, "https_proxy does not apply to an MQTT broker; for that, set `proxy` under [mqtt]");
  }
  unsetenv("https_proxy");
  unsetenv("http_proxy");
}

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
                                                   "; write it as tcp://HOST:PORT, or with ssl, ws or wss"));
  }
}

}  // namespace tidemill
