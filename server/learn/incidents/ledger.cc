#include "learn/incidents/ledger.h"

#include <absl/strings/str_cat.h>

#include <cmath>
#include <utility>

#include "base/random.h"
#include "learn/incidents/wording.h"

namespace tidemill {

std::string Moment::Since(double earlier) const {
  return time != kNoTime ? Lasting(age - earlier) : absl::StrCat(std::llround((age - earlier) / spacing), " samples");
}

std::vector<Incident>::iterator Ledger::Find(IncidentKind kind, std::string_view input) const {
  return std::ranges::find_if(open_, [&](const Incident& each) { return each.kind == kind && each.input == input; });
}

bool Ledger::IsOpen(IncidentKind kind, std::string_view input) const { return Find(kind, input) != open_.end(); }

void Ledger::Open(Incident incident) {
  const auto kind = static_cast<size_t>(incident.kind);
  if (!kinds_[kind] || IsOpen(incident.kind, incident.input)) return;
  const uint64_t number = StableHash(incident.input, Mix(Mix(step_ * kinds_.size() + kind) + now_));
  incident.id = absl::StrCat(device_.empty() ? "fleet" : device_, "-", absl::Hex(number >> 24, absl::kZeroPad10));
  incident.device = device_;
  incident.time = now_;
  incident.started = std::min(incident.started, now_);
  records_.push_back(open_.emplace_back(std::move(incident)));
}

void Ledger::Resolve(IncidentKind kind, std::string_view input, double value, std::string summary) {
  const auto found = Find(kind, input);
  if (found == open_.end()) return;
  Incident& record = records_.emplace_back(std::move(*found));
  open_.erase(found);
  if (open_.empty()) open_.shrink_to_fit();
  record.open = false;
  record.time = std::max(record.time, now_);
  record.value = value;
  record.summary = std::move(summary);
}

}  // namespace tidemill
