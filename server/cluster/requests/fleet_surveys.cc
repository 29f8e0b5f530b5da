#include "cluster/requests/fleet_surveys.h"

#include <algorithm>
#include <vector>

namespace tidemill::cluster {
namespace {

constexpr Nanos kLongestSurveySilence = 5 * kSecond;
constexpr size_t kPieceHeaderBytes = 64;

}  // namespace

std::map<int32_t, std::vector<int32_t>> FleetSurveys::PartitionsFor(const Survey& survey, const Roster& roster) const {
  std::vector<bool> wanted(roster.shares.size(), survey.selection.names.empty());
  for (const std::string& name : survey.selection.names) wanted[member_.placement().Of(name)] = true;
  const std::vector<int> rightful = roster.RightfulOwners();
  std::map<int32_t, std::vector<int32_t>> partitions;
  for (int32_t partition = 0; partition < std::ssize(wanted); ++partition) {
    const int32_t owner = roster.shares[partition].owner;
    if (wanted[partition]) partitions[owner != Roster::kNobody ? owner : rightful[partition]].push_back(partition);
  }
  return partitions;
}

void FleetSurveys::Take(const Survey& survey, Model::SurveyCallback done) {
  const RosterSeat::Latest roster = seat_.latest();
  if (!roster) return done(absl::UnavailableError("the worker has not joined its cluster yet"));
  if (!member_.nats.connected()) return done(absl::UnavailableError("NATS cannot be reached"));
  std::unique_lock lock(mutex_);
  absl::Status entered =
      open_.size() < ModelRuntime::kMostOpenSurveys ? runtime_.EnterQuery() : ModelRuntime::TooManySurveys();
  if (!entered.ok()) {
    lock.unlock();
    return done(std::move(entered));
  }
  const uint64_t number = ++asked_;
  Open& open = open_[number] = {survey, std::move(done)};
  for (auto& [worker, partitions] : PartitionsFor(survey, *roster)) {
    const uint64_t session = roster->SessionOf(worker);
    const std::string question = Encode(SurveyQuestion{member_.session, number, std::move(partitions), survey});
    if (question.size() > member_.nats.room()) {
      open.status = absl::InvalidArgumentError("the names do not fit in a message of NATS; split them");
    } else if (session != 0 && member_.nats.Publish(member_.names.To(session, "survey"), question)) {
      open.awaited[worker].heard = SteadyTime();
    } else {
      open.absent.insert(worker);
    }
  }
  lock.unlock();
  FinishComplete();
}

bool FleetSurveys::Serves(const std::vector<int32_t>& partitions) const {
  return member_.seated() && std::ranges::all_of(partitions, [&](int32_t partition) { return log_.Serves(partition); });
}

void FleetSurveys::OnQuestion(const SurveyQuestion& question) {
  const std::pair asker(question.session, question.number);
  if (!Serves(question.partitions)) return Send(asker.first, asker.second, {.shape = shape_});
  // While partitions move, a learner may have devices that another worker answers for.
  std::vector<bool> asked(member_.options.partitions);
  for (const int32_t partition : question.partitions) asked[partition] = true;
  const auto own = [asked, placement = member_.placement()](const std::string& name) -> bool {
    return asked[placement.Of(name)];
  };
  {
    const std::lock_guard lock(mutex_);
    answering_.insert(asker);
  }
  runtime_.TakeSurvey(question.survey, own,
                      [this, asker, partitions = question.partitions](absl::StatusOr<FleetFindings> findings) {
                        SurveyAnswer answer{shape_, Serves(partitions), findings.status()};
                        if (findings.ok()) answer.findings = *std::move(findings);
                        Send(asker.first, asker.second, std::move(answer));
                        const std::lock_guard lock(mutex_);
                        answering_.erase(asker);
                      });
}

void FleetSurveys::Send(uint64_t session, uint64_t number, SurveyAnswer answer) const {
  const size_t whole = member_.nats.room();
  if (whole <= kPieceHeaderBytes) return;
  const std::string bytes = Encode(answer);
  const size_t room = whole - kPieceHeaderBytes;
  const auto pieces = static_cast<uint32_t>((bytes.size() + room - 1) / room);
  for (uint32_t index = 0; index < pieces; ++index) {
    member_.nats.Publish(
        member_.names.To(session, "findings"),
        Encode(SurveyPiece{number, member_.options.worker, index, pieces, bytes.substr(index * room, room)}));
  }
}

void FleetSurveys::Absorb(int32_t worker, const std::string& bytes, Open& open) const {
  SurveyAnswer answer;
  // Summaries are the same whatever the model's columns.
  const bool readable =
      Decode(bytes, answer) && (answer.shape == shape_ || open.survey.kind == Survey::Kind::kSummaries);
  if (readable && (absl::IsInvalidArgument(answer.status) || absl::IsResourceExhausted(answer.status))) {
    open.status.Update(answer.status);
  } else if (readable && answer.status.ok() && answer.whole) {
    open.findings.Merge(open.survey, std::move(answer.findings));
  } else {
    open.absent.insert(worker);
  }
}

void FleetSurveys::OnPiece(const SurveyPiece& piece) {
  std::unique_lock lock(mutex_);
  const auto found = open_.find(piece.number);
  if (found == open_.end() || !found->second.awaited.contains(piece.worker)) return;
  Open& open = found->second;
  Awaited& awaited = open.awaited[piece.worker];
  awaited.heard = SteadyTime();
  if (piece.pieces == 0 || piece.index != awaited.pieces) return;  // after a lost piece, the worker falls silent
  awaited.bytes += piece.bytes;
  if (++awaited.pieces < piece.pieces) return;
  Absorb(piece.worker, awaited.bytes, open);
  open.awaited.erase(piece.worker);
  lock.unlock();
  FinishComplete();
}

void FleetSurveys::Tick() {
  std::unique_lock lock(mutex_);
  for (const auto& [session, number] : answering_)
    member_.nats.Publish(member_.names.To(session, "findings"), Encode(SurveyPiece{number, member_.options.worker}));
  const Nanos silent_since = SteadyTime() - kLongestSurveySilence;
  for (auto& numbered : open_) {
    Open& open = numbered.second;
    if (runtime_.stopping()) open.status.Update(absl::UnavailableError("the service is stopping"));
    std::erase_if(open.awaited, [&](const auto& each) {
      const bool given_up = each.second.heard < silent_since || !open.status.ok();
      if (given_up) open.absent.insert(each.first);
      return given_up;
    });
  }
  lock.unlock();
  FinishComplete();
}

void FleetSurveys::FinishComplete() {
  std::vector<Open> complete;
  std::unique_lock lock(mutex_);
  for (auto next = open_.begin(); next != open_.end();) {
    const auto each = next++;
    if (each->second.awaited.empty()) complete.push_back(std::move(open_.extract(each).mapped()));
  }
  lock.unlock();
  for (Open& open : complete) {
    open.findings.absent_workers.assign(open.absent.begin(), open.absent.end());
    std::exchange(open.done,
                  nullptr)(open.status.ok() ? absl::StatusOr<FleetFindings>(std::move(open.findings)) : open.status);
    runtime_.LeaveQuery();
  }
}

}  // namespace tidemill::cluster
