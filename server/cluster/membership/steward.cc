#include "cluster/membership/steward.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <pthread.h>

#include <algorithm>

#include "cluster/membership/copies.h"
#include "store/frames.h"

namespace tidemill::cluster {
namespace {

constexpr Nanos kLastCommitTime = 20 * kSecond;
// Samples wait this long for the fleet's values known ahead, without which they lose only accuracy.
constexpr Nanos kFleetPatience = 10 * kSecond;

absl::Status NoReplacing() {
  return absl::FailedPreconditionError(
      "a worker of a cluster cannot roll back or load a checkpoint: it has only some of the devices, and averaging "
      "would undo the change. To start from checkpoints, put them in the workers' data_dir and use a new `name` under "
      "[cluster]");
}

// Trying again would not help.
bool IsFatal(const absl::Status& status) {
  return absl::IsAborted(status) || absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status) ||
         absl::IsDataLoss(status);
}

bool Has(const std::vector<int>& partitions, int partition) { return std::ranges::count(partitions, partition) > 0; }

// The partitions of `worker` whose state is in that copy.
std::vector<int> InCopy(const Roster& roster, int worker, uint64_t copy) {
  std::vector<int> partitions;
  for (int i = 0; i < std::ssize(roster.shares); ++i) {
    if (roster.shares[i].owner == worker && roster.shares[i].copy.id == copy) partitions.push_back(i);
  }
  return partitions;
}

bool IsNeeded(const Roster& roster, const Copy& copy) {
  return roster.seats[copy.worker].copy.id == copy.id ||
         std::ranges::any_of(roster.shares, [&](const Roster::Share& share) { return share.copy.id == copy.id; });
}

// Forgets the checkpoints of workers that have left for good.
void ClearSeats(Roster& roster) {
  for (int worker = roster.workers; worker < std::ssize(roster.seats); ++worker) {
    const bool owns = std::ranges::count(roster.shares, worker, &Roster::Share::owner) > 0;
    if (!owns && roster.seats[worker].session == 0) roster.seats[worker].copy = {};
  }
}

}  // namespace

Steward::Steward(Member& member, DataDir& data_dir, Path folder, RosterSeat& seat, PartitionLog& log,
                 ModelRuntime& runtime)
    : member_(member),
      me_(member.options.worker),
      data_dir_(data_dir),
      seat_(seat),
      log_(log),
      runtime_(runtime),
      worker_(runtime.worker()),
      writer_(member.learner, std::move(folder), worker_),
      claimant_(member, seat) {}

void Steward::Start() {
  thread_ = std::thread([this] { Run(); });
}

void Steward::Write(Done done) {
  if (!stopping() && !member_.has_model) return done(absl::UnavailableError("the worker has no partition yet"));
  requests_.Add({std::move(done)});
}

void Steward::Rollback(uint64_t /*id*/, Done done) { done(NoReplacing()); }
void Steward::Load(const Path& /*upload*/, Done done) { done(NoReplacing()); }
absl::StatusOr<File> Steward::NewUpload() { return NoReplacing(); }

void Steward::ReadStatus(ModelStatus& status) const {
  writer_.ReadStatus(status.storage);
  const std::lock_guard lock(mutex_);
  status.cluster->obstacle = obstacle_;
}

void Steward::SetObstacle(std::string obstacle) {
  const std::lock_guard lock(mutex_);
  obstacle_ = std::move(obstacle);
}

DeviceFilter Steward::Among(const std::vector<int>& partitions, bool wanted) const {
  std::vector<bool> chosen(member_.options.partitions, !wanted);
  for (const int partition : partitions) chosen[partition] = wanted;
  return [chosen, placement = member_.placement()](const std::string& device) { return chosen[placement.Of(device)]; };
}

void Steward::Run() {
  pthread_setname_np(pthread_self(), "steward");
  while (!stopping()) {
    served_ = requests_.TakeAll();
    asked_ = SteadyTime();
    const absl::Status status = Step();
    member_.adopting = false;
    if (recovery_) SetObstacle(Message(status));
    for (const auto& request : std::exchange(served_, {})) request.done(absl::UnavailableError(status.message()));
    if (IsFatal(status)) return member_.fail(status);
    if (!status.ok() && !stopping()) {
      complaints_(Severity::kWarning, [&] { return "model " + member_.learner.schema.model + ": " + Message(status); });
      Rest(250 * kMillisecond);
    }
    doorbell_.Wait(SteadyTime() + std::min(kSecond, data_dir_.options().checkpoint_interval));
  }
}

absl::Status Steward::Step() {
  if (!member_.nats.connected()) {
    stuck_since_ = kNever;  // an outage is no fault of this worker's
    claimant_.NoteOutage();
    return absl::UnavailableError("not connected to NATS");
  }
  if (!seat_.latest()) TIDEMILL_RETURN_IF_ERROR(seat_.Take());
  if (unsent_) TIDEMILL_RETURN_IF_ERROR(Commit());
  TIDEMILL_RETURN_IF_ERROR(claimant_.Recount(*seat_.latest()));
  TIDEMILL_RETURN_IF_ERROR(claimant_.Claim(*seat_.latest()));
  const RosterSeat::Latest roster = seat_.latest();
  if (!begun_) TIDEMILL_RETURN_IF_ERROR(Begin(*roster));
  begun_ = true;
  TIDEMILL_RETURN_IF_ERROR(Acquire(*roster));
  member_.adopting = recovery_ = false;
  SetObstacle("");
  if (loose_limits_ && !log_.recovering()) {
    loose_limits_ = false;
    TIDEMILL_RETURN_IF_ERROR(
        worker_.Use([&](Limited& learner) { return learner.SetLimits(LimitsOf(member_.learner)); }));
  }

  if (const std::vector<int> leaving = Leaving(*roster); !leaving.empty()) return HandOver(*roster, leaving);
  stuck_since_ = kNever;
  if (!Due(*roster)) return absl::OkStatus();
  TIDEMILL_ASSIGN_OR_RETURN(unsent_, Save(*roster, {}));
  return Commit();
}

// A partition is kept until its rightful owner is there to take it.
std::vector<int> Steward::Leaving(const Roster& roster) const {
  const std::vector<int> rightful = roster.RightfulOwners();
  std::vector<int> leaving = log_.open();
  std::erase_if(leaving, [&](int i) { return rightful[i] == me_ || roster.SessionOf(rightful[i]) == 0; });
  return leaving;
}

absl::StatusOr<RestoredModel> Steward::Fetch(const Copy& copy, const LearnerOptions& options) {
  member_.adopting = true;
  for (const Checkpoint& own : List()) {
    if (own.header.copy != copy.id) continue;
    if (absl::StatusOr<RestoredModel> read = ReadCheckpoint(own.path, options); read.ok()) return read;
  }
  const Path path = (writer_.folder().path() / "download") += kUnfinished;
  const absl::Cleanup remove = [&] { Discard(path); };
  TIDEMILL_RETURN_IF_ERROR(Download(member_, copy, path, requests_.closed()));
  absl::StatusOr<RestoredModel> read = ReadCheckpoint(path, options);
  if (read.ok()) return read;
  return absl::Status(read.status().code(),
                      absl::StrCat("model ", options.schema.model, " cannot use worker ", copy.worker,
                                   "'s checkpoint in NATS: ", read.status().message()));
}

absl::Status Steward::StartFrom(RestoredModel& model, const std::vector<int>& partitions, const Roster& roster) {
  Learner& learner = *model.learner;
  TIDEMILL_RETURN_IF_ERROR(learner.ForgetDevices(Among(partitions, false)).status());
  TIDEMILL_RETURN_IF_ERROR(learner.SetTraining(roster.training));
  // What is read again was answered under the limits of that time, and must not be refused now.
  const DeviceLimits now = LimitsOf(member_.learner), then = learner.stored_limits();
  TIDEMILL_RETURN_IF_ERROR(learner.SetLimits(
      {std::max(now.max_devices, then.max_devices), std::max(now.affordable, then.affordable), now.spare_bytes}));
  loose_limits_ = true;
  runtime_.Replace(std::move(model.learner));
  changes_ = worker_.status().changes;
  member_.has_model = true;
  log_.OpenFleet(roster.cluster,
                 model.header.cluster == roster.cluster ? model.header.partitions : std::vector<PartitionMark>());
  return absl::OkStatus();
}

absl::Status Steward::Open(const std::vector<int>& partitions, const std::vector<PartitionMark>& marks,
                           const Roster& roster) {
  if (partitions.empty()) return absl::OkStatus();
  const bool training = seat_.latest()->training;
  TIDEMILL_RETURN_IF_ERROR(worker_.Use([&](Streaming& learner) { return learner.SetTraining(training); }));
  member_.has_model = true;
  log_.OpenFleet(roster.cluster, {});
  for (const Nanos deadline = SteadyTime() + kFleetPatience; log_.fleet_behind() && !stopping();
       Rest(5 * kMillisecond)) {
    if (SteadyTime() < deadline) continue;
    member_.Say(Severity::kWarning,
                "goes on before it has read the fleet's values known ahead; if `known_ahead` is new, run `tidemill "
                "nats-setup` again");
    break;
  }
  for (const uint32_t partition : partitions) {
    const auto mark = std::ranges::find(marks, partition, &PartitionMark::partition);
    log_.Open(roster.cluster, mark == marks.end() ? PartitionMark{partition} : *mark, recovery_);
  }
  member_.Say(Severity::kInfo, "reads the partitions " + absl::StrJoin(partitions, ", "));
  return absl::OkStatus();
}

// From the worker's own last checkpoint or, in a new cluster, from one that was put in its folder.
absl::Status Steward::Begin(const Roster& roster) {
  for (const auto& [id, path] : NumberedPaths(writer_.folder().path(), "checkpoint-", kUnfinished)) Discard(path);
  training_ = roster.training;
  const Copy& own = roster.seats[me_].copy;
  const std::vector<int> partitions = InCopy(roster, me_, own.id);
  if (own.id != 0) {
    TIDEMILL_ASSIGN_OR_RETURN(RestoredModel model, Fetch(own, member_.learner));
    member_.generation = own.generation;
    TIDEMILL_RETURN_IF_ERROR(StartFrom(model, partitions, roster));
    writer_.NoteFound(model.header.time, own.bytes);
    return Open(partitions, model.header.partitions, roster);
  }
  std::vector<Checkpoint> seeds = List();
  std::erase_if(seeds, [&](const Checkpoint& each) { return each.header.cluster == roster.cluster; });
  if (seeds.empty() || partitions.empty()) return absl::OkStatus();
  absl::StatusOr<RestoredModel> seed = ReadCheckpoint(seeds.back().path, member_.learner);
  if (!seed.ok()) return ExplainRefusal(member_.learner.schema.model, seeds.back().path, seed.status());
  if (seed->header.cluster == 0 && me_ != 0) seed->learner->ClearCounts();  // each worker is given the same one
  member_.Say(Severity::kInfo, "starts from " + seeds.back().path.string());
  TIDEMILL_RETURN_IF_ERROR(StartFrom(*seed, partitions, roster));
  adopted_ = true;
  return Open(partitions, {}, roster);
}

// Starts on the partitions that the roster gives this worker.
absl::Status Steward::Acquire(const Roster& roster) {
  for (const Roster::Share& share : roster.shares) {
    if (share.owner != me_ || share.copy.id == 0) continue;
    std::vector<int> partitions = InCopy(roster, me_, share.copy.id);
    std::erase_if(partitions, [open = log_.open()](int partition) { return Has(open, partition); });
    if (partitions.empty()) continue;
    LearnerOptions options = member_.learner;
    if (member_.has_model) options.backend = "cpu";
    TIDEMILL_ASSIGN_OR_RETURN(RestoredModel donor, Fetch(share.copy, options));
    if (member_.has_model) {
      TIDEMILL_RETURN_IF_ERROR(worker_.Use([&](MovingDevices& learner) {
        return learner.AdoptDevices(*donor.learner, Among(partitions, true)).status();
      }));
    } else {
      // Before the counts are cleared, since what the others' devices still had to teach was the donor's to count.
      TIDEMILL_RETURN_IF_ERROR(donor.learner->ForgetDevices(Among(partitions, false)).status());
      donor.learner->ClearCounts();
      member_.generation = share.copy.generation;
      TIDEMILL_RETURN_IF_ERROR(StartFrom(donor, partitions, roster));
    }
    adopted_ = true;
    TIDEMILL_RETURN_IF_ERROR(Open(partitions, donor.header.partitions, roster));
  }
  std::vector<int> unread = InCopy(roster, me_, 0);
  std::erase_if(unread, [open = log_.open()](int partition) { return Has(open, partition); });
  return Open(unread, {}, roster);
}

// A change to `training` is saved at once, or a restart would apply the samples before it under the wrong setting.
bool Steward::Due(const Roster& roster) const {
  const ModelStatus status = worker_.status();
  if (!served_.empty()) return true;
  if (!member_.has_model || !status.failure.empty()) return false;
  return adopted_ || (training_ != roster.training && status.learner.training == roster.training) ||
         (status.changes != changes_ && SteadyTime() - saved_ >= data_dir_.options().checkpoint_interval);
}

absl::StatusOr<Steward::Unsent> Steward::Save(const Roster& roster, const std::vector<int>& shut) {
  Unsent unsent{.began = SteadyTime()};
  std::vector<int> partitions = log_.open();
  partitions.insert(partitions.end(), shut.begin(), shut.end());
  if (log_.read_fleet()) partitions.push_back(member_.fleet());
  std::vector<PartitionMark> marks;
  const auto note_marks = [&] {
    for (const int partition : partitions) marks.push_back(log_.MarkOf(partition));
    unsent.generation = member_.generation;
  };
  TIDEMILL_ASSIGN_OR_RETURN(CheckpointWriter::Draft draft, writer_.Begin(note_marks));
  draft.header.position = 0;  // the marks say how far it has read
  draft.header.cluster = roster.cluster;
  draft.header.copy = RandomId();
  draft.header.partitions = std::move(marks);
  const absl::StatusOr<Checkpoint> written = writer_.Finish(draft);
  if (!written.ok()) {
    writer_.NoteFailure();
    if (!stopping()) Rest(2 * kSecond);
    return absl::UnavailableError("could not write a checkpoint: " + Message(written.status()));
  }
  unsent.checkpoint = *written;
  changes_ = draft.status.changes;
  training_ = draft.status.learner.training;
  saved_ = SteadyTime();
  adopted_ = false;
  return unsent;
}

// While this worker answers, the others wait for it.
absl::Status Steward::BearWith(const absl::Status& failure) {
  stuck_since_ = std::min(stuck_since_, SteadyTime());
  if (SteadyTime() - stuck_since_ <= member_.options.handover_timeout) return absl::OkStatus();
  return absl::AbortedError("cannot hand partitions over, and leaves them to be taken: " + Message(failure));
}

absl::Status Steward::HandOver(const Roster& roster, const std::vector<int>& leaving) {
  log_.Shut(leaving);
  absl::StatusOr<Unsent> saved = Save(roster, leaving);
  if (!saved.ok()) {
    TIDEMILL_RETURN_IF_ERROR(BearWith(saved.status()));
    for (const int partition : leaving) log_.Open(roster.cluster, log_.MarkOf(partition), /*recovery=*/false);
    return saved.status();
  }
  unsent_ = *std::move(saved);
  unsent_->leaving = leaving;
  member_.Say(Severity::kInfo, "hands over the partitions " + absl::StrJoin(leaving, ", "));
  TIDEMILL_RETURN_IF_ERROR(
      worker_.Use([&](MovingDevices& learner) { return learner.ForgetDevices(Among(leaving, true)).status(); }));
  return Commit();
}

absl::Status Steward::Commit() {
  Unsent& unsent = *unsent_;
  if (!unsent.copy) {
    absl::StatusOr<Copy> uploaded = Upload(member_, unsent.checkpoint);
    if (!uploaded.ok()) {
      writer_.NoteFailure();
      const bool awaited = !unsent.leaving.empty() || !Leaving(*seat_.latest()).empty();
      if (!awaited) stuck_since_ = kNever;
      if (awaited && member_.seated()) TIDEMILL_RETURN_IF_ERROR(BearWith(uploaded.status()));
      return absl::UnavailableError("could not put a checkpoint in NATS: " + Message(uploaded.status()));
    }
    uploaded->generation = unsent.generation;
    unsent.copy = *uploaded;
  }
  const Copy copy = *unsent.copy;
  // Listed first: a copy that is on its way is then of a worker that the changed roster shows to be running.
  const std::vector<Copy> copies = ListCopies(member_);
  TIDEMILL_RETURN_IF_ERROR(seat_.Change([&](Roster& roster) {
    roster.seats[me_] = {member_.session, copy};
    for (const PartitionMark& mark : unsent.checkpoint.header.partitions) {
      if (mark.partition == member_.fleet()) continue;
      Roster::Share& share = roster.shares[mark.partition];
      if (share.owner == me_)
        share = {Has(unsent.leaving, static_cast<int>(mark.partition)) ? Roster::kNobody : me_, copy};
    }
    ClearSeats(roster);
  }));
  const RosterSeat::Latest roster = seat_.latest();
  for (const Copy& old : copies) {
    const bool idle = old.worker == me_ || roster->SessionOf(old.worker) == 0;
    if (idle && !IsNeeded(*roster, old)) Remove(member_, old);
  }
  writer_.folder().Prune(data_dir_.options());

  writer_.NoteStored(unsent.checkpoint, unsent.began);
  if (unsent.began >= asked_) {
    for (const auto& request : std::exchange(served_, {})) request.done(unsent.checkpoint);
  }
  unsent_.reset();
  return absl::OkStatus();
}

void Steward::Stop(bool save) {
  requests_.Close();
  if (thread_.joinable()) thread_.join();
  seat_.Stop();
  const std::vector<int> partitions = log_.open();
  log_.Shut(partitions);
  log_.ShutFleet();
  const RosterSeat::Latest roster = seat_.latest();
  if (!roster) return;
  const auto stand_up = [this] { return seat_.Change([this](Roster& now) { now.seats[me_].session = 0; }); };
  if (!save) return stand_up().IgnoreError();

  const auto leave = [&]() -> absl::Status {
    if (unsent_) TIDEMILL_RETURN_IF_ERROR(Commit());
    if (member_.has_model && (adopted_ || worker_.status().changes != changes_)) {
      TIDEMILL_ASSIGN_OR_RETURN(unsent_, Save(*roster, partitions));
      TIDEMILL_RETURN_IF_ERROR(Commit());
    }
    const absl::Status left = stand_up();
    return absl::IsAborted(left) ? absl::OkStatus() : left;
  };
  absl::Status left = leave();
  for (const Nanos deadline = SteadyTime() + kLastCommitTime;
       absl::IsUnavailable(left) && member_.nats.connected() && SteadyTime() < deadline; left = leave()) {
    Rest(500 * kMillisecond);
  }
  if (left.ok()) return;
  member_.Say(
      Severity::kWarning,
      "could not take its leave, so its partitions will be read again from the checkpoint before: " + Message(left));
}

}  // namespace tidemill::cluster
