#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "base/clock.h"

namespace tidemill::cpu {

// How many threads `flops` of work can keep busy for longer than it takes to wake them; at least 1.
inline int ThreadsThatPay(double flops) { return static_cast<int>(std::clamp(flops / 40e6, 1.0, 256.0)); }

// About how long one core takes over them.
inline Nanos TimeOfFlops(double flops) { return static_cast<Nanos>(flops / 100); }

// Shares out the parts of one job between the calling thread and others, which sleep while there is none. A part is
// taken with one atomic operation, and no lock. Every part runs with denormals flushed to zero.
// One thread at a time may call it.
class ThreadTeam {
 public:
  static constexpr int kMostThreads = 256;

  // `threads` and `beside_transports` are as in BackendOptions. A thread starts when it is first needed.
  explicit ThreadTeam(int threads, bool beside_transports = false);
  ~ThreadTeam();

  int size() const { return size_; }
  // Over how many threads it pays to spread work that would take one core so long; from 1 to size().
  int ThreadsFor(Nanos work) const;

  // Calls `job` once for each part below `parts`, which is at most size(), and returns when all are done. A part goes
  // to the thread of its number, whose cache then still has its data from the last job. The caller takes whatever
  // part is left, so a helper that gets no core delays nothing. `more_follows` keeps the helpers awake briefly.
  void Run(int parts, bool more_follows, absl::FunctionRef<void(int part)> job);

  // Spent in Run, in all.
  Nanos time() const { return time_; }

 private:
  // Of one part and its thread.
  struct alignas(128) Seat {
    std::atomic<uint64_t> state = 0;  // a count of the jobs that it was offered, and a Phase
    std::atomic<bool> asleep = false;
  };

  void Help(int part);
  // Does nothing unless the part is on offer.
  void TakeAndRun(int part);
  void AwaitParts(int parts);

  int size_, brief_size_;  // the second is how many may share work that is over in microseconds
  std::vector<Seat> seats_;
  std::vector<std::thread> helpers_;
  Nanos time_ = 0;

  // Written before the parts are offered, and read only by a thread that has taken one.
  alignas(128) const absl::FunctionRef<void(int)>* job_ = nullptr;
  std::atomic<bool> more_follows_ = false, stopping_ = false, caller_asleep_ = false;
  alignas(128) std::atomic<uint32_t> wakings_ = 0;  // of the caller
};

}  // namespace tidemill::cpu
