#include "incidents/book.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace tidemill {
namespace {

// Of one incident. Only a worker that keeps losing and finding the fleet during another's outage gets there.
constexpr size_t kMostClaims = 512;

Notice OpeningOf(const StoredIncident& incident, Nanos now) {
  return {incident.open_position, incident.number, incident.opened, incident.opened_at, now};
}

bool AnyOpen(const std::vector<IncidentClaim>& claims) { return std::ranges::any_of(claims, &IncidentClaim::open); }

}  // namespace

void IncidentBook::Apply(const LedgerEntry& entry) {
  const auto ended = [&](const Silence& silence) { return silence.ends <= entry.time; };
  if (std::erase_if(silences_, ended) > 0) AnnounceHeld(entry.time);
  for (const IncidentChange& each : entry.changes) std::visit([&](const auto& what) { Do(what, entry); }, each);
  while (!resolved_.empty() &&
         (incidents_.size() > settings_.max_stored || Later(resolved_.begin()->first, settings_.keep) <= entry.time)) {
    RemoveOldestResolved();
  }
}

bool IncidentBook::Due(Nanos now) const {
  return std::ranges::any_of(silences_, [&](const Silence& silence) { return silence.ends <= now; }) ||
         (!resolved_.empty() && Later(resolved_.begin()->first, settings_.keep) <= now);
}

std::pair<const StoredIncident*, const IncidentClaim*> IncidentBook::FindClaim(const Incident& record,
                                                                               int worker) const {
  const ClaimKey key = KeyOf(record.id, record.device, worker);
  const auto found = by_claim_.find(key);
  if (found == by_claim_.end()) return {};
  const StoredIncident& incident = incidents_.at(found->second);
  // After a rollback, a learner may give an id to something else.
  if (!incident.opened.SameSubject(record)) return {};
  for (const IncidentClaim& claim : incident.claims) {
    if (KeyOf(claim.id, record.device, claim.worker) == key) return {&incident, &claim};
  }
  return {};
}

void IncidentBook::Do(const change::Record& what, const LedgerEntry& entry) {
  const Incident& record = what.record;
  const auto [found, known] = FindClaim(record, entry.worker);
  if (record.open) {
    if (known == nullptr || (!known->open && record.time > known->until)) Open(record, entry);
    return;
  }
  if (known == nullptr || !known->open) return;
  StoredIncident& incident = incidents_.at(found->number);
  IncidentClaim& claim = incident.claims[known - found->claims.data()];
  claim.open = false;
  claim.until = std::max(claim.until, record.time);
  if (!AnyOpen(incident.claims)) Resolve(incident, record, entry.time);
}

bool IncidentBook::NeedsRestoring(const Incident& record, int worker) const {
  const auto [incident, claim] = FindClaim(record, worker);
  return claim == nullptr || !(claim->open || incident->marked_false.made());
}

void IncidentBook::Do(const change::Restore& what, const LedgerEntry& entry) {
  if (NeedsRestoring(what.record, entry.worker)) Open(what.record, entry);
}

// The claim is forgotten, so that the learner can open it again when it is sent the same samples.
void IncidentBook::Do(const change::Withdraw& what, const LedgerEntry& entry) {
  StoredIncident* const incident = FindToChange(what.id);
  if (incident == nullptr || !incident->open()) return;
  Unindex(*incident, what.claim);
  std::erase_if(incident->claims, [&](const IncidentClaim& claim) {
    return claim.id == what.claim.id && claim.worker == what.claim.worker;
  });
  if (AnyOpen(incident->claims)) return;
  ResolveUnasked(*incident, "the model no longer has this incident open, after a restart, a rollback or a load",
                 entry.time);
}

void IncidentBook::Do(const change::Acknowledge& what, const LedgerEntry& /*entry*/) {
  StoredIncident* const incident = FindToChange(what.id);
  if (incident != nullptr && !incident->acknowledged.made()) incident->acknowledged = what.remark;
}

void IncidentBook::Do(const change::MarkFalse& what, const LedgerEntry& entry) {
  StoredIncident* const incident = FindToChange(what.id);
  if (incident == nullptr || incident->marked_false.made()) return;
  incident->marked_false = what.remark;
  for (IncidentClaim& claim : incident->claims) claim.open = false;
  if (incident->open()) ResolveUnasked(*incident, "marked as a false alarm", entry.time);
}

void IncidentBook::Do(const Silence& what, const LedgerEntry& /*entry*/) {
  if (std::ranges::count(silences_, what.id, &Silence::id) == 0) silences_.push_back(what);
}

void IncidentBook::Do(const change::EndSilence& what, const LedgerEntry& entry) {
  if (std::erase_if(silences_, [&](const Silence& silence) { return silence.id == what.id; }) > 0) {
    AnnounceHeld(entry.time);
  }
}

void IncidentBook::Do(const change::Settle& what, const LedgerEntry& /*entry*/) {
  const auto found = backlogs_.find(what.receiver);
  if (found == backlogs_.end()) return;
  what.refused ? found->second.Refuse(what.position) : found->second.SettleUpTo(what.position);
}

// A new receiver hears of the incidents that are open, since it will hear when they are resolved.
void IncidentBook::Do(const change::Configure& what, const LedgerEntry& entry) {
  settings_ = what;
  std::erase_if(backlogs_, [&](const auto& each) { return std::ranges::count(what.receivers, each.first) == 0; });
  for (const std::string& receiver : what.receivers) {
    const auto [backlog, added] = backlogs_.try_emplace(receiver);
    if (!added) continue;
    for (const auto& [subject, number] : open_) {
      const StoredIncident& incident = incidents_.at(number);
      Notice notice = OpeningOf(incident, entry.time);
      if (incident.silenced() && IsRecorder(receiver)) notice.position = ++last_position_;
      if (notice.position > 0) backlog->second.Add(notice, incident);
    }
  }
}

void IncidentBook::Open(const Incident& record, const LedgerEntry& entry) {
  const IncidentClaim claim{record.id, entry.worker, true, record.time};
  const ClaimKey key = KeyOf(record.id, record.device, entry.worker);
  if (const auto same = open_.find(SubjectOf(record)); same != open_.end()) {
    StoredIncident& incident = incidents_.at(same->second);
    const bool crowded = incident.claims.size() >= kMostClaims;
    std::erase_if(incident.claims, [&](const IncidentClaim& old) {
      const bool goes = KeyOf(old.id, record.device, old.worker) == key || (crowded && !old.open);
      if (goes) Unindex(incident, old);
      return goes;
    });
    incident.claims.push_back(claim);
    by_claim_[key] = incident.number;
    return;
  }
  if (open_.size() >= settings_.max_stored) {
    ++dropped_;
    return;
  }
  const uint64_t number = ++last_number_;
  StoredIncident& incident = incidents_[number] = {.number = number, .opened = record, .opened_at = entry.time};
  while (by_id_.contains(incident.opened.id)) absl::StrAppend(&incident.opened.id, ".", number);
  incident.claims = {claim};
  Index(incident);
  AnnounceUnlessSilenced(incident, entry.time);
  if (incident.silenced()) TellRecorders(OpeningOf(incident, entry.time), incident);
}

bool IncidentBook::IsRecorder(const std::string& receiver) const {
  return std::ranges::count(settings_.recorders, receiver) > 0;
}

// An incident that outlasts its silence is announced to them again, which does no harm.
void IncidentBook::TellRecorders(Notice notice, const StoredIncident& incident) {
  for (auto& [receiver, backlog] : backlogs_) {
    if (!IsRecorder(receiver)) continue;
    notice.position = ++last_position_;
    backlog.Add(notice, incident);
  }
}

void IncidentBook::Index(const StoredIncident& incident) {
  by_id_[incident.opened.id] = incident.number;
  for (const IncidentClaim& claim : incident.claims) {
    uint64_t& newest = by_claim_[KeyOf(claim.id, incident.opened.device, claim.worker)];
    newest = std::max(newest, incident.number);
  }
  if (incident.open()) open_[SubjectOf(incident.opened)] = incident.number;
  if (!incident.open()) resolved_.emplace(incident.resolved_at, incident.number);
}

void IncidentBook::Unindex(const StoredIncident& incident, const IncidentClaim& claim) {
  const auto found = by_claim_.find(KeyOf(claim.id, incident.opened.device, claim.worker));
  if (found != by_claim_.end() && found->second == incident.number) by_claim_.erase(found);
}

void IncidentBook::Resolve(StoredIncident& incident, Incident record, Nanos now) {
  record.id = incident.opened.id;
  incident.resolved_at = now;
  incident.resolved_time = record.time;
  incident.resolution = record.summary;
  open_.erase(SubjectOf(incident.opened));
  resolved_.emplace(now, incident.number);
  if (incident.silenced())
    return TellRecorders({0, incident.number, std::move(record), incident.opened_at, now}, incident);
  incident.resolved_position = ++last_position_;
  const Notice notice{incident.resolved_position, incident.number, std::move(record), incident.opened_at, now};
  for (auto& [receiver, backlog] : backlogs_) backlog.Add(notice, incident);
}

// No sample says when, so the incident is taken to have lasted for as long as it has been stored.
void IncidentBook::ResolveUnasked(StoredIncident& incident, const char* why, Nanos now) {
  Incident record = incident.opened;
  record.open = false;
  record.time = record.time == kNoTime ? now : Later(record.time, std::max<Nanos>(0, Between(incident.opened_at, now)));
  record.summary = why;
  Resolve(incident, std::move(record), now);
}

void IncidentBook::AnnounceUnlessSilenced(StoredIncident& incident, Nanos now) {
  const auto covers = [&](const Silence& silence) { return DeviceMatches(silence.devices, incident.opened.device); };
  if (std::ranges::any_of(silences_, covers)) return;
  incident.open_position = ++last_position_;
  const Notice notice = OpeningOf(incident, now);
  for (auto& [receiver, backlog] : backlogs_) backlog.Add(notice, incident);
}

void IncidentBook::AnnounceHeld(Nanos now) {
  for (const uint64_t number : OpenNumbers()) {
    if (StoredIncident& incident = incidents_.at(number); incident.silenced()) AnnounceUnlessSilenced(incident, now);
  }
}

std::vector<uint64_t> IncidentBook::OpenNumbers() const {
  std::vector<uint64_t> numbers;
  numbers.reserve(open_.size());
  for (const auto& [subject, number] : open_) numbers.push_back(number);
  std::ranges::sort(numbers);
  return numbers;
}

void IncidentBook::RemoveOldestResolved() {
  const auto node = incidents_.extract(resolved_.begin()->second);
  resolved_.erase(resolved_.begin());
  const StoredIncident& incident = node.mapped();
  by_id_.erase(incident.opened.id);
  for (const IncidentClaim& claim : incident.claims) Unindex(incident, claim);
  for (auto& [receiver, backlog] : backlogs_) {
    IsRecorder(receiver) ? backlog.AbandonEach(incident) : backlog.Abandon(incident);
  }
}

// Restoring comes first, so that an incident which the learner has under another id stays open throughout.
std::vector<IncidentChange> IncidentBook::Reconcile(
    std::span<const Incident> open, int worker, const std::function<bool(const std::string&, int)>& answers_for) const {
  std::vector<IncidentChange> changes;
  std::set<std::pair<Subject, ClaimKey>> held;
  size_t count = open_.size();
  for (const Incident& record : open) {
    held.emplace(SubjectOf(record), KeyOf(record.id, record.device, worker));
    if (!answers_for(record.device, worker) || !NeedsRestoring(record, worker)) continue;
    if (open_.contains(SubjectOf(record)) || count++ < settings_.max_stored) {
      changes.emplace_back(change::Restore{record});
    }
  }
  for (const uint64_t number : OpenNumbers()) {
    const Incident& record = incidents_.at(number).opened;
    for (const IncidentClaim& claim : incidents_.at(number).claims) {
      if (!claim.open || !answers_for(record.device, claim.worker)) continue;
      if (held.contains({SubjectOf(record), KeyOf(claim.id, record.device, claim.worker)})) continue;
      changes.emplace_back(change::Withdraw{record.id, claim});
    }
  }
  return changes;
}

const StoredIncident* IncidentBook::Find(const std::string& id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : &incidents_.at(found->second);
}

const ReceiverBacklog* IncidentBook::BacklogOf(const std::string& receiver) const {
  const auto found = backlogs_.find(receiver);
  return found == backlogs_.end() ? nullptr : &found->second;
}

IncidentPage IncidentBook::List(const IncidentQuery& query) const {
  IncidentPage page;
  const size_t most = query.page_size == 0 ? IncidentQuery::kUsualPage : query.page_size;
  for (auto each = std::reverse_iterator(incidents_.lower_bound(query.before())); each != incidents_.rend(); ++each) {
    if (!query.Matches(each->second)) continue;
    if (page.incidents.size() == most) {
      page.next_page_token = std::to_string(page.incidents.back().number);
      break;
    }
    page.incidents.push_back(each->second);
  }
  return page;
}

std::vector<Silence> IncidentBook::Silences(Nanos now) const {
  std::vector<Silence> silences = silences_;
  std::erase_if(silences, [&](const Silence& silence) { return silence.ends <= now; });
  std::ranges::sort(silences, {}, &Silence::ends);
  return silences;
}

std::vector<Notice> IncidentBook::Firing(const std::string& receiver) const {
  std::vector<Notice> firing;
  const ReceiverBacklog* const backlog = BacklogOf(receiver);
  if (backlog == nullptr) return firing;
  for (const auto& [subject, number] : open_) {
    const StoredIncident& incident = incidents_.at(number);
    if (backlog->Knows(incident)) firing.push_back(OpeningOf(incident, incident.opened_at));
  }
  return firing;
}

IncidentStatus IncidentBook::Status(Nanos now) const {
  IncidentStatus status{.open = open_.size(),
                        .stored = incidents_.size(),
                        .opened = last_number_,
                        .dropped = dropped_,
                        .silences = silences_.size()};
  for (const auto& [subject, number] : open_) {
    const StoredIncident& incident = incidents_.at(number);
    status.unacknowledged += incident.acknowledged.made() ? 0 : 1;
    status.silenced += incident.silenced() ? 1 : 0;
  }
  for (const auto& [receiver, backlog] : backlogs_) {
    backlog.ReadStatus(now, status.receivers.emplace_back(ReceiverStatus{.name = receiver}));
  }
  return status;
}

uint64_t IncidentBook::losses() const {
  uint64_t losses = dropped_;
  for (const auto& [receiver, backlog] : backlogs_) losses += backlog.lost();
  return losses;
}

void IncidentBook::Transfer(Archive& archive) {
  archive(settings_, silences_, last_number_, last_position_, dropped_);
  for (const std::string& receiver : settings_.receivers) archive(backlogs_[receiver]);
  const size_t count = archive.Count(incidents_.size());
  if (!archive.reading()) {
    for (auto& [number, incident] : incidents_) archive(incident);
    return;
  }
  for (size_t i = 0; i < count && archive.ok(); ++i) {
    StoredIncident incident;
    archive(incident);
    if (archive.Require(incident.number <= last_number_ && !incidents_.contains(incident.number))) {
      Index(incidents_[incident.number] = incident);
    }
  }
}

}  // namespace tidemill
