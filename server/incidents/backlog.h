#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "incidents/status.h"
#include "incidents/stored.h"

namespace tidemill {

// The notices that wait for one receiver, in order. It gives up an incident's two notices together or not at all, so
// that the receiver never has one without the other.
class ReceiverBacklog {
 public:
  // The first this many may be on their way.
  static constexpr size_t kMostInFlight = 64;

  // `incident` is as it stands with this notice issued.
  void Add(const Notice& notice, const StoredIncident& incident);
  void SettleUpTo(uint64_t position);
  void Refuse(uint64_t position);
  // For a resolved incident that leaves the store. Its notices stay if the receiver may have had the first.
  void Abandon(const StoredIncident& incident);
  // The same for a receiver that also gets notices whose positions the incident does not keep.
  void AbandonEach(const StoredIncident& incident);

  std::vector<Notice> First(size_t most) const;
  // One that can go ahead of the first without harm to the order, to learn whether the receiver takes any at all. Each
  // `turn` gives another. Without one of another device, `or_same_device` allows one of the first's own.
  std::optional<Notice> Probe(size_t turn, bool or_same_device) const;
  // Whether the receiver has been told that `incident`, which is open, is so.
  bool Knows(const StoredIncident& incident) const;

  size_t size() const { return waiting_.size(); }
  uint64_t lost() const { return lost_; }
  void ReadStatus(Nanos now, ReceiverStatus& status) const;
  void Transfer(Archive& archive);

 private:
  std::map<uint64_t, Notice> waiting_;  // by position
  std::set<uint64_t> refused_;          // numbers of open incidents
  uint64_t delivered_ = 0, lost_ = 0;
};

}  // namespace tidemill
