#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <map>

#include "cluster/membership/member.h"
#include "cluster/membership/roster.h"

namespace tidemill::cluster {

// Decides when other workers are gone, and changes the roster to go on without them.
class Claimant {
 public:
  Claimant(const Member& member, RosterSeat& seat) : member_(member), me_(member.options.worker), seat_(seat) {}

  absl::Status Recount(const Roster& roster);
  absl::Status Claim(const Roster& roster);
  // An outage shows nothing of how many workers there are.
  void NoteOutage() { count_doubted_ = kNever; }

 private:
  bool Answers(uint64_t session) const;
  bool GivenUpOn(uint64_t session);

  const Member& member_;
  const int me_;
  RosterSeat& seat_;
  std::map<uint64_t, Nanos> silent_since_;  // by session, of workers that have a partition which should be this one's
  Nanos count_doubted_ = kNever;            // no worker beyond its own count has answered since
};

}  // namespace tidemill::cluster
