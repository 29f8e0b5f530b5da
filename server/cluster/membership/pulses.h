#pragma once

#include <algorithm>
#include <map>
#include <mutex>

#include "base/clock.h"
#include "cluster/membership/roster.h"

namespace tidemill::cluster {

// A sender that waits for one worker's answers holds back its readings for all the others, whose clocks would then
// close `resample` rows too soon. So each worker says, several times within `grace`, that it is keeping up, and this
// tells when one has stopped saying so. Thread-safe.
class Pulses {
 public:
  // One that stays silent is waited for only for `patience`, after which its senders have had their errors.
  Pulses(Nanos grace, Nanos patience) : lapse_(std::max(grace / 3, kShortestLapse)), patience_(patience) {}

  // How long a hold-up may last before it counts.
  Nanos lapse() const { return lapse_; }

  void Hear(int worker, Nanos now) {
    const std::lock_guard lock(mutex_);
    heard_[worker] = now;
  }

  // One that was never heard may be of an earlier release, and one without partitions holds nobody up.
  bool AnyMissing(const Roster& roster, Nanos now) const {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(heard_, [&](const auto& each) {
      const Nanos silent = now - each.second;
      return silent > lapse_ && silent <= patience_ &&
             std::ranges::count(roster.shares, each.first, &Roster::Share::owner) > 0;
    });
  }

 private:
  static constexpr Nanos kShortestLapse = 300 * kMillisecond;

  const Nanos lapse_, patience_;
  mutable std::mutex mutex_;
  std::map<int, Nanos> heard_;  // by worker
};

}  // namespace tidemill::cluster
