#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "cluster/membership/roster.h"
#include "pipeline/incident_keeper.h"

namespace tidemill::cluster {

// Decides one worker's IncidentDuty. The roster goes on showing a worker that was killed, so each worker keeps saying
// that it is there, and the first of those delivers. Thread-safe.
class DutyRota {
 public:
  explicit DutyRota(const Member& member) : member_(member) {}

  // Call it a few times a second, from one thread. `able` is false once the worker is stopping.
  void Tick(bool able);
  void OnPresent(int32_t worker);

  // The worker answers for the devices of the partitions that are `served`, and for its own view of the fleet. The one
  // that delivers also answers for the views of workers that have left for good.
  IncidentDuty DutyOf(const Roster& roster, const std::vector<bool>& served, uint64_t replacements) const;

 private:
  bool Delivers() const;

  const Member& member_;
  Nanos said_ = kNoTime, ticked_ = SteadyTime();
  std::atomic<Nanos> present_since_ = kNever;
  std::atomic<Nanos> heard_earlier_ = 0;  // a worker with a lower number
};

}  // namespace tidemill::cluster
