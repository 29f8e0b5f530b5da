#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace tidemill::cpu {

// How many threads `flops` of work can keep busy for longer than it takes to wake them; at least 1.
int ThreadsThatPay(double flops);

// The cores that this process may run on.
int AvailableCores();

// Shares out the parts of one job between the calling thread and size() - 1 others, which sleep between steps.
class ThreadTeam {
 public:
  explicit ThreadTeam(int size);
  ~ThreadTeam();

  int size() const { return static_cast<int>(helpers_.size()) + 1; }

  // Calls `job` once for each part below `parts` and returns when all are done. The caller takes whatever part no
  // other thread has, so a helper that gets no core delays nothing. `more_follows` keeps the helpers awake briefly.
  void Run(int parts, bool more_follows, absl::FunctionRef<void(int part)> job);

 private:
  void Help();
  // Runs parts until none is left to take.
  void Work(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  const absl::FunctionRef<void(int)>* job_ = nullptr;
  bool more_follows_ = false;
  bool stopping_ = false;
  int untaken_ = 0;
  // Changed under the mutex; atomic so that a thread can watch them before it goes to sleep.
  std::atomic<uint64_t> jobs_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::vector<std::thread> helpers_;
};

}  // namespace tidemill::cpu
