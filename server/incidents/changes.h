// All that can happen to an IncidentBook. A ledger may hold an entry twice in a row, so each change must bear that.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "incidents/stored.h"

namespace tidemill {
namespace change {

// A learner opened or resolved an incident.
struct Record {
  void Transfer(Archive& archive) { archive(record); }
  Incident record;
};

// A learner has an incident open, and the book does not.
struct Restore {
  void Transfer(Archive& archive) { archive(record); }
  Incident record;
};

// The book has a claim open, and the learner does not.
struct Withdraw {
  void Transfer(Archive& archive) { archive(id, claim); }
  std::string id;
  IncidentClaim claim;
};

struct Acknowledge {
  void Transfer(Archive& archive) { archive(id, remark); }
  std::string id;
  Remark remark;
};

struct MarkFalse {
  void Transfer(Archive& archive) { archive(id, remark); }
  std::string id;
  Remark remark;
};

struct EndSilence {
  void Transfer(Archive& archive) { archive(id); }
  std::string id;
};

// A receiver has taken the notices up to `position`, or has refused that one for good.
struct Settle {
  void Transfer(Archive& archive) { archive(receiver, position, refused); }
  std::string receiver;
  uint64_t position = 0;
  bool refused = false;
};

// The configuration is in the ledger, so that all workers' books agree even while their files do not.
struct Configure {
  void Transfer(Archive& archive) { archive(keep, max_stored, receivers, recorders); }
  bool operator==(const Configure&) const = default;
  Nanos keep = kNever;
  uint64_t max_stored = UINT64_MAX;
  std::vector<std::string> receivers;
  std::vector<std::string> recorders;  // those of them to which silences do not apply
};

}  // namespace change

// Ledgers have the places in this list, so a new kind goes at its end.
using IncidentChange = std::variant<change::Record, change::Restore, change::Withdraw, change::Acknowledge,
                                    change::MarkFalse, Silence, change::EndSilence, change::Settle, change::Configure>;

// One with no changes only lets time pass.
struct LedgerEntry {
  void Transfer(Archive& archive) {
    archive(time, worker);
    changes.resize(archive.Count(changes.size(), /*item_bytes=*/5));
    for (IncidentChange& each : changes) {
      auto kind = static_cast<uint8_t>(each.index());
      archive.Within(kind, 0, std::variant_size_v<IncidentChange> - 1);
      if (archive.reading()) Choose(each, kind, std::make_index_sequence<std::variant_size_v<IncidentChange>>());
      std::visit([&](auto& chosen) { archive(chosen); }, each);
    }
  }

  Nanos time = 0;  // the writer's
  int32_t worker = 0;
  std::vector<IncidentChange> changes;

 private:
  template <size_t... kKinds>
  static void Choose(IncidentChange& each, size_t kind, std::index_sequence<kKinds...> /*all*/) {
    ((kind == kKinds ? void(each.emplace<kKinds>()) : void()), ...);
  }
};

}  // namespace tidemill
