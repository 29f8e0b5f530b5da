#include "cluster/nats/stream_reader.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace tidemill::cluster {
namespace {

constexpr int kBatch = 512;
// NATS disconnects a client for which 64 MB wait, and all of a worker's readers share one connection.
constexpr int kBatchBytes = 256 << 10;
constexpr Nanos kRequestLife = 2 * kSecond;
constexpr Nanos kSilence = kRequestLife + 2 * kSecond;
constexpr Nanos kSurveyEvery = 5 * kSecond;
constexpr Nanos kLongerThanAnElection = 15 * kSecond;

}  // namespace

Puller::Puller(const Nats& nats, const std::string& stream, const std::string& consumer)
    : nats_(nats), subject_(absl::StrCat("$JS.API.CONSUMER.MSG.NEXT.", stream, ".", consumer)), inbox_(nats) {}

absl::StatusOr<Delivered> Puller::Next(Nanos patience, bool redeliveries) {
  const Nanos deadline = SteadyTime() + patience;
  while (true) {
    if (asked_ == 0) {
      asked_ = large_ ? 1 : kBatch;
      const int bytes = std::exchange(large_, large_ && redeliveries) ? 0 : kBatchBytes;
      nats_.Publish(
          subject_,
          absl::StrCat(R"({"batch":)", asked_, R"(,"max_bytes":)", bytes, R"(,"expires":)", kRequestLife, "}"),
          inbox_.subject());
      silent_at_ = SteadyTime() + kSilence;
    }
    absl::StatusOr<NatsMessage> message = inbox_.Take(deadline - SteadyTime());
    if (absl::IsDeadlineExceeded(message.status()) && SteadyTime() < silent_at_) return message.status();

    jsMsgMetaData* about = nullptr;
    if (message.ok() && natsMsg_GetReply(message->get()) != nullptr &&
        natsMsg_GetMetaData(&about, message->get()) == NATS_OK) {
      const Owned<jsMsgMetaData, jsMsgMetaData_Destroy> owned(about);
      --asked_;
      silent_at_ = SteadyTime() + kSilence;
      return Delivered{.message = *std::move(message),
                       .sequence = about->Sequence.Stream,
                       .turn = about->Sequence.Consumer,
                       .pending = about->NumPending,
                       .again = about->NumDelivered > 1,
                       .time = about->Timestamp};
    }
    asked_ = 0;
    // The request has expired, or has had its bytes.
    const std::string_view code = message.ok() ? message->header("Status") : "";
    large_ = large_ || code == "409";
    if (code != "408" && code != "409") return absl::UnavailableError("no answer from " + subject_);
  }
}

absl::Status StreamReader::Survey() {
  TIDEMILL_ASSIGN_OR_RETURN(extent_, nats_.Extent(stream_));
  end_ = std::max(end_.value_or(0), extent_.last);
  return absl::OkStatus();
}

absl::Status StreamReader::Open() {
  const Nanos short_since = std::exchange(short_since_, kNever);
  TIDEMILL_RETURN_IF_ERROR(Survey());
  if (extent_.last + 1 < next_ && sparse_) next_ = 1;
  if (extent_.last + 1 < next_) {
    const std::string why = absl::StrCat("the stream ", stream_, " ends at message ", extent_.last, ", but ", next_ - 1,
                                         " have been read from it");
    // A leader that has just been elected may still be applying its log.
    short_since_ = std::min(short_since, SteadyTime());
    if (SteadyTime() - short_since_ > kLongerThanAnElection) {
      failure_ = absl::DataLossError(why +
                                     ". If that is still so after a restart, go on from the workers' checkpoints with "
                                     "a new `name` under [cluster]");
    }
    return absl::UnavailableError(why);
  }
  if (extent_.first > next_) lost_ += extent_.first - std::exchange(next_, extent_.first);

  // The last consumer brought nothing. It may have met a subject that breaks the connection which carries it.
  if (std::exchange(opened_at_, 0) == next_ && extent_.last >= next_ && !sparse_) {
    singly_to_ = std::min(extent_.last, next_ + kBatch);
    return absl::OkStatus();
  }

  jsConsumerConfig config;
  jsConsumerConfig_Init(&config);
  config.DeliverPolicy = js_DeliverByStartSequence;
  config.OptStartSeq = next_;
  config.AckPolicy = js_AckNone;
  config.InactiveThreshold = 15 * kSecond;
  config.Replicas = 1;
  config.MemoryStorage = true;
  jsConsumerInfo* info = nullptr;
  const natsStatus status = js_AddConsumer(&info, nats_.jetstream(), stream_.c_str(), &config, nullptr, nullptr);
  const Owned<jsConsumerInfo, jsConsumerInfo_Destroy> owned(info);
  TIDEMILL_RETURN_IF_ERROR(Checked(status, "read the stream " + stream_));
  puller_.emplace(nats_, stream_, info->Name);
  opened_at_ = next_;
  turn_ = 0;
  quiet_since_ = SteadyTime();
  return absl::OkStatus();
}

// The consumer may sit on a replica that has stopped following its leader.
void StreamReader::CheckIdle() {
  if (SteadyTime() - quiet_since_ < kSurveyEvery) return;
  quiet_since_ = SteadyTime();
  if (end_ >= next_) return puller_.reset();
  Survey().IgnoreError();
}

// Through the API, which is slow but carries any subject.
std::optional<Delivered> StreamReader::GetNext() {
  natsMsg* message = nullptr;
  if (js_GetMsg(&message, nats_.jetstream(), stream_.c_str(), next_, nullptr, nullptr) != NATS_OK) {
    singly_to_ = 0;
    return std::nullopt;
  }
  return Delivered{.message = NatsMessage(message), .sequence = next_++, .time = natsMsg_GetTime(message)};
}

std::optional<Delivered> StreamReader::Next(Nanos patience) {
  if (next_ <= singly_to_) return GetNext();
  if (!puller_) {
    if (!nats_.connected()) {
      short_since_ = kNever;  // the next leader gets its full time
    } else if (const absl::Status opened = Open(); !opened.ok()) {
      log_(Severity::kWarning, [&] { return Message(opened); });
    }
    if (!puller_) Rest(patience);
    return std::nullopt;
  }
  absl::StatusOr<Delivered> got = puller_->Next(patience);
  if (absl::IsDeadlineExceeded(got.status())) {
    CheckIdle();
    return std::nullopt;
  }
  // Only the stream's leader can say that a message is gone: a replica may simply lack it.
  if (!got.ok() || got->turn != ++turn_ || (got->sequence > next_ && !sparse_ && !extent_.holes)) {
    puller_.reset();
    return std::nullopt;
  }
  quiet_since_ = SteadyTime();
  if (got->sequence < next_) return std::nullopt;  // the replica was behind when the consumer was made
  lost_ += got->sequence - next_;
  next_ = got->sequence + 1;
  end_ = std::max(end_.value_or(0), got->sequence + got->pending);
  return *std::move(got);
}

}  // namespace tidemill::cluster
