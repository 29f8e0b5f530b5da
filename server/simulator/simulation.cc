#include "simulator/simulation.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <thread>

#include "base/status.h"

namespace tidemill::simulator {
namespace {

constexpr double kBucketsPerE = 100;  // each is 1% wider than the one before
constexpr size_t kBuckets = 3000;     // up to three hours
constexpr auto kPatience = std::chrono::seconds(3);

}  // namespace

Simulation::Simulation(const Load& load) : load_(load), sent_at_(4 * load.in_flight), latencies_(kBuckets) {}

absl::StatusOr<Report> Simulation::Run(Link& link) {
  std::unique_lock lock(mutex_);
  start_ = last_answer_ = SteadyTime();
  lock.unlock();
  const absl::Status ran = load_.rate > 0 ? RunOnSchedule(link) : RunAsAnswered(link);
  if (ran.ok()) {
    lock.lock();
    WaitUntilInFlight(lock, 0);
    lock.unlock();
  }
  TIDEMILL_RETURN_IF_ERROR(link.Finish());
  TIDEMILL_RETURN_IF_ERROR(ran);

  lock.lock();
  report_.accepted = report_.answered - refused_;
  report_.seconds = ToSeconds(last_answer_ - start_);
  report_.latency_p50_ms = LatencyMs(0.5);
  report_.latency_p99_ms = LatencyMs(0.99);
  report_.latency_max_ms = LatencyMs(1);
  return report_;
}

Nanos Simulation::Due(uint64_t number) const {
  if (load_.rate > 0) return start_ + static_cast<Nanos>(static_cast<double>(number) / load_.rate * kSecond);
  return sent_at_[number % sent_at_.size()];
}

absl::Status Simulation::RunOnSchedule(Link& link) {
  const auto total = static_cast<uint64_t>(std::ceil(load_.rate * load_.seconds));
  for (uint64_t next = 0; next < total;) {
    std::this_thread::sleep_for(std::chrono::nanoseconds(Due(next) - SteadyTime()));
    const Nanos now = SteadyTime();
    // A rate beyond the service's must not stretch the run without end.
    if (ToSeconds(now - start_) > load_.seconds + 1) break;
    int count = 1;
    while (count < load_.batch && next + count < total && Due(next + count) <= now) ++count;
    next += count;
    {
      const std::lock_guard lock(mutex_);
      report_.sent = next;
    }
    TIDEMILL_RETURN_IF_ERROR(link.Send(count));
  }
  return absl::OkStatus();
}

absl::Status Simulation::RunAsAnswered(Link& link) {
  const int count = std::min(load_.batch, load_.in_flight);
  while (true) {
    std::unique_lock lock(mutex_);
    // Topping up a quarter at a time saves wake-ups on both sides.
    if (report_.sent + count - report_.answered > load_.in_flight &&
        !WaitUntilInFlight(lock, load_.in_flight - std::max(count, load_.in_flight / 4))) {
      return absl::OkStatus();
    }
    const Nanos now = SteadyTime();
    if (ToSeconds(now - start_) >= load_.seconds) return absl::OkStatus();
    for (int i = 0; i < count; ++i) sent_at_[report_.sent++ % sent_at_.size()] = now;
    lock.unlock();
    TIDEMILL_RETURN_IF_ERROR(link.Send(count));
  }
}

bool Simulation::WaitUntilInFlight(std::unique_lock<std::mutex>& lock, uint64_t samples) {
  awaited_ = report_.sent - std::min(samples, report_.sent);
  while (report_.answered < awaited_) {
    const uint64_t before = report_.answered;
    if (!progress_.wait_for(lock, kPatience, [&] { return report_.answered >= awaited_; }) &&
        report_.answered == before) {
      return false;
    }
  }
  return true;
}

void Simulation::OnAnswered(uint64_t first, int count) {
  const Nanos now = SteadyTime();
  std::unique_lock lock(mutex_);
  const int alike = load_.rate > 0 ? 1 : count;
  for (int i = 0; i < count; i += alike) {
    if (ToSeconds(Due(first + i) - start_) < load_.warm_up) continue;
    const auto latency = static_cast<double>(std::max<Nanos>(1, now - Due(first + i)));
    latencies_[std::min(static_cast<size_t>(std::log(latency) * kBucketsPerE), kBuckets - 1)] += alike;
  }
  last_answer_ = now;
  report_.answered += count;
  const bool wake = report_.answered >= awaited_;
  lock.unlock();
  if (wake) progress_.notify_one();
}

void Simulation::OnRefused(std::string_view outcome, std::string_view reason) {
  const std::lock_guard lock(mutex_);
  if (refused_++ == 0) report_.first_refusal.append(outcome).append(reason.empty() ? "" : ": ").append(reason);
}

uint64_t Simulation::sent() const {
  const std::lock_guard lock(mutex_);
  return report_.sent;
}

double Simulation::LatencyMs(double share) const {
  const auto timed = static_cast<double>(std::reduce(latencies_.begin(), latencies_.end()));
  uint64_t seen = 0;
  for (size_t bucket = 0; bucket < kBuckets; ++bucket) {
    seen += latencies_[bucket];
    if (seen > 0 && static_cast<double>(seen) >= share * timed) {
      return std::round(std::exp(static_cast<double>(bucket + 1) / kBucketsPerE) / 1000) / 1000;
    }
  }
  return kMissing;
}

}  // namespace tidemill::simulator
