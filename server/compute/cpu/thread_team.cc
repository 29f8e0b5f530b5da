#include "compute/cpu/thread_team.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <system_error>

#include "compute/cpu/available_cores.h"
#include "compute/cpu/kernels/flush_denormals.h"

namespace tidemill::cpu {
namespace {

enum Phase : uint64_t { kDone, kOffered, kTaken, kPhases = 4 };

constexpr int kDefaultMostThreads = 64;
// The least work for a thread that is awake, and for one that takes its core from the transports.
constexpr Nanos kBriefPart = 5'000, kLongPart = 400'000;

// The jobs of a busy learner follow each other within this. After a sleep a thread starts late, which makes the others
// wait and sleep in their turn.
constexpr Nanos kWatch = 500'000, kWatchBesideTransports = 50'000;
// How often a caller that waits checks that the helper is running.
constexpr Nanos kCheckEvery = 25'000;
constexpr int kLooksBetweenYields = 200;

// So much of stalls is forgiven to helpers that are otherwise useful. Beyond it, each is followed by a multiple of its
// length without them.
constexpr Nanos kMostCredit = 20'000'000, kLongestAlone = 100'000'000;
constexpr int kAloneForEachStall = 16;

void Relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Takes a few microseconds at most.
template <typename Condition>
bool LookFor(Condition condition) {
  for (int look = 0; look < kLooksBetweenYields; ++look) {
    if (condition()) return true;
    Relax();
  }
  return false;
}

// libstdc++'s atomic wait keeps one table for all addresses, in which every seat would fall on the same entry.
template <typename Condition>
void SleepUntil(Condition condition, std::atomic<uint32_t>& asleep) {
  for (asleep = 1; !condition(); asleep = 1) syscall(SYS_futex, &asleep, FUTEX_WAIT_PRIVATE, 1, nullptr);
  asleep = 0;
}

// Call it after making the sleeper's condition hold.
void Wake(std::atomic<uint32_t>& asleep) {
  if (asleep != 0 && asleep.exchange(0) != 0) syscall(SYS_futex, &asleep, FUTEX_WAKE_PRIVATE, 1);
}

Nanos CpuTimeOf(std::thread& thread) {
  clockid_t clock = 0;
  timespec time{};
  if (pthread_getcpuclockid(thread.native_handle(), &clock) == 0) clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

}  // namespace

ThreadTeam::ThreadTeam(int threads, bool beside_transports)
    : size_(threads > 0 ? std::min(threads, kMostThreads) : std::min(AvailableCores(), kDefaultMostThreads)),
      brief_size_(threads == 0 && beside_transports ? std::max(size_ - (size_ + 3) / 4, 1) : size_),
      watch_(beside_transports ? kWatchBesideTransports : kWatch),
      seats_(size_),
      credit_(kMostCredit) {}

ThreadTeam::~ThreadTeam() {
  for (Seat& seat : seats_) {
    seat.stopping = true;
    Wake(seat.helper_asleep);
  }
  for (std::thread& helper : helpers_) helper.join();
}

int ThreadTeam::ThreadsFor(Nanos work) const {
  const int brief_size = hurried_ ? std::max(brief_size_, std::min(size_, 2)) : brief_size_;
  return static_cast<int>(
      std::max(std::clamp<Nanos>(work / kBriefPart, 1, brief_size), std::min<Nanos>(work / kLongPart, size_)));
}

void ThreadTeam::Run(int parts, bool more_follows, Job job) {
  const FlushDenormals flush;
  StartHelpers(parts - 1);
  const Nanos began = SteadyTime();
  if (parts > 1 && began >= alone_until_) {
    ShareOut(parts, more_follows, job, began);
  } else {
    for (int part = 0; part < parts; ++part) job(part);
  }
  time_ += SteadyTime() - began;
}

void ThreadTeam::StartHelpers(int count) {
  while (may_start_helpers_ && std::ssize(helpers_) < count) {
    const int part = static_cast<int>(helpers_.size()) + 1;
    try {
      helpers_.emplace_back(Help, std::ref(seats_[part]), part, watch_);
    } catch (const std::system_error&) {
      may_start_helpers_ = false;  // such as at a limit on tasks; the caller takes the parts that are left
    }
  }
}

void ThreadTeam::ShareOut(int parts, bool more_follows, const Job& job, Nanos began) {
  for (int part = 1; part < parts; ++part) {
    Seat& seat = seats_[part];
    seat.job = &job;
    seat.more_follows.store(more_follows, std::memory_order_relaxed);
    seat.state += kPhases + kOffered;
    Wake(seat.helper_asleep);
  }
  job(0);
  const Nanos one_part = SteadyTime() - began;
  for (int part = parts - 1; part > 0; --part) {
    if (!TakeAndRun(seats_[part], part)) credit_ += one_part;
  }
  credit_ = std::min(credit_, kMostCredit);
  for (int part = 1; part < parts; ++part) credit_ -= Await(part);
  if (credit_ >= 0) return;
  alone_until_ = SteadyTime() + std::min(-credit_ * kAloneForEachStall, kLongestAlone);
  credit_ = 0;
}

bool ThreadTeam::TakeAndRun(Seat& seat, int part) {
  uint64_t seen = seat.state.load(std::memory_order_relaxed);
  if (seen % kPhases != kOffered || !seat.state.compare_exchange_strong(seen, seen - kOffered + kTaken)) return false;
  (*seat.job)(part);
  seat.state = seen - kOffered;
  Wake(seat.caller_asleep);
  return true;
}

Nanos ThreadTeam::Await(int part) {
  Seat& seat = seats_[part];
  const auto done = [&] { return seat.state % kPhases == kDone; };
  const auto done_soon = [&] {
    for (const Nanos until = SteadyTime() + kCheckEvery; SteadyTime() < until;) {
      if (LookFor(done)) return true;
    }
    return false;
  };
  if (done() || done_soon()) return 0;

  // The caller does not yield, which could cost it a whole time slice. If the helper is not running it sleeps, and so
  // offers its own core.
  std::thread& helper = helpers_[part - 1];
  const Nanos began = SteadyTime(), worked_before = CpuTimeOf(helper);
  const auto stalled = [&] { return SteadyTime() - began - (CpuTimeOf(helper) - worked_before); };
  while (!done_soon()) {
    if (stalled() < kCheckEvery / 2 && SteadyTime() - began < watch_) continue;
    SleepUntil(done, seat.caller_asleep);
    return std::max<Nanos>(stalled(), 0);
  }
  return 0;
}

void ThreadTeam::Help(Seat& seat, int part, Nanos watch) {
  pthread_setname_np(pthread_self(), "team");
  const FlushDenormals flush;
  uint64_t offers = 0;
  const auto is_news = [&] { return seat.state / kPhases != offers || seat.stopping; };
  // Any other thread that wants this core gets it at the next yield.
  const auto news_soon = [&] {
    for (const Nanos until = SteadyTime() + watch; SteadyTime() < until; std::this_thread::yield()) {
      if (LookFor(is_news)) return true;
    }
    return false;
  };
  while (!seat.stopping) {
    // One that comes too late for this job stays awake for the next all the same.
    offers = seat.state / kPhases;
    TakeAndRun(seat, part);
    if (!seat.more_follows.load(std::memory_order_relaxed) || !news_soon()) SleepUntil(is_news, seat.helper_asleep);
  }
}

}  // namespace tidemill::cpu
