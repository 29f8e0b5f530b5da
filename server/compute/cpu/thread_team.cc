#include "compute/cpu/thread_team.h"

#include <pthread.h>

#include <algorithm>

#include "compute/cpu/available_cores.h"
#include "compute/cpu/kernels/flush_denormals.h"

namespace tidemill::cpu {
namespace {

enum Phase : uint64_t { kDone, kOffered, kTaken, kPhases = 4 };

constexpr int kDefaultMostThreads = 64;
// The least work for a thread that is awake, and for one that takes its core from the transports.
constexpr Nanos kBriefPart = 12'000, kLongPart = 400'000;

// The phases of a step end within this of each other. After a sleep a thread starts late, which makes the others wait
// and sleep in their turn.
constexpr Nanos kWatch = 500'000;
constexpr int kLooksBeforeYielding = 200;

void Relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// False if it did not come to hold within kWatch.
template <typename Condition>
bool WatchFor(Condition condition) {
  for (int look = 0; look < kLooksBeforeYielding; ++look) {
    if (condition()) return true;
    Relax();
  }
  for (const Nanos deadline = SteadyTime() + kWatch; SteadyTime() < deadline; std::this_thread::yield()) {
    if (condition()) return true;
  }
  return false;
}

}  // namespace

ThreadTeam::ThreadTeam(int threads, bool beside_transports)
    : size_(threads > 0 ? std::min(threads, kMostThreads) : std::min(AvailableCores(), kDefaultMostThreads)),
      brief_size_(threads == 0 && beside_transports ? std::max(size_ - (size_ + 3) / 4, 1) : size_),
      seats_(size_) {}

ThreadTeam::~ThreadTeam() {
  stopping_ = true;
  for (Seat& seat : seats_) {
    seat.asleep = false;
    seat.asleep.notify_one();
  }
  for (std::thread& helper : helpers_) helper.join();
}

int ThreadTeam::ThreadsFor(Nanos work) const {
  return static_cast<int>(
      std::max(std::clamp<Nanos>(work / kBriefPart, 1, brief_size_), std::min<Nanos>(work / kLongPart, size_)));
}

void ThreadTeam::Run(int parts, bool more_follows, absl::FunctionRef<void(int)> job) {
  const Nanos began = SteadyTime();
  const FlushDenormals flush;
  while (std::ssize(helpers_) + 1 < parts) helpers_.emplace_back(&ThreadTeam::Help, this, helpers_.size() + 1);
  if (parts > 1) {
    job_ = &job;
    more_follows_.store(more_follows, std::memory_order_relaxed);
  }
  for (int part = 1; part < parts; ++part) {
    Seat& seat = seats_[part];
    seat.state += kPhases + kOffered;
    if (seat.asleep && seat.asleep.exchange(false)) seat.asleep.notify_one();
  }
  job(0);
  for (int part = parts - 1; part > 0; --part) TakeAndRun(part);
  AwaitParts(parts);
  time_ += SteadyTime() - began;
}

void ThreadTeam::TakeAndRun(int part) {
  std::atomic<uint64_t>& state = seats_[part].state;
  uint64_t seen = state.load(std::memory_order_relaxed);
  if (seen % kPhases != kOffered || !state.compare_exchange_strong(seen, seen - kOffered + kTaken)) return;
  (*job_)(part);
  state = seen - kOffered;
  if (!caller_asleep_) return;
  ++wakings_;
  wakings_.notify_one();
}

void ThreadTeam::AwaitParts(int parts) {
  int awaited = 1;
  const auto done = [&] {
    while (awaited < parts && seats_[awaited].state % kPhases == kDone) ++awaited;
    return awaited >= parts;
  };
  if (WatchFor(done)) return;
  caller_asleep_ = true;
  for (uint32_t seen = wakings_; !done(); seen = wakings_) wakings_.wait(seen);
  caller_asleep_ = false;
}

void ThreadTeam::Help(int part) {
  pthread_setname_np(pthread_self(), "team");
  const FlushDenormals flush;
  Seat& seat = seats_[part];
  uint64_t offers = 0;
  const auto is_news = [&] { return seat.state / kPhases != offers || stopping_; };
  while (!stopping_) {
    // One that comes too late for this job stays awake for the next all the same.
    offers = seat.state / kPhases;
    TakeAndRun(part);
    if (more_follows_.load(std::memory_order_relaxed) && WatchFor(is_news)) continue;
    seat.asleep = true;
    if (!is_news()) seat.asleep.wait(true);
    seat.asleep = false;
  }
}

}  // namespace tidemill::cpu
