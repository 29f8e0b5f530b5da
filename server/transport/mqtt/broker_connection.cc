#include "transport/mqtt/broker_connection.h"

#include <absl/strings/str_cat.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <random>
#include <thread>

#include "base/log.h"
#include "base/status.h"
#include "transport/mqtt/conversation.h"
#include "transport/mqtt/handshake.h"
#include "transport/mqtt/pacing.h"
#include "transport/mqtt/publisher.h"

namespace tidemill {
namespace {

constexpr Nanos kLookEvery = 500 * kMillisecond;

struct Login {
  static absl::StatusOr<Login> Of(const MqttOptions& options) {
    TIDEMILL_ASSIGN_OR_RETURN(std::string password, options.password.given() ? options.password.Read() : "");
    if (std::max(password.size(), options.username.size()) <= mqtt::kMostStringBytes)
      return Login{options, std::move(password)};
    return absl::InvalidArgumentError("the user name or password for the MQTT broker is longer than 65,535 bytes");
  }

  MqttOptions options;
  std::string password;
};

// Its thread holds one Conversation after another.
class KeptConnection final : public BrokerConnection {
 public:
  KeptConnection(Login login, std::vector<Subscription> subscriptions, Handler handler, Wanted wanted)
      : options_(login.options),
        wanted_(std::move(wanted)),
        subscriptions_(std::move(subscriptions)),
        handler_(std::move(handler)),
        login_(std::move(login)) {}

  ~KeptConnection() override { Close(); }

  absl::Status Start() {
    if (!waiter_.ok()) return absl::ResourceExhaustedError("there is no file descriptor left for the MQTT connection");
    thread_ = std::thread([this] { KeepConnected(); });
    return absl::OkStatus();
  }

  bool ready() const override {
    const std::lock_guard lock(mutex_);
    return ready_ && !closing_;
  }

  Counts counts() const override {
    Counts counts = publisher_.counts();
    counts.disconnects = disconnects_;
    counts.sessions_lost = sessions_lost_;
    return counts;
  }

  void GatherFor(Nanos length) override { gathering_ = length; }

  size_t Publish(std::span<const Outgoing> messages, Nanos patience) override {
    return publisher_.Publish(messages, patience);
  }

  Acknowledged PublishAcknowledged(std::span<const Outgoing> messages) override {
    return publisher_.PublishAcknowledged(messages);
  }

  absl::Status Resubscribe(std::vector<Subscription> subscriptions) override {
    std::unique_lock lock(mutex_);
    asked_for_ = std::move(subscriptions);
    const uint64_t number = ++asked_;
    waiter_.Wake();
    changed_.wait(lock, [&] { return answered_ == number || !ready_; });
    return ready_ ? answer_ : absl::OkStatus();
  }

  absl::Status UseCredentials(const MqttOptions& options) override {
    TIDEMILL_ASSIGN_OR_RETURN(Login given, Login::Of(options));
    const std::lock_guard lock(mutex_);
    login_.options.username = options.username;
    login_.options.tls = options.tls;
    login_.password = std::move(given.password);
    return absl::OkStatus();
  }

  void Close() override {
    publisher_.Close();
    if (closing_.exchange(true)) return;
    waiter_.Wake();
    if (thread_.joinable()) thread_.join();
  }

 private:
  Login login() const {
    const std::lock_guard lock(mutex_);
    return login_;
  }

  void SetReady(bool ready) {
    const std::lock_guard lock(mutex_);
    ready_ = ready;
    changed_.notify_all();
  }

  bool wanted() const { return !closing_ && (!wanted_ || wanted_()); }
  bool persistent() const { return options_.session_expiry > 0 && !subscriptions_.empty(); }

  void Receive(std::span<Message> messages) const {
    for (Message& message : messages) message.replayed = message.retained && resubscribed_;
    if (handler_) handler_(messages);
  }

  // Returns false, at once, if the connection is closing.
  bool RestFor(Nanos length) const {
    for (const Nanos end = SteadyTime() + length; !closing_ && SteadyTime() < end;) waiter_.Wait(-1, 0, end);
    return !closing_;
  }

  void KeepConnected() {
    pthread_setname_np(pthread_self(), "mqtt");
    ReconnectBackoff backoff(std::random_device{}());
    for (Nanos pause = 0; RestFor(pause);) {
      pause = kLookEvery;
      if (!wanted()) continue;
      Conversation talk(publisher_, waiter_, std::bind_front(&KeptConnection::Receive, this),
                        [this] { return wanted(); });
      const absl::Status connected = Connect(talk);
      const Nanos began = SteadyTime();
      const bool left = connected.ok() && Stay(talk);
      if (!connected.ok() && !closing_)
        log_(Severity::kWarning, [&] { return tidemill::Message(connected) + "; trying again"; });
      pause = backoff.After(left ? ReconnectBackoff::kSteady : SteadyTime() - began);
    }
  }

  absl::Status Connect(Conversation& talk) {
    const Login now = login();
    if (const absl::Status begun = talk.Begin(now.options, now.password); !begun.ok()) {
      return absl::UnavailableError(
          absl::StrCat("cannot connect to the MQTT broker at ", options_.url, ": ", begun.message()));
    }
    CheckSession(talk.session_present(), talk.terms());
    resubscribed_ = subscribed_before_.value_or(false);
    const auto await = [&](absl::FunctionRef<bool()> done) { return talk.Await(done); };
    absl::Status status =
        publisher_.Attach(talk.socket(), talk.terms(), await, talk.health())
            ? AdjustSubscriptions(talk, /*all=*/true)
            : absl::UnavailableError("the MQTT broker has again ended the connection at the same message");
    if (!status.ok()) {
      disconnects_ += talk.health().ok() ? 0 : 1;
      return status;
    }
    // Not yet `resubscribed_`: this subscription's retained messages are still on their way.
    subscribed_before_ = true;
    expects_session_ = persistent();
    NoteSession(options_, expects_session_);
    publisher_.Resume();
    return absl::OkStatus();
  }

  // Serves a connection for as long as it lasts. Returns whether it was our choice to end it.
  bool Stay(Conversation& talk) {
    Log(Severity::kInfo, absl::StrCat("connected to the MQTT broker at ", options_.url, " as ", options_.client_id));
    SetReady(talk.health().ok());
    // Counted in looks, which wait while the handler runs, since no acknowledgement is read meanwhile.
    Nanos unanswered = 0, look = SteadyTime() + kLookEvery;
    while (talk.health().ok() && wanted()) {
      if (answered_ != asked_) {
        const absl::Status adjusted = AdjustSubscriptions(talk, /*all=*/false);
        if (!adjusted.ok()) Log(Severity::kWarning, tidemill::Message(adjusted));
        continue;
      }
      talk.Turn(look, gathering_);
      if (SteadyTime() < look) continue;
      look = SteadyTime() + kLookEvery;
      unanswered = publisher_.Stalled() ? unanswered + kLookEvery : 0;
      if (unanswered <= 2 * talk.keep_alive()) continue;
      talk.Lose(absl::UnavailableError(
          "it acknowledges nothing that is published; if it limits the rate, set `max_publish_rate` under [mqtt]"));
    }
    const bool lost = !talk.health().ok();
    disconnects_ += lost ? 1 : 0;
    publisher_.Detach();
    SetReady(false);
    if (lost) {
      Log(Severity::kWarning,
          absl::StrCat("lost the connection ", options_.client_id, " to the MQTT broker: ", talk.health().message()));
    } else if (!closing_) {  // a client that merely stopped reading would still be sent messages of QoS 0
      Log(Severity::kWarning, "leaving the MQTT broker, which is to keep the messages until there is room for them");
    }
    return !lost;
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
  absl::Status AdjustSubscriptions(Conversation& talk, bool all) {
    std::unique_lock lock(mutex_);
    const std::vector<Subscription> wanted = asked_for_;
    const uint64_t number = asked_;
    lock.unlock();
    absl::Status status;
    for (const Subscription& each : wanted) {
      if (!status.ok() || (!all && std::ranges::count(subscriptions_, each) > 0)) continue;
      if (!all) resubscribed_ = true;  // a model that has had a retained message must not take it again
      status = Subscribe(talk, each);
      if (!status.ok()) continue;
      std::erase_if(subscriptions_, [&](const Subscription& had) { return had.filter == each.filter; });
      subscriptions_.push_back(each);
    }
    // If one stays, its messages are only passed over, and the next connection tries again.
    std::erase_if(subscriptions_, [&](const Subscription& had) {
      return status.ok() && std::ranges::count(wanted, had.filter, &Subscription::filter) == 0 && talk.Unsubscribe(had);
    });
    lock.lock();
    answered_ = number;
    answer_ = status;
    changed_.notify_all();
    return status;
  }

  static absl::Status Subscribe(Conversation& talk, const Subscription& subscription) {
    const std::string filter = Quoted(subscription.filter), cannot = absl::StrCat("cannot subscribe to ", filter, ": ");
    const std::optional<Conversation::Answer> answer = talk.Subscribe(subscription);
    if (!answer) {
      return absl::UnavailableError(
          cannot +
          (talk.health().ok() ? "no answer" : "the broker ended the connection: " + tidemill::Message(talk.health())));
    }
    if (answer->code >= mqtt::kFirstFailure) {
      return absl::UnavailableError(
          absl::StrCat(cannot, "the broker refuses it (", answer->reason, "); check its access rules"));
    }
    if (answer->code < subscription.qos) {
      Log(Severity::kWarning, absl::StrCat("the MQTT broker grants only QoS 0 for ", filter,
                                           ", so messages may be lost, above all while the service is away"));
    }
    return absl::OkStatus();
  }

  const MqttOptions options_;
  const Wanted wanted_;
  std::vector<Subscription> subscriptions_;  // that the session has; the thread's own
  const Handler handler_;
  const SocketWaiter waiter_;
  LimitedLog log_;

  // The thread's own.
  Nanos told_expiry_ = kNever;
  bool expects_session_ = persistent() && SessionWasKept(options_);
  std::optional<bool> subscribed_before_;  // unknown until a broker has answered
  bool resubscribed_ = false;

  std::atomic<bool> closing_ = false;
  std::atomic<Nanos> gathering_ = 0;
  std::atomic<uint64_t> disconnects_ = 0, sessions_lost_ = 0;
  Publisher publisher_{options_.max_publish_rate, [this] { waiter_.Wake(); }};

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  bool ready_ = false;
  Login login_;
  std::vector<Subscription> asked_for_ = subscriptions_;
  std::atomic<uint64_t> asked_ = 0, answered_ = 0;  // count the calls of Resubscribe
  absl::Status answer_;

  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BrokerConnection>> BrokerConnection::Open(const MqttOptions& options,
                                                                         std::vector<Subscription> subscriptions,
                                                                         Handler handler, Wanted wanted) {
  TIDEMILL_RETURN_IF_ERROR(mqtt::BrokerAddress::Parse(options.url).status());
  TIDEMILL_RETURN_IF_ERROR(options.tls.Check());
  TIDEMILL_ASSIGN_OR_RETURN(Login login, Login::Of(options));
  auto connection = std::make_unique<KeptConnection>(std::move(login), std::move(subscriptions), std::move(handler),
                                                     std::move(wanted));
  TIDEMILL_RETURN_IF_ERROR(connection->Start());
  return connection;
}

}  // namespace tidemill
