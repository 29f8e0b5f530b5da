#include "cluster/membership/roster.h"

#include <absl/strings/str_cat.h>
#include <pthread.h>

#include <algorithm>

#include "cluster/messages.h"

namespace tidemill::cluster {

Roster Roster::New(int partitions, int qos) {
  return {.cluster = RandomId(),
          .qos = qos,
          .dots_as_nats = true,
          .seats = std::vector<Seat>(partitions),
          .shares = std::vector<Share>(partitions)};
}

void Roster::Transfer(Archive& archive) {
  archive(cluster, workers, qos, training, seats, shares);
  // Only if it is set, so that workers which would place devices otherwise can read just the rosters that they may.
  if (archive.reading() ? !archive.at_end() : dots_as_nats) archive(dots_as_nats);
  archive.Require(workers >= 1 && workers <= std::ssize(shares) && seats.size() == shares.size() &&
                  std::ranges::all_of(shares, [&](const Share& share) { return share.owner < std::ssize(seats); }));
}

absl::StatusOr<Roster> ReadRoster(const Nats& nats, const Names& names, int partitions, int qos) {
  const std::string stream = names.Stream("roster");
  const absl::StatusOr<NatsMessage> message = nats.Last(stream, names.Subject("roster"));
  if (absl::IsNotFound(message.status())) {
    return absl::NotFoundError(absl::StrCat("NATS has no stream ", stream, " yet: run `tidemill nats-setup`"));
  }
  TIDEMILL_RETURN_IF_ERROR(message.status());
  Roster roster;
  if (!Decode(message->data(), roster)) {
    return absl::FailedPreconditionError(absl::StrCat("the stream ", stream, " is not one that this release can read"));
  }
  if (std::ssize(roster.shares) != partitions) {
    return absl::InvalidArgumentError(absl::StrCat(
        "`partitions` under [cluster] is ", partitions, ", but ", stream, " was set up for ", roster.shares.size(),
        ", which cannot change. Set it back, or start another cluster under another `name`"));
  }
  if (roster.qos != qos) {
    return absl::InvalidArgumentError(
        absl::StrCat("the source's `qos` is ", qos, ", but ", stream, " was set up for ", roster.qos,
                     ", which cannot change. Set it back, or start another cluster under another `name`"));
  }
  roster.revision = natsMsg_GetSequence(message->get());
  return roster;
}

RosterSeat::RosterSeat(Member& member, std::function<void(const Roster&)> on_read)
    : member_(member), on_read_(std::move(on_read)), thread_([this] { Run(); }) {}

void RosterSeat::Stop() {
  stopping_ = true;
  doorbell_.Ring();
  if (thread_.joinable()) thread_.join();
}

RosterSeat::Latest RosterSeat::latest() const {
  const std::lock_guard lock(mutex_);
  return latest_;
}

void RosterSeat::Note(Roster roster, Nanos asked) {
  const std::lock_guard lock(mutex_);
  if (latest_ && roster.revision < latest_->revision) return;
  // Others wait for twice as long before they take a silent worker's partitions.
  member_.seated_until = asked + member_.options.handover_timeout / 2;
  member_.dots_as_nats = roster.dots_as_nats;
  latest_ = std::make_shared<const Roster>(std::move(roster));
}

absl::Status RosterSeat::CheckSeat(const Roster& roster) const {
  const int me = member_.options.worker;
  if (roster.seats[me].session == member_.session) return absl::OkStatus();
  const Latest known = latest();
  if (known && known->cluster == roster.cluster && roster.revision < known->revision) {
    return absl::UnavailableError("NATS gave an old revision of the roster");
  }
  member_.seated_until = kNoTime;
  return absl::AbortedError(
      roster.seats[me].session != 0
          ? absl::StrCat("another process now runs as worker ", me)
          : absl::StrCat("worker ", me, " was silent for `handover_timeout`, and others have taken its partitions. ",
                         "Nothing is lost; start it again if it is still wanted"));
}

absl::Status RosterSeat::Replace(const Edit& edit, bool seated) {
  constexpr int kTries = 20;
  for (int tries = 0; tries < kTries; ++tries) {
    const Nanos asked = SteadyTime();
    TIDEMILL_ASSIGN_OR_RETURN(Roster roster,
                              ReadRoster(member_.nats, member_.names, member_.options.partitions, member_.source.qos));
    if (seated) TIDEMILL_RETURN_IF_ERROR(CheckSeat(roster));
    edit(roster);
    const absl::StatusOr<uint64_t> revision =
        member_.nats.Replace(member_.names.Subject("roster"), Encode(roster), roster.revision);
    if (absl::IsAborted(revision.status())) {
      Rest(static_cast<Nanos>(RandomId() % (20 * kMillisecond)));
      continue;
    }
    TIDEMILL_ASSIGN_OR_RETURN(roster.revision, revision);
    Note(std::move(roster), asked);
    member_.nats.Publish(member_.names.Subject("all.changed"), "");
    return absl::OkStatus();
  }
  return absl::UnavailableError("other workers keep changing the roster");
}

absl::Status RosterSeat::Take() {
  const auto sit = [this](Roster& roster) {
    roster.seats[member_.options.worker].session = member_.session;
    roster.workers = member_.options.workers;
  };
  return Replace(sit, /*seated=*/false);
}

absl::Status RosterSeat::Change(const Edit& edit) { return Replace(edit, /*seated=*/true); }

void RosterSeat::Refresh(std::function<void()> then) {
  if (then) tasks_.Put(std::move(then));
  doorbell_.Ring();
}

void RosterSeat::SetTraining(bool on, std::function<void(const absl::Status&)> done) {
  Refresh([this, on, done = std::move(done)] {
    const absl::Status changed = Change([on](Roster& roster) { roster.training = on; });
    if (!changed.ok()) return done(absl::UnavailableError(changed.message()));
    const Latest roster = latest();
    on_read_(*roster);
    for (const Roster::Seat& seat : roster->seats) {
      if (seat.session == 0 || seat.session == member_.session) continue;
      // One that does not answer finds out when it next reads the roster.
      member_.nats.Request(member_.names.To(seat.session, "refresh"), "", 2 * kSecond).IgnoreError();
    }
    done(absl::OkStatus());
  });
}

void RosterSeat::Poll() {
  if (absl::Status failure = member_.nats.failure(); !failure.ok()) return member_.fail(failure);
  if (!latest() || !member_.nats.connected()) return;
  const Nanos asked = SteadyTime();
  absl::StatusOr<Roster> roster =
      ReadRoster(member_.nats, member_.names, member_.options.partitions, member_.source.qos);
  const absl::Status seated = roster.ok() ? CheckSeat(*roster) : roster.status();
  if (absl::IsAborted(seated)) member_.fail(seated);
  if (!seated.ok()) return;
  Note(*std::move(roster), asked);
  on_read_(*latest());
}

void RosterSeat::Run() {
  pthread_setname_np(pthread_self(), "roster");
  for (bool last = false; !last;) {
    doorbell_.Wait(SteadyTime() + std::min(kSecond, member_.options.handover_timeout / 8));
    last = stopping_;
    const std::vector<std::function<void()>>& tasks = tasks_.TakeAll();
    if (!last) Poll();
    for (const std::function<void()>& task : tasks) task();
  }
}

}  // namespace tidemill::cluster
