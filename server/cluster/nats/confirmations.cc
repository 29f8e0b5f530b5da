#include "cluster/nats/confirmations.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <pthread.h>

#include "base/status.h"
#include "cluster/membership/member.h"
#include "cluster/nats/replies.h"

namespace tidemill::cluster {
namespace {

constexpr uint64_t kRoundsToAnswer = 5;

}  // namespace

Confirmations::Confirmations(const Nats& nats)
    : nats_(nats),
      prefix_(absl::StrCat("_INBOX.", RandomId(), ".")),
      inbox_(nats, prefix_ + "*"),
      thread_([this] { Run(); }) {}

Confirmations::~Confirmations() {
  stopping_ = true;
  inbox_.Close();
  thread_.join();
}

void Confirmations::Publish(const std::string& subject, std::string_view data, const Nats::Header& header) {
  std::unique_lock lock(mutex_);
  const uint64_t round = round_;
  ++unanswered_[round];
  lock.unlock();
  if (!nats_.Publish(subject, data, absl::StrCat(prefix_, round), header)) Settle(round);
}

bool Confirmations::Settle(uint64_t round) {
  const std::lock_guard lock(mutex_);
  const auto found = unanswered_.find(round);
  if (found == unanswered_.end()) return false;
  if (--found->second == 0) unanswered_.erase(found);
  return true;
}

void Confirmations::EndRound() {
  const std::lock_guard lock(mutex_);
  if (++round_ <= kRoundsToAnswer) return;
  if (const auto overdue = unanswered_.extract(round_ - kRoundsToAnswer - 1)) {
    nats_.CountFailures(overdue.mapped(), "NATS did not confirm that it stored a result of QoS 1");
  }
}

void Confirmations::Run() {
  pthread_setname_np(pthread_self(), "confirmations");
  for (Nanos round_ends = SteadyTime() + kSecond; !stopping_;) {
    if (SteadyTime() >= round_ends) {
      if (nats_.connected()) EndRound();  // until then, the library keeps them
      round_ends = SteadyTime() + kSecond;
    }
    const absl::StatusOr<NatsMessage> answer = inbox_.Take(round_ends - SteadyTime());
    if (absl::IsUnavailable(answer.status())) Rest(kMillisecond);
    uint64_t round = 0;
    if (!answer.ok() || !absl::SimpleAtoi(ToAbsl(answer->subject().substr(prefix_.size())), &round)) continue;
    if (Settle(round) && !ConfirmsStored(answer->data())) {
      nats_.CountFailures(1, "NATS did not store a result of QoS 1: " +
                                 (answer->data().empty() ? "no stream took it" : Quoted(answer->data())));
    }
  }
}

}  // namespace tidemill::cluster
