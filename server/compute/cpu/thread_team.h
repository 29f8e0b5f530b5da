#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "base/clock.h"

namespace tidemill::cpu {

// About how long one core takes over so many operations of matrix products.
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
  // While the caller cannot keep up, it has a helper even if that leaves the transports no core of their own.
  void Hurry(bool hurried) { hurried_ = hurried; }
  // Over how many threads it pays to spread work that would take one core so long; from 1 to size().
  int ThreadsFor(Nanos work) const;

  // Calls `job` once for each part below `parts`, which is from 1 to size(), and returns when all are done. A part goes
  // to the thread of its number, whose cache then still has its data from the last job. The caller takes whatever
  // part is left, so a helper that gets no core delays nothing, and no part may wait for another. If helpers lose their
  // cores in mid-part for longer than they have saved, the caller works alone for a while.
  // `more_follows` keeps the helpers awake briefly, which is worth it unless the caller is about to wait.
  void Run(int parts, bool more_follows, absl::FunctionRef<void(int part)> job);

  // Spent in Run, in all.
  Nanos time() const { return time_; }

 private:
  using Job = absl::FunctionRef<void(int)>;

  // Of one part and its thread.
  struct alignas(128) Seat {
    std::atomic<uint64_t> state = 0;  // a count of the jobs that it was offered, and a Phase
    const Job* job = nullptr;         // set before the offer, and read only by the thread that takes it
    std::atomic<bool> more_follows = false, stopping = false;
    std::atomic<uint32_t> helper_asleep = 0, caller_asleep = 0;  // futexes
  };

  void StartHelpers(int count);
  void ShareOut(int parts, bool more_follows, const Job& job, Nanos began);
  // Returns for how long the part's helper was off its core meanwhile.
  Nanos Await(int part);
  static void Help(Seat& seat, int part, Nanos watch);
  // False unless the part was on offer.
  static bool TakeAndRun(Seat& seat, int part);

  int size_, brief_size_;  // the second is how many may share work that is over in microseconds
  Nanos watch_;            // for how long a helper looks out for the next job
  std::vector<Seat> seats_;
  std::vector<std::thread> helpers_;  // of the parts from 1 on
  bool may_start_helpers_ = true, hurried_ = false;
  Nanos time_ = 0;
  Nanos credit_;  // the time that helpers have lately saved, less what their stalls have cost
  Nanos alone_until_ = 0;
};

}  // namespace tidemill::cpu
