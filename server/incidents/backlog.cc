#include "incidents/backlog.h"

#include <algorithm>
#include <iterator>
#include <string_view>

namespace tidemill {

void ReceiverBacklog::Add(const Notice& notice, const StoredIncident& incident) {
  if (!notice.record.open) {
    if (refused_.erase(incident.number) > 0) {
      ++lost_;
      return;
    }
    const auto opening = waiting_.find(incident.open_position);
    if (opening != waiting_.end()) opening->second.resolved_position = notice.position;
  }
  waiting_.emplace(notice.position, notice);
}

void ReceiverBacklog::SettleUpTo(uint64_t position) {
  for (; !waiting_.empty() && waiting_.begin()->first <= position; ++delivered_) waiting_.erase(waiting_.begin());
}

void ReceiverBacklog::Refuse(uint64_t position) {
  const auto node = waiting_.extract(position);
  if (!node) return;
  const Notice& notice = node.mapped();
  lost_ += 1 + waiting_.erase(notice.resolved_position);
  if (notice.record.open && notice.resolved_position == 0) refused_.insert(notice.number);
}

void ReceiverBacklog::Abandon(const StoredIncident& incident) {
  if (waiting_.size() <= kMostInFlight || !waiting_.contains(incident.open_position)) return;
  if (incident.open_position < std::next(waiting_.begin(), kMostInFlight)->first) return;
  lost_ += waiting_.erase(incident.open_position) + waiting_.erase(incident.resolved_position);
}

// It is the incident that was resolved first, so the search ends near the front.
void ReceiverBacklog::AbandonEach(const StoredIncident& incident) {
  std::vector<uint64_t> positions;
  size_t place = 0;
  for (const auto& [position, notice] : waiting_) {
    if (notice.issued_at > incident.resolved_at) break;
    const bool in_flight = place++ < kMostInFlight;
    if (notice.number != incident.number) continue;
    if (in_flight || (positions.empty() && !notice.record.open)) return;
    positions.push_back(position);
    if (notice.record.open) continue;
    for (const uint64_t each : positions) lost_ += waiting_.erase(each);
    return;
  }
}

std::vector<Notice> ReceiverBacklog::First(size_t most) const {
  std::vector<Notice> first;
  for (auto each = waiting_.begin(); each != waiting_.end() && first.size() < most; ++each) {
    first.push_back(each->second);
  }
  return first;
}

std::optional<Notice> ReceiverBacklog::Probe(size_t turn, bool or_same_device) const {
  if (waiting_.empty()) return std::nullopt;
  const Notice& first = waiting_.begin()->second;
  std::set<std::string_view> devices = {first.record.device};
  std::vector<const Notice*> others;
  const Notice* own = nullptr;
  for (const auto& [position, notice] : waiting_) {
    if (devices.insert(notice.record.device).second) others.push_back(&notice);
    if (own == nullptr && notice.number != first.number) own = &notice;
    if (others.size() > turn) break;
  }
  if (!others.empty()) return *others[turn % others.size()];
  if (or_same_device && own != nullptr) return *own;
  return std::nullopt;
}

bool ReceiverBacklog::Knows(const StoredIncident& incident) const {
  return !incident.silenced() && !waiting_.contains(incident.open_position) && !refused_.contains(incident.number);
}

void ReceiverBacklog::ReadStatus(Nanos now, ReceiverStatus& status) const {
  status.delivered = delivered_;
  status.waiting = waiting_.size();
  status.lost = lost_;
  if (!waiting_.empty()) status.waited = std::max<Nanos>(0, Between(waiting_.begin()->second.issued_at, now));
}

void ReceiverBacklog::Transfer(Archive& archive) {
  std::vector<uint64_t> refused(refused_.begin(), refused_.end());
  archive(delivered_, lost_, refused);
  const size_t count = archive.Count(waiting_.size());
  if (!archive.reading()) {
    for (auto& [position, notice] : waiting_) archive(notice);
    return;
  }
  refused_.insert(refused.begin(), refused.end());
  for (size_t i = 0; i < count && archive.ok(); ++i) {
    Notice notice;
    archive(notice);
    waiting_.emplace(notice.position, notice);
  }
}

}  // namespace tidemill
