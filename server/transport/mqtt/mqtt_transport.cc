#include "transport/mqtt/mqtt_transport.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "base/status.h"
#include "formats/messages/decoder_session.h"
#include "pipeline/checkpoint/checkpointer.h"
#include "store/seen_messages.h"
#include "store/session_store.h"
#include "transport/mqtt/broker_connection.h"
#include "transport/routing/command_pool.h"
#include "transport/routing/topics.h"
#include "transport/sinks/mqtt_sink.h"
#include "transport/sinks/outbox.h"

namespace tidemill {
namespace {

// How long a stop waits for results that leave at a limited rate, or on the connection that samples come on.
constexpr Nanos kLastResultsTime = 5 * kSecond;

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
  Route(ServedModel served, bool journalled, std::optional<Outbox>& outbox)
      : served_(std::move(served)), schema_(served_.model->schema()), journalled_(journalled), outbox_(outbox) {}

  absl::Status Prepare(std::vector<Subscription>& subscriptions) {
    TIDEMILL_ASSIGN_OR_RETURN(reader_, TopicReader::Create(schema_, served_.source));
    for (const std::string& filter : reader_.filters()) subscriptions.push_back({filter, served_.source.qos});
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

  // False if the topic is not this model's, or the message is a retained one that it has had. Retained values known
  // ahead may be the only copy of what was published during an outage, but old ones must not replace newer ones.
  bool Take(const BrokerConnection::Message& message) {
    const auto& [topic, payload, replayed, retained] = message;
    const bool remembered = seen_ && reader_.carries_known_ahead(topic);
    if (remembered ? retained && seen_->IsLast(topic, payload) : replayed) return false;
    if (!next_) next_ = pool_.Take();
    if (!reader_.Read(topic, payload, WallTime(), *next_)) return false;
    const absl::Cleanup follow = [this] { FollowSession(); };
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
  void FollowSession() {
    DecoderSession* const session = reader_.session();
    if (session == nullptr) return;
    for (;;) {
      if (!next_) next_ = pool_.Take();
      if (!reader_.ReadMore(WallTime(), *next_)) break;
      next_->route = this;
      Submit(std::move(next_));
    }
    if (sessions_) sessions_->Commit();
    const std::optional<DecoderSession::Request> request = session->TakeRequest(SteadyTime());
    if (request && outbox_->Add({request->topic, request->payload, /*tag=*/0}) != 0) ++requests_;
  }

  const ServedModel served_;
  const Schema& schema_;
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

class RoutedTransport final : public MqttTransport {
 public:
  ~RoutedTransport() override {
    StopIntake();
    if (paced_sink_ != nullptr) paced_sink_->GiveUpAt(SteadyTime() + kLastResultsTime);
    outbox_.reset();
    if (connection_) connection_->Close();
    routes_.clear();
    // Before either connection is destroyed, which waits for Paho's threads.
    if (second_) second_->Close();
  }

  absl::Status Add(const ServedModel& served, bool journalled) {
    models_.push_back(served);
    const OutputOptions& output = served.output;
    publishes_ |= !output.topic.empty() || !output.alert_topic.empty() || !output.label_answer_topic.empty();
    publishes_ |= served.source.rebirth;
    routes_.push_back(std::make_unique<Route>(served, journalled, outbox_));
    return routes_.back()->Prepare(subscriptions_);
  }

  void WillPublish() override { publishes_ = true; }

  absl::Status Connect(const MqttOptions& options) override {
    const std::lock_guard lock(opening_);
    url_ = options.url;
    MqttOptions publishing = options;
    publishing.client_id += "-out";
    publishing.session_expiry = 0;
    publishing.session_file.clear();
    const bool apart = publishes_ && options.connections > 1;
    if (apart && !subscriptions_.empty()) {
      TIDEMILL_ASSIGN_OR_RETURN(second_, BrokerConnection::Open(publishing));
    }
    const auto receive = [this](const auto& message) { Receive(message); };
    const auto wanted = [this] { return AwaitOpening() && std::ranges::all_of(routes_, &Route::open); };
    TIDEMILL_ASSIGN_OR_RETURN(connection_, BrokerConnection::Open(apart && !second_ ? publishing : options,
                                                                  WithoutOverlap(subscriptions_), receive, wanted));
    auto sink = std::make_unique<MqttSink>(publisher(), options.max_outbox);
    if (options.max_publish_rate > 0) paced_sink_ = sink.get();
    outbox_.emplace(std::move(sink));
    TIDEMILL_RETURN_IF_ERROR(outbox_->Follow(models_));
    opened_ = true;
    return absl::OkStatus();
  }

  void StopIntake() override {
    if (!opened_ || subscriptions_.empty() || std::exchange(stopped_, true)) return;
    if (publishes_ && !second_) AwaitLull();
    connection_->Close();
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
    const BrokerConnection::Counts first = connection_->counts(), sent = publisher().counts();
    std::vector<BrokerStatus::Decoding> decoding;
    decoding.reserve(routes_.size());
    for (const auto& route : routes_) decoding.push_back(route->decoding());
    return {.url = url_,
            .connected = connection_->ready() && publisher().ready(),
            .disconnects = first.disconnects + (second_ ? sent.disconnects : 0),
            .received = received_,
            .ignored = ignored_,
            .published = sent.published,
            .outbox_depth = outbox_->depth(),
            .outbox_dropped = outbox_->dropped() + sent.lost,
            .refused = sent.refused,
            .sessions_lost = first.sessions_lost,
            .decoding = std::move(decoding)};
  }

 private:
  BrokerConnection& publisher() const { return second_ ? *second_ : *connection_; }

  // Whether Connect has succeeded. No sample may come before the outbox follows the models.
  bool AwaitOpening() {
    if (opened_) return true;
    const std::lock_guard lock(opening_);
    return opened_;
  }

  // Paho acknowledges all that it is sent, so a connection that is to take no more must end, and with it the way out
  // for results. This waits a little for a moment at which none is due.
  void AwaitLull() const {
    const auto answered = [](const ServedModel& served) {
      const ModelStatus status = served.model->status();
      return status.queue_depth == 0 && status.storage.backlog == 0;
    };
    for (const Nanos deadline = SteadyTime() + kLastResultsTime; connection_->ready() && SteadyTime() < deadline;) {
      if (std::ranges::all_of(models_, answered) && outbox_->depth() == 0) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  void Receive(const BrokerConnection::Message& message) {
    bool taken = false;
    for (const auto& route : routes_) taken |= route->Take(message);
    if (!taken) ++ignored_;
    ++received_;
  }

  std::string url_;
  bool publishes_ = false, stopped_ = false;
  std::vector<ServedModel> models_;
  std::vector<Subscription> subscriptions_;
  std::vector<std::unique_ptr<Route>> routes_;
  std::unique_ptr<BrokerConnection> second_;  // only if publishing has a connection of its own
  std::unique_ptr<BrokerConnection> connection_;
  MqttSink* paced_sink_ = nullptr;  // the outbox's, if its rate is limited
  std::optional<Outbox> outbox_;
  std::mutex opening_;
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
