#include "learn/seasons/season_watch.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tidemill::seasons {
namespace {

// In cycles.
constexpr float kWatchedCycles = 16, kUsualCycles = 4;

}  // namespace

void SeasonWatch::Target::Close(int slot) {
  if (count == 0) return;
  const float distance = sum / static_cast<float>(count), expected = std::bit_cast<float>(uint32_t{usual[slot]} << 16);
  sum = count = 0;
  level += distance / kSlots;
  float rate = 1;
  if (usual[slot] != 0) {
    if (judged < kWatchedCycles * kSlots) ++judged;
    // One wild value must not hide a season for months.
    const float most = judged > kSlots && deviation > 0 ? 10 * deviation : INFINITY, count_now = judged;
    deviation += (std::min(std::abs(distance), most) - deviation) / count_now;
    error += (std::min(std::abs(distance - expected), most) - error) / count_now;
    rate = 1 / std::min(2 + count_now / kSlots, kUsualCycles);
  }
  usual[slot] = std::max<uint16_t>(std::bit_cast<uint32_t>(expected + rate * (distance - expected)) >> 16, 1);
}

void SeasonWatch::Add(double position, std::span<const double> values) {
  // Samples on the hour then lie inside their slots, and not on the edge.
  const auto slot = static_cast<int64_t>(std::floor(position * kSlots + 0.01));
  for (size_t i = 0; i < values.size(); ++i) {
    Target& target = targets_[i];
    if (slot != slot_) target.Close(static_cast<int>((slot_ % kSlots + kSlots) % kSlots));
    if (std::isnan(values[i]) || target.count == UINT16_MAX) continue;
    if (std::isnan(target.level)) target.level = values[i];
    target.sum += static_cast<float>(values[i] - target.level);
    ++target.count;
  }
  slot_ = slot;
}

bool SeasonWatch::ShowsSeason() const {
  // Two cycles of a random walk often look alike, so the fewer there have been, the closer they must be.
  return std::ranges::any_of(targets_, [](const Target& target) {
    const float cycles = static_cast<float>(target.judged) / kSlots;
    return cycles >= 1 && target.error < (1.05F - 0.6F / std::sqrt(cycles)) * target.deviation;
  });
}

}  // namespace tidemill::seasons
