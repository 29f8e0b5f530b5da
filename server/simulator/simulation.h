#pragma once

#include <absl/status/statusor.h>

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/sample.h"

namespace tidemill::simulator {

struct Load {
  double seconds = 10;
  double warm_up = 0;  // the first seconds, whose samples are left out of the latencies
  // Samples a second, sent on schedule whether or not earlier ones are answered. With 0, a sample is sent as soon as
  // fewer than `in_flight` are unanswered.
  double rate = 0;
  int in_flight = 4096;
  int batch = 256;  // the most samples sent at once
};

struct Report {
  uint64_t sent = 0, answered = 0, accepted = 0;
  double seconds = 0;  // from the start to the last answer
  // With a rate, from the time that a sample was due, so a sender that is held up hides nothing. Accurate to 1%.
  double latency_p50_ms = kMissing, latency_p99_ms = kMissing, latency_max_ms = kMissing;
  std::string first_refusal;  // what became of the first sample that was not accepted
};

// Carries a fleet's samples to the service, and tells the Simulation of each answer.
class Link {
 public:
  virtual ~Link() = default;
  // Sends the fleet's next `count` samples.
  virtual absl::Status Send(int count) = 0;
  // On return, no more answers are reported.
  virtual absl::Status Finish() = 0;
};

// Paces a link and times the answers.
class Simulation {
 public:
  explicit Simulation(const Load& load);

  absl::StatusOr<Report> Run(Link& link);

  // For the samples numbered from `first`, which were sent together or are one. Thread-safe, as are the next two.
  void OnAnswered(uint64_t first, int count);
  // Before OnAnswered, for each sample that was not accepted.
  void OnRefused(std::string_view outcome, std::string_view reason);
  uint64_t sent() const;

 private:
  Nanos Due(uint64_t number) const;
  absl::Status RunOnSchedule(Link& link);
  absl::Status RunAsAnswered(Link& link);
  // False if the service answers nothing for some seconds.
  bool WaitUntilInFlight(std::unique_lock<std::mutex>& lock, uint64_t samples);
  double LatencyMs(double share) const;

  const Load load_;
  mutable std::mutex mutex_;
  std::condition_variable progress_;
  Nanos start_ = 0, last_answer_ = 0;
  uint64_t awaited_ = 0;  // the sender sleeps until this many are answered
  uint64_t refused_ = 0;
  Report report_;
  std::vector<Nanos> sent_at_;       // without a rate: a ring, by sample number
  std::vector<uint64_t> latencies_;  // counts, by the logarithm of the latency
};

}  // namespace tidemill::simulator
