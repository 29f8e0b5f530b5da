#include "transport/mqtt/mqtt_transport.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "base/status.h"
#include "pipeline/checkpoint/checkpointer.h"
#include "store/seen_messages.h"
#include "transport/mqtt/broker_connection.h"
#include "transport/routing/command_pool.h"
#include "transport/routing/topics.h"
#include "transport/sinks/mqtt_sink.h"
#include "transport/sinks/outbox.h"

namespace tidemill {
namespace {

class Route;

struct MessageCommand final : Command {
  void OnQueued() override;
  void OnDone() override;

  Route* route = nullptr;
  size_t footprint = 0;
};

// One model's source topics. Messages come in on the connection's thread, and are done on the model's delivery thread.
class Route final {
 public:
  Route(ServedModel served, bool journalled)
      : served_(std::move(served)), schema_(served_.model->schema()), journalled_(journalled) {}

  absl::Status Prepare(std::vector<Subscription>& subscriptions) {
    TIDEMILL_ASSIGN_OR_RETURN(reader_, TopicReader::Create(schema_, served_.source));
    for (const std::string& filter : reader_.filters()) subscriptions.push_back({filter, served_.source.qos});
    if (served_.source.ahead_topic.empty() || served_.folder.empty()) return absl::OkStatus();
    const Checkpointer* const checkpointer = served_.model->checkpointer();
    const std::vector<Checkpoint> stored = checkpointer ? checkpointer->List() : std::vector<Checkpoint>();
    TIDEMILL_ASSIGN_OR_RETURN(SeenMessages seen,
                              SeenMessages::Open(served_.folder, StableHash(absl::StrJoin(schema_.known_ahead, "\n")),
                                                 stored.empty() ? kNoTime : stored.back().header.time));
    seen_.emplace(std::move(seen));
    return absl::OkStatus();
  }

  bool open() const { return !reader_.in_use() || served_.model->open_to_broker(); }

  // False if the topic is not this model's, or the message is a retained one that it has had. Retained values known
  // ahead may be the only copy of what was published during an outage, but old ones must not replace newer ones.
  bool Take(const BrokerConnection::Message& message) {
    const auto& [topic, payload, replayed, retained] = message;
    const bool remembered = seen_ && reader_.carries_known_ahead(topic);
    if (remembered ? retained && seen_->IsLast(topic, payload) : replayed) return false;
    if (!next_) next_ = pool_.Take();
    if (!reader_.Read(topic, payload, WallTime(), *next_)) return false;
    next_->route = this;
    // One that could not be read at all gets another chance, since the configuration may be mended by then.
    const auto sound = [](const KnownValues& row) { return row.problem.empty(); };
    const bool readable = payload.empty() || std::any_of(next_->known.begin(), next_->known.end(), sound);
    if (Submit(std::move(next_)) && remembered && readable) seen_->Note(topic, payload, journalled_);
    return true;
  }

  void OnQueued() {
    const std::lock_guard lock(mutex_);
    queued_ = true;
    queued_changed_.notify_one();
  }

  void Recycle(std::unique_ptr<MessageCommand> command) {
    const size_t bytes = Footprint(schema_, command->weight());
    pool_.Return(std::move(command), bytes);
  }

 private:
  // Returns once the command is in the journal or, with none, in the queue. Until then the message is not acknowledged
  // and no other is read. False if the model did not take it.
  bool Submit(std::unique_ptr<MessageCommand> command) {
    MessageCommand* sent = command.release();  // until OnDone
    const absl::StatusOr<Admission> admission = served_.model->Submit(*sent);
    if (!admission.ok()) {
      command.reset(sent);
      LogLostMessage(losses_, schema_, admission.status());
    } else if (*admission == Admission::kSpooled) {
      Recycle(std::unique_ptr<MessageCommand>(sent));
    } else if (*admission == Admission::kWaiting) {
      std::unique_lock lock(mutex_);
      queued_changed_.wait(lock, [this] { return queued_; });
      queued_ = false;
    }
    return admission.ok();
  }

  const ServedModel served_;
  const Schema& schema_;
  const bool journalled_;
  TopicReader reader_;
  std::optional<SeenMessages> seen_;  // of `ahead_topic`
  LimitedLog losses_;
  CommandPool<MessageCommand> pool_;
  std::unique_ptr<MessageCommand> next_;  // for the next message that is this model's

  std::mutex mutex_;
  std::condition_variable queued_changed_;
  bool queued_ = false;
};

void MessageCommand::OnQueued() { route->OnQueued(); }
void MessageCommand::OnDone() { route->Recycle(std::unique_ptr<MessageCommand>(this)); }

class RoutedTransport final : public MqttTransport {
 public:
  ~RoutedTransport() override {
    StopIntake();
    outbox_.reset();
    routes_.clear();
    // Before either connection is destroyed, which waits for Paho's threads.
    if (publisher_) publisher_->Close();
  }

  absl::Status Add(const ServedModel& served, bool journalled) {
    models_.push_back(served);
    routes_.push_back(std::make_unique<Route>(served, journalled));
    return routes_.back()->Prepare(subscriptions_);
  }

  void WillPublish() override { publishes_ = true; }

  absl::Status Connect(const MqttOptions& options) override {
    url_ = options.url;
    MqttOptions publishing = options;
    publishing.client_id += "-out";
    publishing.session_expiry = 0;
    TIDEMILL_ASSIGN_OR_RETURN(publisher_, BrokerConnection::Open(publishing));
    outbox_.emplace(std::make_unique<MqttSink>(*publisher_, options.max_outbox));
    TIDEMILL_RETURN_IF_ERROR(outbox_->Follow(models_));
    const auto receive = [this](const auto& message) { Receive(message); };
    const auto wanted = [this] { return std::ranges::all_of(routes_, &Route::open); };
    TIDEMILL_ASSIGN_OR_RETURN(subscriber_,
                              BrokerConnection::Open(options, WithoutOverlap(subscriptions_), receive, wanted));
    opened_ = true;
    return absl::OkStatus();
  }

  void StopIntake() override {
    if (subscriber_) subscriber_->Close();
  }

  size_t PublishAcknowledged(std::span<const SinkRecord> records) override {
    if (!opened_) return 0;
    std::vector<BrokerConnection::Outgoing> messages;
    messages.reserve(records.size());
    for (const SinkRecord& record : records) messages.push_back({record.address, record.payload});
    return publisher_->PublishAcknowledged(messages);
  }

  BrokerStatus status() const override {
    if (!opened_) return {};
    const BrokerConnection::Counts sent = publisher_->counts();
    return {.url = url_,
            .connected = subscriber_->ready() && publisher_->ready(),
            .disconnects = subscriber_->counts().disconnects + sent.disconnects,
            .received = received_,
            .ignored = ignored_,
            .published = sent.published,
            .outbox_depth = outbox_->depth(),
            .outbox_dropped = outbox_->dropped() + sent.lost};
  }

 private:
  void Receive(const BrokerConnection::Message& message) {
    bool taken = false;
    for (const auto& route : routes_) taken |= route->Take(message);
    if (!taken) ++ignored_;
    ++received_;
  }

  std::string url_;
  bool publishes_ = false;
  std::vector<ServedModel> models_;
  std::vector<Subscription> subscriptions_;
  std::vector<std::unique_ptr<Route>> routes_;
  std::unique_ptr<BrokerConnection> publisher_, subscriber_;
  std::optional<Outbox> outbox_;
  std::atomic<bool> opened_ = false;
  std::atomic<uint64_t> received_ = 0, ignored_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MqttTransport>> MqttTransport::Create(const std::vector<ServedModel>& models,
                                                                     bool journalled) {
  auto transport = std::make_unique<RoutedTransport>();
  for (const ServedModel& served : models) TIDEMILL_RETURN_IF_ERROR(transport->Add(served, journalled));
  return transport;
}

}  // namespace tidemill
