#pragma once

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "base/status.h"
#include "formats/messages/decoder_session.h"
#include "pipeline/checkpoint/checkpointer.h"
#include "store/seen_messages.h"
#include "store/session_store.h"
#include "transport/mqtt/broker_connection.h"
#include "transport/routing/command_pool.h"
#include "transport/routing/topics.h"
#include "transport/sinks/outbox.h"

namespace tidemill {

class ModelRoute;

struct MessageCommand final : Command {
  void OnQueued() override;
  void OnDone() override;

  ModelRoute* route = nullptr;
  size_t footprint = 0;
};

// One model's source topics. Messages come in on the connection's thread, and are done on the model's delivery thread.
class ModelRoute final {
 public:
  // `outbox` must be there by the first message.
  ModelRoute(ServedModel served, const BatchOptions& batch, bool journalled, std::optional<Outbox>& outbox)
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
  //
  // The message may be acknowledged only once AwaitStored has returned.
  bool Take(const BrokerConnection::Message& message, Nanos arrival) {
    const auto& [topic, payload, replayed, retained, waited] = message;
    const bool remembered = seen_ && reader_.carries_known_ahead(topic);
    if (remembered ? retained && seen_->IsLast(topic, payload) : replayed) return false;
    if (!next_) next_ = pool_.Take();
    if (!reader_.Read(topic, payload, arrival, *next_)) return false;
    const absl::Cleanup follow = [this, arrival] { FollowSession(arrival); };
    if (next_->kind == Command::Kind::kSamples && next_->samples.empty()) return false;  // of other series
    next_->route = this;
    next_->waited = waited;
    next_->stored_later = !remembered && reader_.session() == nullptr;  // what is noted of those must follow them
    // One that could not be read at all gets another chance, since the configuration may be mended by then.
    const auto sound = [](const KnownValues& row) { return row.problem.empty(); };
    const bool readable = payload.empty() || std::any_of(next_->known.begin(), next_->known.end(), sound);
    if (Submit(std::move(next_)) && remembered && readable) seen_->Note(topic, payload, journalled_);
    return true;
  }

  void AwaitStored() const { served_.model->AwaitStored(); }
  // For how long its messages may wait for each other.
  Nanos max_delay() const { return reader_.in_use() ? batch_.max_delay : kNever; }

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

  // With no journal, it waits for room in the queue, and no other message is read meanwhile. False if the model did not
  // take it.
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
      next_->stored_later = false;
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

inline void MessageCommand::OnQueued() { route->OnQueued(); }
inline void MessageCommand::OnDone() { route->Recycle(std::unique_ptr<MessageCommand>(this)); }

}  // namespace tidemill
