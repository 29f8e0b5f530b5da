#include "transport/mqtt/mqtt_transport.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <thread>
#include <utility>

#include "base/status.h"
#include "formats/messages/decoder_session.h"
#include "pipeline/checkpoint/checkpointer.h"
#include "store/seen_messages.h"
#include "store/session_store.h"
#include "transport/mqtt/broker_connection.h"
#include "transport/mqtt/held_messages.h"
#include "transport/routing/command_pool.h"
#include "transport/routing/topics.h"
#include "transport/sinks/mqtt_sink.h"
#include "transport/sinks/outbox.h"

namespace tidemill {
namespace {

// How long a stop waits for results that leave at a limited rate, or on the connection that samples come on.
constexpr Nanos kLastResultsTime = 5 * kSecond;
// How long a reload waits for a connection that it has opened.
constexpr Nanos kConnectingTime = 5 * kSecond;
// Held messages go to their model while more come. After so many rounds, or with so few left, the broker must wait.
constexpr int kMostReleaseRounds = 8;
constexpr size_t kFewHeldMessages = 64;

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
  // `outbox` must be there by the first message.
  Route(ServedModel served, const BatchOptions& batch, bool journalled, std::optional<Outbox>& outbox)
      : served_(std::move(served)),
        schema_(served_.model->schema()),
        batch_(batch),
        journalled_(journalled),
        outbox_(outbox) {}

  absl::Status Prepare(std::vector<Subscription>& subscriptions) {
    TIDEMILL_ASSIGN_OR_RETURN(reader_, TopicReader::Create(schema_, served_.source));
    for (const std::string& filter : reader_.filters())
      subscriptions.push_back({filter, served_.source.qos, AudienceOf(filter)});
    if (reader_.session() != nullptr && !served_.folder.empty()) {
      TIDEMILL_ASSIGN_OR_RETURN(sessions_,
                                SessionStore::Open(served_.folder, *reader_.session(), served_.traffic.session_bytes));
    }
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

  // Held messages come all at once, which is no overload. Only a journal would have room for them.
  void AwaitRoom() const {
    if (journalled_ || batch_.overload != Overload::kDrop) return;
    while (served_.model->status().queue_depth >= static_cast<uint64_t>(batch_.max_queued))
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  // False if the topic is not this model's, or the message is a retained one that it has had. Retained values known
  // ahead may be the only copy of what was published during an outage, but old ones must not replace newer ones.
  bool Take(const BrokerConnection::Message& message, Nanos arrival) {
    const auto& [topic, payload, replayed, retained] = message;
    const bool remembered = seen_ && reader_.carries_known_ahead(topic);
    if (remembered ? retained && seen_->IsLast(topic, payload) : replayed) return false;
    if (!next_) next_ = pool_.Take();
    if (!reader_.Read(topic, payload, arrival, *next_)) return false;
    const absl::Cleanup follow = [this, arrival] { FollowSession(arrival); };
    if (next_->kind == Command::Kind::kSamples && next_->samples.empty()) return false;  // of other series
    next_->route = this;
    // One that could not be read at all gets another chance, since the configuration may be mended by then.
    const auto sound = [](const KnownValues& row) { return row.problem.empty(); };
    const bool readable = payload.empty() || std::any_of(next_->known.begin(), next_->known.end(), sound);
    if (Submit(std::move(next_)) && remembered && readable) seen_->Note(topic, payload, journalled_);
    return true;
  }

  BrokerStatus::Decoding decoding() const {
    return {schema_.model, reader_.session() != nullptr ? reader_.session()->gaps() : 0, requests_};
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
  // A new model needs the retained values known ahead, and so does one that has new names for them.
  uint64_t AudienceOf(const std::string& filter) const {
    const std::string& topic = served_.source.ahead_topic;
    if (topic.empty() || TopicPattern::Parse(topic)->filter() != filter) return 0;
    return StableHash(absl::StrCat(schema_.model, "\n", absl::StrJoin(schema_.known_ahead, "\n")));
  }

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

  // The session is stored after the samples, so that a crash in between has the message read again.
  void FollowSession(Nanos arrival) {
    DecoderSession* const session = reader_.session();
    if (session == nullptr) return;
    for (;;) {
      if (!next_) next_ = pool_.Take();
      if (!reader_.ReadMore(arrival, *next_)) break;
      next_->route = this;
      Submit(std::move(next_));
    }
    if (sessions_) sessions_->Commit();
    const std::optional<DecoderSession::Request> request = session->TakeRequest(SteadyTime());
    if (request && outbox_->Add({request->topic, request->payload, /*tag=*/0}) != 0) ++requests_;
  }

  const ServedModel served_;
  const Schema& schema_;
  const BatchOptions batch_;
  const bool journalled_;
  std::optional<Outbox>& outbox_;
  TopicReader reader_;
  std::optional<SeenMessages> seen_;  // of `ahead_topic`
  std::unique_ptr<SessionStore> sessions_;
  std::atomic<uint64_t> requests_ = 0;  // that the decoder has made of senders
  LimitedLog losses_;
  CommandPool<MessageCommand> pool_{served_.traffic.idle_bytes};
  std::unique_ptr<MessageCommand> next_;  // for the next message that is this model's

  std::mutex mutex_;
  std::condition_variable queued_changed_;
  bool queued_ = false;
};

void MessageCommand::OnQueued() { route->OnQueued(); }
void MessageCommand::OnDone() { route->Recycle(std::unique_ptr<MessageCommand>(this)); }

// Where the messages for a model of one name go. It outlasts the model while a reload opens that anew.
struct Lane {
  bool open() const { return held ? !held->full() : !route || route->open(); }

  bool Take(const BrokerConnection::Message& message) const {
    if (!held) return route && route->Take(message, WallTime());
    std::string topic(message.topic);
    if (std::ranges::none_of(held_filters, [&](const std::string& filter) { return FilterCovers(filter, topic); }))
      return false;
    held->Add({std::move(topic), std::string(message.payload), WallTime(), message.replayed, message.retained});
    return true;
  }

  absl::Status BeginHolding(const std::vector<std::string>& filters, const std::string& folder, bool sync_each) {
    if (!held && !filters.empty()) {
      TIDEMILL_ASSIGN_OR_RETURN(held, HeldMessages::Open(folder, sync_each));
    }
    held_filters.insert(held_filters.end(), filters.begin(), filters.end());
    return absl::OkStatus();
  }

  // For the model that it has.
  absl::Status BeginHolding(bool sync_each) {
    std::vector<std::string> filters(subscriptions.size());
    std::ranges::transform(subscriptions, filters.begin(), &Subscription::filter);
    return BeginHolding(filters, served.folder, sync_each);
  }

  // Those that are held now. Take may run meanwhile.
  void PassHeldOn() const {
    for (size_t left = route ? held->size() : 0; left > 0; --left) {
      route->AwaitRoom();
      if (const std::optional<HeldMessages::Message> message = held->Take())
        route->Take({message->topic, message->payload, message->replayed, message->retained}, message->arrival);
    }
  }

  std::string name;
  ServedModel served{};
  std::unique_ptr<Route> route;  // null while there is no model
  std::vector<Subscription> subscriptions;
  std::unique_ptr<HeldMessages> held;     // null while messages go straight to the route
  std::vector<std::string> held_filters;  // of the old model and the new
};

class RoutedTransport final : public MqttTransport {
 public:
  explicit RoutedTransport(const StoreOptions& store)
      : journalled_(store.journal), sync_each_(store.journal && store.sync_interval == 0) {}

  ~RoutedTransport() override {
    StopIntake();
    if (sink_ != nullptr && options_.max_publish_rate > 0) sink_->GiveUpAt(SteadyTime() + kLastResultsTime);
    outbox_.reset();
    // Before either connection is destroyed, which waits for Paho's threads.
    for (const auto& connection : connections_) connection->Close();
  }

  absl::Status Add(const ServedModel& served, const BatchOptions& batch) override {
    auto route = std::make_unique<Route>(served, batch, journalled_, outbox_);
    std::vector<Subscription> subscriptions;
    TIDEMILL_RETURN_IF_ERROR(route->Prepare(subscriptions));
    WillPublish(served.output);
    publishes_ |= served.source.rebirth;
    const std::unique_lock lock(lanes_mutex_);
    Lane& lane = LaneOf(served.model->schema());
    lane.served = served;
    lane.subscriptions = std::move(subscriptions);
    if (opened_ || HeldMessages::AnyLeftIn(served.folder)) TIDEMILL_RETURN_IF_ERROR(lane.BeginHolding(sync_each_));
    lane.route = std::move(route);
    return absl::OkStatus();
  }

  absl::Status Expect(const Schema& schema, const SourceOptions& source, const std::string& folder) override {
    TIDEMILL_ASSIGN_OR_RETURN(const TopicReader reader, TopicReader::Create(schema, source));
    const std::unique_lock lock(lanes_mutex_);
    return LaneOf(schema).BeginHolding(reader.filters(), folder, sync_each_);
  }

  absl::Status Follow(const ServedModel& served) override {
    return outbox_ ? outbox_->Follow({&served, 1}) : absl::OkStatus();
  }

  absl::Status Hold(const Model& model) override {
    const std::unique_lock lock(lanes_mutex_);
    return LaneOf(model.schema()).BeginHolding(sync_each_);
  }

  void Leave(const Model& model) override {
    outbox_->Leave(model);
    const std::unique_lock lock(lanes_mutex_);
    LaneOf(model.schema()).route.reset();
  }

  void WillPublish(const OutputOptions& output) override {
    publishes_ |= !output.topic.empty() || !output.alert_topic.empty() || !output.incident_topic.empty() ||
                  !output.label_answer_topic.empty();
  }

  absl::Status Connect(const MqttOptions& options) override {
    const std::lock_guard lock(opening_);
    options_ = options;
    url_ = options.url;
    TIDEMILL_RETURN_IF_ERROR(OpenConnections());
    auto sink = std::make_unique<MqttSink>(publisher(), options.max_outbox);
    sink_ = sink.get();
    outbox_.emplace(std::move(sink));
    for (const Lane& lane : lanes_) TIDEMILL_RETURN_IF_ERROR(Follow(lane.served));
    Release();  // what a crash in a reload has left
    opened_ = true;
    return absl::OkStatus();
  }

  absl::Status Resubscribe() override {
    if (BrokerConnection* const reader = reader_) TIDEMILL_RETURN_IF_ERROR(reader->Resubscribe(Subscriptions()));
    const size_t before = connections_.size();
    TIDEMILL_RETURN_IF_ERROR(OpenConnections());
    sink_->Use(publisher());
    // So that what is published once the reload has returned is not missed.
    const Nanos deadline = SteadyTime() + kConnectingTime;
    while (connections_.size() > before && !connected() && SteadyTime() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return absl::OkStatus();
  }

  void Release() override {
    for (Lane& lane : lanes_) {
      if (!lane.held) continue;
      for (int round = 0; round < kMostReleaseRounds && lane.held->size() > kFewHeldMessages; ++round) {
        const size_t before = lane.held->size();
        lane.PassHeldOn();
        if (lane.held->size() >= before) break;  // the model is slower than the broker, so each round would be longer
      }
      const std::unique_lock lock(lanes_mutex_);
      lane.PassHeldOn();
      std::exchange(lane.held, nullptr)->Discard();
    }
    const std::unique_lock lock(lanes_mutex_);
    lanes_.remove_if([](const Lane& lane) { return !lane.route; });
    for (Lane& lane : lanes_) lane.held_filters.clear();
  }

  absl::Status UseCredentials(const MqttOptions& options) override {
    options_.username = options.username;
    options_.password = options.password;
    options_.tls = options.tls;
    for (const auto& connection : connections_) TIDEMILL_RETURN_IF_ERROR(connection->UseCredentials(options));
    return absl::OkStatus();
  }

  void StopIntake() override {
    if (!opened_ || !subscribed_ || std::exchange(stopped_, true)) return;
    if (publishes_ && writer_ == nullptr) AwaitLull();
    reader_.load()->Close();
  }

  Acknowledged PublishAcknowledged(std::span<const SinkRecord> records) override {
    if (!opened_) return {};
    std::vector<BrokerConnection::Outgoing> messages;
    messages.reserve(records.size());
    for (const SinkRecord& record : records) messages.push_back({record.address, record.payload});
    return publisher().PublishAcknowledged(messages);
  }

  BrokerStatus status() const override {
    if (!opened_) return {};
    const auto counts_of = [](const BrokerConnection* connection) {
      return connection != nullptr ? connection->counts() : BrokerConnection::Counts();
    };
    const BrokerConnection::Counts first = counts_of(reader_), second = counts_of(writer_);
    return {.url = url_,
            .connected = connected(),
            .disconnects = first.disconnects + second.disconnects,
            .received = received_,
            .ignored = ignored_,
            .published = first.published + second.published,
            .outbox_depth = outbox_->depth(),
            .outbox_dropped = outbox_->dropped() + first.lost + second.lost,
            .refused = first.refused + second.refused,
            .sessions_lost = first.sessions_lost,
            .decoding = Decoding()};
  }

 private:
  BrokerConnection& publisher() const { return writer_ != nullptr ? *writer_.load() : *reader_.load(); }

  std::vector<BrokerStatus::Decoding> Decoding() const {
    std::vector<BrokerStatus::Decoding> all;
    const std::shared_lock lock(lanes_mutex_);
    for (const Lane& lane : lanes_) {
      if (lane.route) all.push_back(lane.route->decoding());
    }
    return all;
  }

  bool connected() const {
    return (reader_ == nullptr || reader_.load()->ready()) && (writer_ == nullptr || writer_.load()->ready());
  }

  // Requires `lanes_mutex_`, alone.
  Lane& LaneOf(const Schema& schema) {
    const std::string& name = schema.model;
    const auto found = std::ranges::find(lanes_, name, &Lane::name);
    return found != lanes_.end() ? *found : lanes_.emplace_back(Lane{.name = name});
  }

  std::vector<Subscription> Subscriptions() const {
    std::vector<Subscription> all;
    for (const Lane& lane : lanes_) {
      if (lane.route) all.insert(all.end(), lane.subscriptions.begin(), lane.subscriptions.end());
    }
    return WithoutOverlap(all);
  }

  // Those that are needed and not yet open. One that is no longer needed stays until the service stops.
  absl::Status OpenConnections() {
    std::vector<Subscription> subscriptions = Subscriptions();
    const bool subscribes = !subscriptions.empty();
    if (writer_ == nullptr && publishes_ && options_.connections > 1) {
      MqttOptions publishing = options_;
      publishing.client_id += "-out";
      publishing.session_expiry = 0;
      publishing.session_file.clear();
      TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<BrokerConnection> opened, BrokerConnection::Open(publishing));
      writer_ = connections_.emplace_back(std::move(opened)).get();
    }
    if (reader_ == nullptr && (subscribes || writer_ == nullptr)) {
      const auto receive = [this](const auto& message) { Receive(message); };
      TIDEMILL_ASSIGN_OR_RETURN(
          std::unique_ptr<BrokerConnection> opened,
          BrokerConnection::Open(options_, std::move(subscriptions), receive, [this] { return Wanted(); }));
      reader_ = connections_.emplace_front(std::move(opened)).get();
    }
    subscribed_ |= subscribes;
    return absl::OkStatus();
  }

  bool Wanted() {
    if (!AwaitOpening()) return false;
    const std::shared_lock lock(lanes_mutex_);
    return std::ranges::all_of(lanes_, &Lane::open);
  }

  // Whether Connect has succeeded. No sample may come before the outbox follows the models.
  bool AwaitOpening() {
    if (opened_) return true;
    const std::lock_guard lock(opening_);
    return opened_;
  }

  // Paho acknowledges all that it is sent, so a connection that is to take no more must end, and with it the way out
  // for results. This waits a little for a moment at which none is due.
  void AwaitLull() const {
    const auto answered = [](const Lane& lane) {
      const ModelStatus status = lane.route ? lane.served.model->status() : ModelStatus();
      return status.queue_depth == 0 && status.storage.backlog == 0;
    };
    for (const Nanos deadline = SteadyTime() + kLastResultsTime; connected() && SteadyTime() < deadline;) {
      if (std::ranges::all_of(lanes_, answered) && outbox_->depth() == 0) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  void Receive(const BrokerConnection::Message& message) {
    const std::shared_lock lock(lanes_mutex_);
    bool taken = false;
    for (const Lane& lane : lanes_) taken |= lane.Take(message);
    if (!taken) ++ignored_;
    ++received_;
  }

  const bool journalled_, sync_each_;
  MqttOptions options_;
  std::string url_;
  bool publishes_ = false, subscribed_ = false, stopped_ = false;
  // The owner's thread takes it alone to change the lanes, and never calls a connection meanwhile.
  mutable std::shared_mutex lanes_mutex_;
  std::list<Lane> lanes_;
  std::list<std::unique_ptr<BrokerConnection>> connections_;
  // There is a writer only if publishing has a connection of its own. Once Connect has succeeded there is one or both.
  std::atomic<BrokerConnection*> reader_ = nullptr, writer_ = nullptr;
  MqttSink* sink_ = nullptr;  // the outbox's
  std::optional<Outbox> outbox_;
  std::mutex opening_;
  std::atomic<bool> opened_ = false;
  std::atomic<uint64_t> received_ = 0, ignored_ = 0;
};

}  // namespace

std::unique_ptr<MqttTransport> MqttTransport::Create(const StoreOptions& store) {
  return std::make_unique<RoutedTransport>(store);
}

}  // namespace tidemill
