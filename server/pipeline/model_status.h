#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "learn/stats.h"

namespace tidemill {

template <size_t kBounds>
struct Histogram {
  std::array<double, kBounds> bounds;             // upper, inclusive
  std::array<uint64_t, kBounds + 1> counts = {};  // each bucket's own; the last has no bound
  double sum = 0;

  void Observe(double value, uint64_t times = 1) {
    counts[std::ranges::lower_bound(bounds, value) - bounds.begin()] += times;
    sum += value * static_cast<double>(times);
  }
};

// Where time goes. `decode` runs on the transports' threads and `publish` on the delivery thread; the others add up to
// the worker's time. `rehearsal` is time that would otherwise be spent waiting.
enum class Stage { kWait, kDecode, kStaging, kCopy, kLaunch, kCompute, kScoring, kRehearsal, kPublish, kCheckpoint };
inline constexpr std::array kStageNames = {"wait",    "decode",  "staging",   "copy",    "launch",
                                           "compute", "scoring", "rehearsal", "publish", "checkpoint"};

// Counts are since the service started.
struct StorageStatus {
  std::string refusal;            // why the journal takes no samples now, if so
  bool recovering = false;        // what was journalled before the start is still being applied
  uint64_t backlog = 0;           // messages that wait in the journal for room in the queue
  uint64_t backlog_bytes = 0;     // of those that came from the broker since the start
  uint64_t journal_bytes = 0;     // written
  uint64_t journal_lost = 0;      // records that could not be read back
  uint64_t journal_unstored = 0;  // acknowledged messages that were in memory alone for a time
  uint64_t checkpoints = 0;       // written
  uint64_t checkpoint_failures = 0;
  Nanos checkpoint_time = kNoTime;  // of the newest
  uint64_t checkpoint_bytes = 0;
  double checkpoint_seconds = kMissing;
};

// One worker's part in a model that a cluster shares. Counts are since the service started.
struct ClusterStatus {
  struct Partition {
    int number = 0;
    uint64_t lag = 0;  // messages that NATS holds and the model has not answered
  };

  int worker = 0, workers = 0, partitions = 0;
  bool connected = false;
  uint64_t publish_failures = 0;  // of the connection to NATS, which all models share
  std::string obstacle;           // why the worker has not joined yet, if so
  std::vector<Partition> owned;
  int awaited = 0;  // partitions that it should own, and has not been handed yet
  uint64_t averaging_rounds = 0;
  uint64_t averaging_bytes_sent = 0, averaging_bytes_received = 0;
  uint64_t averaging_refused = 0;
};

// Samples of one device that were rejected for one reason.
struct Rejection {
  std::string device, reason;
  Nanos time = 0;  // of the last
  uint64_t count = 0;
};

// A running model at one moment. It counts at least every sample whose result has been delivered.
struct ModelStatus {
  LearnerStats learner;
  std::string failure;    // why the model has stopped working, if it has
  uint64_t position = 0;  // of the last command applied
  uint64_t changes = 0;   // commands that changed more than the idle clock, since the service started
  uint64_t received = 0;  // samples; each is in learner.samples once it has been answered
  uint64_t queue_depth = 0;
  StorageStatus storage;
  std::optional<ClusterStatus> cluster;
  std::vector<Rejection> rejections;                          // the latest few, newest first
  std::array<double, kStageNames.size()> stage_seconds = {};  // by Stage
  double parallel_seconds = 0;  // of the worker's, in work that the learner's threads can share
  // From Submit to OnDone, for each sample.
  Histogram<14> latency_seconds{{1e-4, 2.5e-4, 5e-4, 1e-3, 2e-3, 4e-3, 8e-3, 0.016, 0.032, 0.064, 0.125, 0.25, 1, 5}};
  Histogram<13> batch_size{{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 4096, 16384}};
};

}  // namespace tidemill
