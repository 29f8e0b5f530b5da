#include "incidents/courier.h"

#include <absl/strings/str_cat.h>
#include <pthread.h>

#include <algorithm>
#include <utility>

namespace tidemill {
namespace {

using Failure = Receipt::Failure;

constexpr Nanos kFirstPause = 100 * kMillisecond, kLongestAskedPause = 300 * kSecond;
constexpr Nanos kLastRound = kSecond;
constexpr Nanos kRetryResending = 5 * kSecond;
// An answer such as 403 or 500 may be about one notice or about all. A notice is given up only once it has failed, time
// after time, while others were taken. That needs more proof for a receiver that may be failing at random.
constexpr int kTriesBeforeProbing = 3, kDeniedStrikes = 2, kErredStrikes = 10, kTriesBeforeOvertaking = 20;

}  // namespace

Courier::Courier(std::string model, std::string name, std::unique_ptr<IncidentReceiver> receiver, IncidentStore& store)
    : model_(std::move(model)),
      name_(std::move(name)),
      receiver_(std::move(receiver)),
      traits_(receiver_->traits()),
      store_(store),
      thread_([this] { Run(); }) {}

Courier::~Courier() {
  BeginStop();
  thread_.join();
}

void Courier::Wake(bool delivers, bool news) {
  if (delivers_.exchange(delivers) != delivers || news) doorbell_.Ring();
}

void Courier::BeginStop() {
  stop_at_ = std::min(stop_at_.load(), SteadyTime() + kLastRound);
  doorbell_.Ring();
}

void Courier::ReadStatus(ReceiverStatus& status) const {
  const std::lock_guard lock(mutex_);
  status.failures = failures_;
  if (delivers_) status.failure = failure_;
}

void Courier::Run() {
  pthread_setname_np(pthread_self(), "courier");
  while (!cancelled()) {
    const bool stopping = stop_at_ != kNever, delivers = delivers_;
    const Nanos now = SteadyTime();
    if (delivers && !stopping && now >= resend_at_) Resend();
    if (delivers && now >= retry_at_ && SendBacklog()) continue;
    if (stopping) return;
    doorbell_.Wait(delivers ? std::min(resend_at_, retry_at_ > now ? retry_at_ : kNever) : kNever);
  }
}

Receipt Courier::Send(std::span<const Notice> notices) {
  return receiver_->Send(notices, [this] { return cancelled(); });
}

bool Courier::SendBacklog() {
  std::vector<Notice> notices = store_.Read([this](const IncidentBook& book) {
    const ReceiverBacklog* const backlog = book.BacklogOf(name_);
    return backlog == nullptr ? std::vector<Notice>() : backlog->First(ReceiverBacklog::kMostInFlight);
  });
  if (notices.empty()) return false;
  const Notice& first = notices.front();
  if (std::exchange(position_, first.position) != first.position) tries_ = strikes_ = 0;
  // Alone, so that the failure is known to be its own.
  const size_t count = tries_ > 0 ? 1 : notices.size();
  const Receipt receipt = Send({notices.data(), count});
  if (receipt.taken > 0) {
    NoteSuccess();
    Settle(notices[receipt.taken - 1].position, /*refused=*/false);
    if (receipt.failure == Failure::kNone) return true;
    position_ = notices[receipt.taken].position;
    tries_ = strikes_ = 0;
  }
  if (cancelled()) return true;
  NoteFailure(receipt);

  const int enough = receipt.failure == Failure::kDenied ? kDeniedStrikes : kErredStrikes;
  if (count == 1 &&
      (receipt.failure == Failure::kRefused || (receipt.failure != Failure::kAway && strikes_ >= enough))) {
    Log(Severity::kError, absl::StrCat("model ", model_, " gives up delivering incident ", Quoted(first.record.id),
                                       " to ", name_, ": ", receipt.why, receipt.detail));
    Settle(first.position, /*refused=*/true);
    return true;
  }
  ++tries_;
  if (receipt.failure == Failure::kRefused) return true;
  if (tries_ >= kTriesBeforeProbing && TakesOthers(receipt.failure)) ++strikes_;
  const Nanos pause = std::min(kFirstPause << std::min(tries_ - 1, 16), traits_.longest_pause);
  retry_at_ = SteadyTime() + std::max(pause, std::min(receipt.retry_after, kLongestAskedPause));
  return true;
}

// The probe stays in the backlog, and is sent again in its turn.
bool Courier::TakesOthers(Failure failure) {
  if (failure == Failure::kAway) return false;
  const bool or_same_device = failure == Failure::kDenied || tries_ >= kTriesBeforeOvertaking;
  const std::optional<Notice> probe = store_.Read([&](const IncidentBook& book) {
    const ReceiverBacklog* const backlog = book.BacklogOf(name_);
    return backlog == nullptr ? std::nullopt : backlog->Probe(tries_ - kTriesBeforeProbing - strikes_, or_same_device);
  });
  return probe && Send({&*probe, 1}).taken == 1;
}

// Nothing else is sent meanwhile, so no incident is said to be open after it was said to be resolved.
void Courier::Resend() {
  resend_at_ = Later(SteadyTime(), traits_.resend_interval);
  if (traits_.resend_interval == kNever) return;
  const std::vector<Notice> firing = store_.Read([this](const IncidentBook& book) { return book.Firing(name_); });
  for (std::span<const Notice> rest = firing; !rest.empty() && stop_at_ == kNever;) {
    const std::span<const Notice> some = rest.first(std::min(rest.size(), ReceiverBacklog::kMostInFlight));
    const Receipt receipt = Send(some);
    receipt.failure == Failure::kNone ? NoteSuccess() : NoteFailure(receipt);
    if (receipt.failure == Failure::kAway) {
      resend_at_ = SteadyTime() + std::min(traits_.resend_interval, kRetryResending);
      return;
    }
    rest = rest.subspan(receipt.failure == Failure::kNone ? receipt.taken : some.size());
  }
}

void Courier::Settle(uint64_t position, bool refused) {
  const uint64_t ticket = store_.Queue(change::Settle{name_, position, refused});
  while (!store_.Await(ticket, SteadyTime() + kFirstPause) && !cancelled()) {
  }
}

void Courier::NoteFailure(const Receipt& receipt) {
  log_(Severity::kWarning, [&] {
    return absl::StrCat("model ", model_, " cannot deliver incidents to ", name_, ": ", receipt.why, receipt.detail);
  });
  const std::lock_guard lock(mutex_);
  ++failures_;
  failure_ = receipt.why;
}

void Courier::NoteSuccess() {
  const std::lock_guard lock(mutex_);
  failure_.clear();
}

}  // namespace tidemill
