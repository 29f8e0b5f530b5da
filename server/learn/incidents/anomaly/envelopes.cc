#include "learn/incidents/anomaly/envelopes.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tidemill {
namespace {

constexpr std::array<float, 8> kRates = {1, 1 / 4.0F, 1 / 16.0F, 1 / 64.0F, 1, 1, 1 / 16.0F, 1 / 64.0F};

// In samples.
constexpr uint32_t kWarmUp = 64;
constexpr uint32_t kTrustedAfter = 2000;  // a short past's records are easily broken, so they count for less
constexpr uint32_t kSettledAfter = 256;
constexpr float kShrinking = Envelopes::kAbsorbEvery / 8000.0F;
constexpr uint32_t kQuiet = 128;

// In widths of the envelope. Garbage is seen as no further out than kFarthest and widens the envelope by no more than
// kMostGrowth at a time, so it blinds the detector only briefly.
constexpr float kFarthest = 8;
constexpr float kMostGrowth = 1;
constexpr float kClearExcess = 0.4F;  // scores 0.75
// Nothing limits garbage during the warm-up, or on an input that has never moved. If the envelope that it leaves is
// this many times too wide, this many times running, the input starts again.
constexpr float kOversized = 100;
constexpr uint8_t kMostDoubts = 8;

constexpr float kTiny = 1e-30F;

}  // namespace

double Envelopes::ScoreOf(double excess) {
  if (excess > 0) return 1 - 0.5 * kClearExcess / (excess + kClearExcess);
  const double outward = 1 - excess / kInside;
  return 0.5 * (outward * outward) * (outward * outward);
}

double Envelopes::ExcessOf(double score) {
  return score > 0.5 ? 0.5 * kClearExcess / std::max(1 - score, 1e-9) - kClearExcess : 0;
}

double Envelopes::Range::Excess(double value) const {
  return (value - std::clamp(value, low, high)) / (high - low + kTiny);
}

float Envelopes::Outside(size_t view) const {
  // A small error is no anomaly. The tiny terms put a view that has never moved in the middle of its envelope.
  const float above = view_[view] - high_[view], below = view < kError ? low_[view] - view_[view] : above;
  return (std::max(above, below) + kInside * kTiny) / (high_[view] - low_[view] + kTiny);
}

bool Envelopes::level_is_worst() const {
  float level = kInside, change = kInside;
  for (size_t i = 0; i < kViews; ++i) {
    float& worst = i < kSwing ? level : change;
    worst = std::max(worst, Outside(i));
  }
  return level >= change;
}

bool Envelopes::settled() const { return count_ >= kSettledAfter && doubts_ == 0; }

float Envelopes::Follow(double value, double error) {
  if (count_ == 0) origin_ = value;
  const bool warm = count_ >= kWarmUp;
  const auto near = [&](View view, double seen) {
    const float reach = kFarthest * (high_[view] - low_[view]);
    const auto rounded = static_cast<float>(seen);
    return warm && reach > 0 ? std::clamp(rounded, low_[view] - reach, high_[view] + reach) : rounded;
  };
  const float level = near(kLevel, value - origin_);
  const float size = near(kError, std::abs(std::isnan(error) ? level - view_[kLevel] : error));
  const Views seen = {level, level, level, level, level - view_[kSlowLevel], size, size, size};

  const auto count = static_cast<float>(++count_);
  const float least_rate = 1 / count;
  const float trust = !warm ? 0 : count_ < kTrustedAfter ? std::sqrt(count / kTrustedAfter) : 1;
  Views outside;
  for (size_t i = 0; i < kViews; ++i) {
    const float view = view_[i] + std::max(least_rate, kRates[i]) * (seen[i] - view_[i]);
    view_[i] = view;
    new_high_[i] = std::max(new_high_[i], view);
    new_low_[i] = std::min(new_low_[i], view);
    outside[i] = Outside(i);
  }
  if (count_ % kAbsorbEvery == 0) Absorb();
  const float excess = std::ranges::max(outside);
  return warm ? std::clamp(std::min(excess, excess * trust), kInside, kFarthest) : kInside;
}

void Envelopes::Absorb() {
  const bool warm = count_ > kWarmUp;
  const float covered = new_high_[kLevel] - new_low_[kLevel];
  const float width = high_[kLevel] - low_[kLevel];
  if (!warm || width == 0) {
    doubts_ = 1;
  } else if (doubts_ > 0 && covered > 0) {
    doubts_ = width > kOversized * covered ? doubts_ + 1 : 0;
  }
  if (doubts_ > kMostDoubts) {
    *this = {};
    return;
  }
  for (size_t i = 0; i < kViews; ++i) {
    float high = new_high_[i], low = new_low_[i];
    if (const float growth = kMostGrowth * (high_[i] - low_[i]); warm && growth > 0) {
      high = std::min(high, high_[i] + growth);
      low = std::max(low, low_[i] - growth);
    }
    high_[i] = std::max(high, high_[i] + kShrinking * (high - high_[i]));
    low_[i] = std::min(low, low_[i] + kShrinking * (low - low_[i]));
  }

  const float shift = view_[kLevel];
  origin_ += shift;
  for (size_t i = kLevel; i <= kSlowLevel; ++i) {
    view_[i] -= shift;
    high_[i] -= shift;
    low_[i] -= shift;
  }
  new_high_ = new_low_ = view_;
  if (count_ > 2 * kTrustedAfter) count_ -= kAbsorbEvery;  // so that it never wraps
}

float Envelopes::TrackEvent(float excess) {
  if (quiet_ == 1) {
    event_excess_ = 0;
    alerted_ = false;
  }
  if (quiet_ > 0) --quiet_;
  if (excess > 2 * event_excess_) {
    event_excess_ = excess;
    quiet_ = kQuiet;
    return excess;
  }
  if (excess > kClearExcess) quiet_ = std::max<uint8_t>(quiet_, 2 * kAbsorbEvery);
  return std::min(excess, 0.0F);
}

bool Envelopes::BeginAlert() {
  if (std::exchange(alerted_, true)) return false;
  quiet_ = kQuiet;
  return true;
}

}  // namespace tidemill
