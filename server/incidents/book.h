#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "incidents/backlog.h"
#include "incidents/changes.h"
#include "incidents/query.h"
#include "incidents/status.h"

namespace tidemill {

// A model's incidents and silences, and what waits for each receiver. It follows from its entries alone, with no clock
// of its own, so all who read one ledger have the same book.
class IncidentBook {
 public:
  static constexpr size_t kMostSilences = 1024;

  void Apply(const LedgerEntry& entry);
  // Reading needs a new book.
  void Transfer(Archive& archive);

  const change::Configure& settings() const { return settings_; }
  // Whether a silence would end, or an incident leave, with an entry at this time.
  bool Due(Nanos now) const;
  // What would make it agree with the learner of `worker`, which has `open`, on the claims that it `answers_for`.
  std::vector<IncidentChange> Reconcile(std::span<const Incident> open, int worker,
                                        const std::function<bool(const std::string&, int)>& answers_for) const;

  // These two are null if there is none.
  const StoredIncident* Find(const std::string& id) const;
  const ReceiverBacklog* BacklogOf(const std::string& receiver) const;
  IncidentPage List(const IncidentQuery& query) const;
  // Those that have not ended by `now`, with the first to end first.
  std::vector<Silence> Silences(Nanos now) const;
  // The notices of open incidents that `receiver` has had.
  std::vector<Notice> Firing(const std::string& receiver) const;
  IncidentStatus Status(Nanos now) const;
  // Incidents that were dropped and notices that were lost.
  uint64_t losses() const;

 private:
  using Subject = std::tuple<IncidentKind, std::string, std::string>;
  // A device moves between workers with its ids, but each worker numbers the fleet's outages for itself.
  using ClaimKey = std::pair<std::string, int>;
  static Subject SubjectOf(const Incident& record) { return {record.kind, record.device, record.input}; }
  static ClaimKey KeyOf(const std::string& id, const std::string& device, int worker) {
    return {id, device.empty() ? worker : 0};
  }

  void Do(const change::Record& what, const LedgerEntry& entry);
  void Do(const change::Restore& what, const LedgerEntry& entry);
  void Do(const change::Withdraw& what, const LedgerEntry& entry);
  void Do(const change::Acknowledge& what, const LedgerEntry& entry);
  void Do(const change::MarkFalse& what, const LedgerEntry& entry);
  void Do(const Silence& what, const LedgerEntry& entry);
  void Do(const change::EndSilence& what, const LedgerEntry& entry);
  void Do(const change::Settle& what, const LedgerEntry& entry);
  void Do(const change::Configure& what, const LedgerEntry& entry);

  StoredIncident* FindToChange(const std::string& id) { return const_cast<StoredIncident*>(Find(id)); }
  // The incident and the claim that `record` is about, or nulls.
  std::pair<const StoredIncident*, const IncidentClaim*> FindClaim(const Incident& record, int worker) const;
  bool NeedsRestoring(const Incident& record, int worker) const;
  void Open(const Incident& record, const LedgerEntry& entry);
  void Index(const StoredIncident& incident);
  void Unindex(const StoredIncident& incident, const IncidentClaim& claim);
  void Resolve(StoredIncident& incident, Incident record, Nanos now);
  void ResolveUnasked(StoredIncident& incident, const char* why, Nanos now);
  void AnnounceUnlessSilenced(StoredIncident& incident, Nanos now);
  void AnnounceHeld(Nanos now);
  bool IsRecorder(const std::string& receiver) const;
  // Of an incident that a silence keeps from the other receivers.
  void TellRecorders(Notice notice, const StoredIncident& incident);
  std::vector<uint64_t> OpenNumbers() const;
  void RemoveOldestResolved();

  change::Configure settings_;
  std::map<uint64_t, StoredIncident> incidents_;  // by number
  std::vector<Silence> silences_;
  std::map<std::string, ReceiverBacklog> backlogs_;  // by receiver
  uint64_t last_number_ = 0, last_position_ = 0, dropped_ = 0;

  // Each gives numbers, and follows from `incidents_`.
  std::map<std::string, uint64_t> by_id_;
  std::map<ClaimKey, uint64_t> by_claim_;
  std::map<Subject, uint64_t> open_;
  std::set<std::pair<Nanos, uint64_t>> resolved_;  // after the time of that
};

}  // namespace tidemill
