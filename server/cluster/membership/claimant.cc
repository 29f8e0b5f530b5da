#include "cluster/membership/claimant.h"

#include <algorithm>
#include <set>
#include <vector>

namespace tidemill::cluster {

bool Claimant::Answers(uint64_t session) const {
  return session != 0 && member_.nats.Request(member_.names.To(session, "ping"), "", kSecond).ok();
}

// A worker that was being removed may have been the last to start. Its count then stands only for as long as one of the
// workers beyond this one's count is there.
absl::Status Claimant::Recount(const Roster& roster) {
  const int told = member_.options.workers;
  bool stands = roster.workers <= told || !member_.seated();
  for (int worker = told; worker < roster.workers && !stands; ++worker) stands = Answers(roster.SessionOf(worker));
  count_doubted_ = stands ? kNever : std::min(count_doubted_, SteadyTime());
  if (stands || SteadyTime() - count_doubted_ < member_.options.handover_timeout) return absl::OkStatus();
  return seat_.Change([&](Roster& now) {
    if (now.revision == roster.revision) now.workers = told;
  });
}

bool Claimant::GivenUpOn(uint64_t session) {
  if (session == 0) return true;
  const Nanos asked = SteadyTime();
  if (Answers(session) || !member_.seated()) {
    silent_since_.erase(session);
    return false;
  }
  return asked - silent_since_.try_emplace(session, asked).first->second >= member_.options.handover_timeout;
}

// Takes the partitions that should be this worker's, unless their owner is running and will hand them over.
absl::Status Claimant::Claim(const Roster& roster) {
  const auto wanted = [this](const Roster& now) {
    std::vector<int> partitions;
    const std::vector<int> rightful = now.RightfulOwners();
    for (int i = 0; i < std::ssize(rightful); ++i) {
      if (rightful[i] == me_ && now.shares[i].owner != me_) partitions.push_back(i);
    }
    return partitions;
  };
  std::set<uint64_t> gone;  // sessions
  for (const int partition : wanted(roster)) gone.insert(roster.SessionOf(roster.shares[partition].owner));
  std::erase_if(silent_since_, [&](const auto& each) { return !gone.contains(each.first); });
  std::erase_if(gone, [this](uint64_t session) { return !GivenUpOn(session); });
  if (gone.empty()) return absl::OkStatus();
  return seat_.Change([&](Roster& now) {
    for (const int partition : wanted(now)) {
      const int owner = now.shares[partition].owner;
      if (now.SessionOf(owner) != 0 && !gone.contains(now.SessionOf(owner))) continue;
      if (owner != Roster::kNobody) now.seats[owner].session = 0;  // which ends it, should it wake
      now.shares[partition].owner = me_;
    }
  });
}

}  // namespace tidemill::cluster
