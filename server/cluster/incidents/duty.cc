#include "cluster/incidents/duty.h"

#include <algorithm>
#include <utility>

#include "base/random.h"
#include "cluster/messages.h"

namespace tidemill::cluster {
namespace {

constexpr Nanos kSayPresentEvery = 500 * kMillisecond;
// In this time a newcomer hears of the others, and one that was delivering in its place hears of it.
constexpr Nanos kIntroduction = 2 * kSecond;
constexpr Nanos kAbsence = 5 * kSecond;

}  // namespace

void DutyRota::Tick(bool able) {
  const Nanos now = SteadyTime();
  const bool was_paused = now - std::exchange(ticked_, now) > kAbsence / 2;
  if (!able || was_paused || !member_.seated() || !member_.nats.connected()) {
    present_since_ = kNever;
    return;
  }
  present_since_ = std::min(present_since_.load(), now);
  if (now < Later(said_, kSayPresentEvery)) return;
  said_ = now;
  member_.nats.Publish(member_.names.Subject("all.present"), Encode(int32_t{member_.options.worker}));
}

void DutyRota::OnPresent(int32_t worker) {
  if (worker < member_.options.worker) heard_earlier_ = SteadyTime();
}

bool DutyRota::Delivers() const {
  const Nanos now = SteadyTime();
  return now >= Later(present_since_, kIntroduction) && now - heard_earlier_ > kAbsence;
}

IncidentDuty DutyRota::DutyOf(const Roster& roster, const std::vector<bool>& served, uint64_t replacements) const {
  const int me = member_.options.worker, partitions = member_.options.partitions;
  std::vector<bool> owns(partitions);  // by worker
  bool caught_up = true;
  for (int partition = 0; partition < partitions; ++partition) {
    const int owner = roster.shares[partition].owner;
    if (owner != Roster::kNobody) owns[owner] = true;
    if (owner == me && !served[partition]) caught_up = false;
  }

  IncidentDuty duty{.delivers = Delivers(), .epoch = Mix(replacements)};
  std::vector<bool> views(partitions);  // by worker
  for (int i = 0; i < partitions; ++i) {
    views[i] = i == me ? caught_up && owns[i] : duty.delivers && !owns[i] && roster.SessionOf(i) == 0;
    duty.epoch = Mix(duty.epoch + (served[i] ? 1 : 0) + (views[i] ? 2 : 0));
  }
  duty.answers_for = [served, views, partitions, placement = member_.placement()](const std::string& device,
                                                                                  int worker) -> bool {
    if (!device.empty()) return served[placement.Of(device)];
    return worker >= 0 && worker < partitions && views[worker];
  };
  return duty;
}

}  // namespace tidemill::cluster
