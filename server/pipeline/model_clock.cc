#include "pipeline/model_clock.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

namespace tidemill {
namespace {

constexpr Nanos kShortestWait = 50 * kMillisecond;

}  // namespace

ModelClock::ModelClock(Model& model, const LearnerOptions& options)
    : model_(model),
      expiry_period_(options.device_expiry > 0 ? std::min(options.device_expiry / 16, 60 * kSecond) : kNever),
      grace_(options.grace),
      longest_wait_(
          std::clamp(std::min(expiry_period_, options.resample > 0 ? grace_ : kNever), kShortestWait, kSecond)) {}

void ModelClock::Start() {
  thread_ = std::thread([this] { Run(); });
}

void ModelClock::Stop() {
  stopping_ = true;
  doorbell_.Ring();
  if (thread_.joinable()) thread_.join();
}

void ModelClock::Run() {
  pthread_setname_np(pthread_self(), "clock");
  while (!stopping_) doorbell_.Wait(SteadyTime() + std::clamp(Tick(), kShortestWait, longest_wait_));
}

Nanos ModelClock::Tick() {
  if (sent_) return kNever;
  if (more_.exchange(false) && (kind == Kind::kExpire || model_.open_to_broker())) {
    Send(kind, kind == Kind::kExpire ? 0 : time);
    return kShortestWait;
  }
  const ModelStatus status = model_.status();
  const Nanos now = SteadyTime();
  // While samples are kept out, devices are not idle and their rows are not complete.
  if (!status.failure.empty() || status.storage.recovering || !model_.open_to_broker())
    told_ = ready_since_ = listened_ = now;
  if (status.learner.devices == 0) told_ = now;
  if (status.learner.overdue_period == kNever) listened_ = now;

  const Nanos until_rows =
      std::max(Between(WallTime(), status.learner.next_row_due), Between(now - ready_since_, grace_));
  if (now - told_ > expiry_period_) {
    Send(Kind::kExpire, now - std::exchange(told_, now));
  } else if (until_rows < 0) {
    Send(Kind::kCloseRows, WallTime());
  } else if (ready_since_ < now && status.learner.overdue_period < kNever &&
             (!checked_ || now - listened_ >= status.learner.overdue_period)) {
    checked_ = true;
    // A longer wait was no listening: the process was suspended, or the last tick stood behind a backlog.
    elapsed = std::min(now - std::exchange(listened_, now), status.learner.overdue_period + 2 * kSecond);
    Send(Kind::kCheckOverdue, WallTime());
  }
  return until_rows;
}

void ModelClock::Send(Kind what, Nanos when) {
  kind = what;
  time = when;
  sent_ = true;
  if (!model_.Submit(*this).ok()) sent_ = false;
}

void ModelClock::OnDone() {
  const bool more = status.ok() && (expired == Learner::kMostExpired || results.size() == Learner::kMostClosed);
  more_ = more;
  sent_ = false;
  if (more) doorbell_.Ring();
}

}  // namespace tidemill
