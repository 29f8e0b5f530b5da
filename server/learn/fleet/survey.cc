#include "learn/fleet/survey.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tidemill {
namespace {

void NameAsLeftOut(const std::string& device, const std::string& reason, std::vector<ForecastSum::LeftOut>& named) {
  if (named.size() == ForecastSum::kMostNamed && device >= named.back().device) return;
  named.insert(std::ranges::upper_bound(named, device, {}, &ForecastSum::LeftOut::device), {device, reason});
  if (named.size() > ForecastSum::kMostNamed) named.pop_back();
}

}  // namespace

void FleetFindings::Sum::Add(const Sum& other) {
  count += other.count;
  value += other.value;
  below += other.below;
  above += other.above;
  squares_below += other.squares_below;
  squares_above += other.squares_above;
}

void FleetFindings::LeaveOut(const std::string& device, const std::string& reason) {
  ++left_out_count;
  NameAsLeftOut(device, reason, left_out);
}

void FleetFindings::Merge(const Survey& survey, FleetFindings other) {
  selected += other.selected;
  following += other.following;
  std::ranges::move(other.rows, std::back_inserter(rows));
  std::ranges::sort(rows, [&](const Row& a, const Row& b) { return survey.Precedes(a.key.rank, a.key.device, b.key); });
  if (rows.size() > survey.limit) rows.resize(survey.limit);
  std::ranges::move(other.unknown, std::back_inserter(unknown));
  std::ranges::sort(unknown);

  for (const auto& [time, targets] : other.sums) {
    std::vector<Sum>& own = sums[time];
    own.resize(std::max(own.size(), targets.size()));
    for (size_t target = 0; target < targets.size(); ++target) own[target].Add(targets[target]);
  }
  summed += other.summed;
  stale += other.stale;
  left_out_count += other.left_out_count;
  for (const auto& [device, reason] : other.left_out) NameAsLeftOut(device, reason, left_out);
}

}  // namespace tidemill
