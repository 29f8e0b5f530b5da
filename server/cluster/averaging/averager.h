#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <span>
#include <thread>
#include <vector>

#include "cluster/membership/member.h"
#include "cluster/membership/roster.h"
#include "cluster/nats/stream_reader.h"
#include "pipeline/worker.h"

namespace tidemill::cluster {

// The options of one worker. Workers that average divide a step's windows, so that each takes as many steps as one
// process would: the mean of weights that have each had an nth of the steps has come only an nth of the way.
LearnerOptions ShareOf(LearnerOptions options, const ClusterOptions& cluster);

// One worker's dense weights at the start of a round.
struct Contribution {
  void Transfer(Archive& archive) { archive(worker, session, shape, round, generation, learnt, weights); }

  int32_t worker = 0;
  uint64_t session = 0, shape = 0;
  int64_t round = 0;        // the wall time, in intervals
  uint64_t generation = 0;  // rounds of averaging behind them
  uint64_t learnt = 0;      // samples, since the round before
  std::vector<float> weights;
};

struct Merger {
  std::vector<float> mean;    // empty if nobody has learnt anything
  std::vector<float> change;  // to add to the worker's weights; empty if there is none
  uint64_t generation = 0;    // theirs, after that
  int refused = 0;
  bool outcast = false;  // the worker's own were refused, so it should keep nothing of them
  bool laggard = false;  // another's were refused for being stale
};

// The mean of `own` and `others`, weighted by samples learnt, without those that are unusable, stale or diverged.
//
// Each of n workers has seen an nth of the samples, so their mean alone would advance more slowly than one process.
// The change therefore leads beyond it, by 1 - 1/n (0.75 at most) of the way that it has come from any `last_mean`.
Merger Merge(const Contribution& own, std::span<const Contribution> others, std::span<const float> last_mean = {});

// The stream keeps every worker's last weights for good, and a process that starts reads them all.
bool IsRecent(const Contribution& given, int64_t round, Nanos interval);

// Requires a `change`.
absl::Status Apply(const Merger& merger, Weights& learner);

// The thread that keeps workers' weights together. Rounds start by the wall clock, so all publish at about one moment.
// Each then adds to its weights the mean less what it published, so the learning that went on meanwhile is kept.
class Averager {
 public:
  Averager(Member& member, Worker& worker, const RosterSeat& seat);
  ~Averager() { Stop(); }

  void Stop();
  void ReadStatus(ClusterStatus& status) const;

 private:
  void Run();
  // Until `deadline`, a SteadyTime, or until `enough` others have been heard from in `round`.
  void Listen(Nanos deadline, int64_t round, int64_t enough);
  absl::Status ReadOwn(Contribution& own);
  absl::Status Publish(Contribution own);
  absl::Status Round(const Roster& roster);

  Member& member_;
  Worker& worker_;
  const RosterSeat& seat_;
  const uint64_t shape_;
  StreamReader stream_;
  std::map<int, Contribution> heard_;  // by worker, since the last round
  LearnerStats before_;
  std::vector<float> last_mean_;
  bool laggard_ = false, diverged_ = false;
  LimitedLog log_{60 * kSecond};

  std::atomic<uint64_t> rounds_ = 0, sent_ = 0, received_ = 0, refused_ = 0;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace tidemill::cluster
