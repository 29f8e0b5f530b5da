#include "learn/incidents/ledger.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/random.h"
#include "learn/incidents/wording.h"

namespace tidemill {

Mark Moment::Ago(double seconds) const {
  return {time == kNoTime ? kNoTime : Later(time, -std::llround(std::min(seconds, 1e9) * 1e3) * kMillisecond),
          age - seconds};
}

double Moment::SecondsSince(const Mark& earlier) const {
  return earlier.time != kNoTime && time >= earlier.time ? ToSeconds(Between(earlier.time, time)) : age - earlier.age;
}

std::string Moment::Span(double seconds) const {
  if (time != kNoTime) return Lasting(seconds);
  const double samples = std::round(seconds / spacing);
  return samples == 1 ? "sample" : absl::StrCat(samples, " samples");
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
