#include "compute/cpu/thread_team.h"

#include <sched.h>

#include <algorithm>
#include <chrono>

#include "compute/cpu/kernels/flush_denormals.h"

namespace tidemill::cpu {
namespace {

// About 0.4 ms of one core. The default model's step is below two of these, and so leaves the other cores to the
// transports.
constexpr double kFlopsPerThread = 40e6;

// The phases of a step end within this of each other. After a sleep a thread starts late, which makes the others wait
// and sleep in their turn.
constexpr std::chrono::microseconds kWatch(500);

template <typename Condition>
void WatchFor(std::unique_lock<std::mutex>& lock, Condition condition) {
  if (condition()) return;
  lock.unlock();
  const auto deadline = std::chrono::steady_clock::now() + kWatch;
  // Blocking on the mutex, which the other thread may still hold, would be a sleep too.
  while (std::chrono::steady_clock::now() < deadline) {
    if (condition() && lock.try_lock()) return;
    std::this_thread::yield();
  }
  lock.lock();
}

}  // namespace

int ThreadsThatPay(double flops) { return static_cast<int>(std::clamp(flops / kFlopsPerThread, 1.0, 256.0)); }

int AvailableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

ThreadTeam::ThreadTeam(int size) {
  for (int i = 1; i < size; ++i) helpers_.emplace_back([this] { Help(); });
}

ThreadTeam::~ThreadTeam() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadTeam::Run(int parts, bool more_follows, absl::FunctionRef<void(int)> job) {
  if (parts == 1) return job(0);
  std::unique_lock lock(mutex_);
  job_ = &job;
  more_follows_ = more_follows;
  unfinished_ = parts;
  untaken_ = parts;
  ++jobs_;
  for (int i = 1; i < parts; ++i) posted_.notify_one();
  Work(lock);
  const auto done = [this] { return unfinished_ == 0; };
  WatchFor(lock, done);
  finished_.wait(lock, done);
}

void ThreadTeam::Help() {
  const FlushDenormals flush;
  std::unique_lock lock(mutex_);
  uint64_t seen = 0;
  const auto is_news = [&] { return jobs_ != seen; };
  while (true) {
    posted_.wait(lock, [&] { return stopping_ || is_news(); });
    if (stopping_) return;
    // One that comes too late for this job stays awake for the next all the same.
    seen = jobs_;
    Work(lock);
    if (more_follows_) WatchFor(lock, is_news);
  }
}

void ThreadTeam::Work(std::unique_lock<std::mutex>& lock) {
  while (untaken_ > 0) {
    const int part = --untaken_;
    const absl::FunctionRef<void(int)> job = *job_;
    lock.unlock();
    job(part);
    lock.lock();
    if (--unfinished_ == 0) finished_.notify_one();
  }
}

}  // namespace tidemill::cpu
