#include "learn/scoring/anomaly.h"

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

enum View { kLevel, kQuickLevel, kMiddleLevel, kSlowLevel, kSwing, kError, kQuickError, kSlowError, kViews };
constexpr std::array<float, kViews> kRates = {1, 1 / 4.0F, 1 / 16.0F, 1 / 64.0F, 1, 1, 1 / 16.0F, 1 / 64.0F};

// In samples.
constexpr uint32_t kWarmUp = 64;
constexpr uint32_t kTrustedAfter = 2000;  // a short past's records are easily broken, so they count for less
constexpr uint32_t kAbsorbEvery = 32;     // not at once, or a slow departure would never lie outside
constexpr float kShrinking = kAbsorbEvery / 8000.0F;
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

constexpr float kInside = -0.5F;  // the excess at the middle of an envelope
constexpr float kTiny = 1e-30F;

double ScoreOf(double excess) {
  if (excess > 0) return 1 - 0.5 * kClearExcess / (excess + kClearExcess);
  const double outward = 1 - excess / kInside;
  return 0.5 * (outward * outward) * (outward * outward);
}

}  // namespace

float AnomalyDetector::Follow(Input& input, double value, double error) {
  if (input.count == 0) input.origin = value;
  const bool warm = input.count >= kWarmUp;
  const auto near = [&](View view, double seen) {
    const float reach = kFarthest * (input.high[view] - input.low[view]);
    const auto rounded = static_cast<float>(seen);
    return warm && reach > 0 ? std::clamp(rounded, input.low[view] - reach, input.high[view] + reach) : rounded;
  };
  const float level = near(kLevel, value - input.origin);
  const float size = near(kError, std::abs(std::isnan(error) ? level - input.view[kLevel] : error));
  const Views seen = {level, level, level, level, level - input.view[kSlowLevel], size, size, size};

  const auto count = static_cast<float>(++input.count);
  const float least_rate = 1 / count;
  const float trust = !warm ? 0 : input.count < kTrustedAfter ? std::sqrt(count / kTrustedAfter) : 1;
  Views outside;
  for (size_t i = 0; i < kViews; ++i) {
    const float view = input.view[i] + std::max(least_rate, kRates[i]) * (seen[i] - input.view[i]);
    input.view[i] = view;
    input.new_high[i] = std::max(input.new_high[i], view);
    input.new_low[i] = std::min(input.new_low[i], view);
    // A small error is no anomaly. The tiny terms put a view that has never moved in the middle of its envelope.
    const float below = i < kError ? input.low[i] - view : view - input.high[i];
    outside[i] = (std::max(view - input.high[i], below) + kInside * kTiny) / (input.high[i] - input.low[i] + kTiny);
  }
  if (input.count % kAbsorbEvery == 0) Absorb(input);
  const float excess = std::ranges::max(outside);
  return warm ? std::clamp(std::min(excess, excess * trust), kInside, kFarthest) : kInside;
}

void AnomalyDetector::Absorb(Input& input) {
  const bool warm = input.count > kWarmUp;
  const float covered = input.new_high[kLevel] - input.new_low[kLevel];
  const float width = input.high[kLevel] - input.low[kLevel];
  if (!warm || width == 0) {
    input.doubts = 1;
  } else if (input.doubts > 0 && covered > 0) {
    input.doubts = width > kOversized * covered ? input.doubts + 1 : 0;
  }
  if (input.doubts > kMostDoubts) {
    input = {};
    return;
  }
  for (size_t i = 0; i < kViews; ++i) {
    float high = input.new_high[i], low = input.new_low[i];
    if (const float growth = kMostGrowth * (input.high[i] - input.low[i]); warm && growth > 0) {
      high = std::min(high, input.high[i] + growth);
      low = std::max(low, input.low[i] - growth);
    }
    input.high[i] = std::max(high, input.high[i] + kShrinking * (high - input.high[i]));
    input.low[i] = std::min(low, input.low[i] + kShrinking * (low - input.low[i]));
  }

  const float shift = input.view[kLevel];
  input.origin += shift;
  for (size_t i = kLevel; i <= kSlowLevel; ++i) {
    input.view[i] -= shift;
    input.high[i] -= shift;
    input.low[i] -= shift;
  }
  input.new_high = input.new_low = input.view;
  if (input.count > 2 * kTrustedAfter) input.count -= kAbsorbEvery;  // so that it never wraps
}

float AnomalyDetector::TrackEvent(Input& input, float excess) {
  if (input.quiet == 1) {
    input.event_excess = 0;
    input.alerted = false;
  }
  if (input.quiet > 0) --input.quiet;
  if (excess > 2 * input.event_excess) {
    input.event_excess = excess;
    input.quiet = kQuiet;
    return excess;
  }
  if (excess > kClearExcess) input.quiet = std::max<uint8_t>(input.quiet, 2 * kAbsorbEvery);
  return std::min(excess, 0.0F);
}

AnomalyDetector::Verdict AnomalyDetector::Add(std::span<const double> values, std::span<const double> errors,
                                              double threshold) {
  if (hushed_ > 0) --hushed_;
  float worst = kInside;
  bool begins = false;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Input& input = inputs_[i];
    const float excess = TrackEvent(input, std::isnan(values[i]) ? kInside : Follow(input, values[i], errors[i]));
    worst = std::max(worst, excess);
    if (input.alerted || (excess < 0 && threshold >= 0.5) || ScoreOf(excess) < threshold) continue;
    begins = input.alerted = true;
    input.quiet = kQuiet;
  }
  const bool alert = begins && hushed_ == 0;
  if (alert) hushed_ = 2 * kAbsorbEvery;
  return {ScoreOf(worst), alert};
}

}  // namespace tidemill
