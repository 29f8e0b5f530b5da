#include "transport/mqtt/mqtt_transport.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <list>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <thread>
#include <utility>

#include "base/status.h"
#include "transport/mqtt/broker_connection.h"
#include "transport/mqtt/held_messages.h"
#include "transport/mqtt/model_route.h"
#include "transport/routing/topics.h"
#include "transport/sinks/mqtt_sink.h"
#include "transport/sinks/outbox.h"

namespace tidemill {
namespace {

// How long a stop waits for results that leave at a limited rate, or on the connection that samples come on.
constexpr Nanos kLastResultsTime = 5 * kSecond;
// How long a reload waits for a connection that it has opened.
constexpr Nanos kConnectingTime = 5 * kSecond;
// Messages gather in the socket for as long as a batch would wait for them, up to this.
constexpr Nanos kLongestGathering = 5 * kMillisecond;
// Held messages go to their model while more come. After so many rounds, or with so few left, the broker must wait.
constexpr int kMostReleaseRounds = 8;
constexpr size_t kFewHeldMessages = 64;

// Where the messages for a model of one name go. It outlasts the model while a reload opens that anew.
struct Lane {
  bool direct() const { return route && !(held && cut_off); }
  bool open() const { return !(held && held->full()) && (!direct() || route->open()); }

  bool Take(const BrokerConnection::Message& message) const {
    if (direct() && route->Take(message, WallTime())) return true;
    if (!held) return false;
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
    cut_off = true;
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
      route->AwaitStored();
    }
  }

  std::string name;
  ServedModel served{};
  std::unique_ptr<ModelRoute> route;  // null while there is no model
  std::vector<Subscription> subscriptions;
  std::unique_ptr<HeldMessages> held;     // null while messages go straight to the route
  std::vector<std::string> held_filters;  // of the old model and the new
  bool cut_off = false;  // whether the model's own messages are held too, and not only those of one that is expected
};

class RoutedTransport final : public MqttTransport {
 public:
  explicit RoutedTransport(const StoreOptions& store)
      : journalled_(store.journal), sync_each_(store.journal && store.sync_interval == 0) {}

  ~RoutedTransport() override {
    StopIntake();
    if (sink_ != nullptr && options_.max_publish_rate > 0) sink_->GiveUpAt(SteadyTime() + kLastResultsTime);
    outbox_.reset();
    for (const auto& connection : connections_) connection->Close();
  }

  absl::Status Add(const ServedModel& served, const BatchOptions& batch) override {
    auto route = std::make_unique<ModelRoute>(served, batch, journalled_, outbox_);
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
      if (lane.route && !lane.cut_off) {  // only one thread may use a route, and this one is about to
        const std::unique_lock lock(lanes_mutex_);
        lane.BeginHolding(sync_each_).IgnoreError();  // its file is open already
      }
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
    for (Lane& lane : lanes_) {
      lane.held_filters.clear();
      lane.cut_off = false;
    }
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
      const auto receive = [this](auto messages) { Receive(messages); };
      TIDEMILL_ASSIGN_OR_RETURN(
          std::unique_ptr<BrokerConnection> opened,
          BrokerConnection::Open(options_, std::move(subscriptions), receive, [this] { return Wanted(); }));
      reader_ = connections_.emplace_front(std::move(opened)).get();
    }
    Nanos gathering = kLongestGathering;
    for (const Lane& lane : lanes_) gathering = std::min(gathering, lane.route ? lane.route->max_delay() : kNever);
    for (const auto& connection : connections_) connection->GatherFor(gathering);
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

  // A connection that is to take no more must end, and with it the way out for results. This waits a little for a
  // moment at which none is due.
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

  void Receive(std::span<const BrokerConnection::Message> messages) {
    const std::shared_lock lock(lanes_mutex_);
    uint64_t ignored = 0;
    for (const BrokerConnection::Message& message : messages) {
      bool taken = false;
      for (const Lane& lane : lanes_) taken |= lane.Take(message);
      ignored += taken ? 0 : 1;
    }
    for (const Lane& lane : lanes_) {
      if (lane.direct()) lane.route->AwaitStored();
    }
    ignored_ += ignored;
    received_ += messages.size();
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
