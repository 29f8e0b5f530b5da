#include "learn/incidents/anomaly/envelopes.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tidemill {
namespace {

// In samples.
constexpr float kSettledAfter = 256;
constexpr float kShrinking = Envelopes::kAbsorbEvery / 8000.0F;
constexpr uint32_t kQuiet = 128;

// In widths of the envelope. Garbage widens it by no more than this at a time, so it blinds the detector only briefly.
constexpr float kMostGrowth = 1;
constexpr float kClearExcess = 0.4F;  // scores 0.75
// Nothing limits garbage during the warm-up, or on an input that has never moved. If the envelope that it leaves is
// this many times too wide, this many times running, the input starts again.
constexpr float kOversized = 100;
constexpr uint8_t kMostDoubts = 8;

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
  return (value - std::clamp(value, low, high)) / (high - low + Fields::kTiny);
}

float Envelopes::Outside(size_t view) const {
  // A small error is no anomaly. The tiny terms put a view that has never moved in the middle of its envelope.
  const float now = At(Fields::kView, view), high = At(Fields::kHigh, view), low = At(Fields::kLow, view);
  const float beyond = view < Fields::kError ? std::max(now - high, low - now) : now - high;
  return (beyond + kInside * Fields::kTiny) / (high - low + Fields::kTiny);
}

bool Envelopes::level_is_worst() const {
  float level = kInside, change = kInside;
  for (size_t i = 0; i < Fields::kViews; ++i) {
    float& worst = i < Fields::kSwing ? level : change;
    worst = std::max(worst, Outside(i));
  }
  return level >= change;
}

bool Envelopes::settled() const { return count() >= kSettledAfter && own_.doubts == 0; }

void Envelopes::Absorb() {
  const bool warm = count() > Fields::kWarmUp;
  const float covered = At(Fields::kNewHigh, Fields::kLevel) - At(Fields::kNewLow, Fields::kLevel);
  const float width = At(Fields::kHigh, Fields::kLevel) - At(Fields::kLow, Fields::kLevel);
  if (!warm || width == 0) {
    own_.doubts = 1;
  } else if (own_.doubts > 0 && covered > 0) {
    own_.doubts = width > kOversized * covered ? own_.doubts + 1 : 0;
  }
  if (own_.doubts > kMostDoubts) return Set({});

  const float level = At(Fields::kView, Fields::kLevel);
  origin() += level;
  for (size_t i = 0; i < Fields::kViews; ++i) {
    const float was_high = At(Fields::kHigh, i), was_low = At(Fields::kLow, i);
    float high = At(Fields::kNewHigh, i), low = At(Fields::kNewLow, i);
    if (const float growth = kMostGrowth * (was_high - was_low); warm && growth > 0) {
      high = std::min(high, was_high + growth);
      low = std::max(low, was_low - growth);
    }
    const float shift = i <= Fields::kSlowLevel ? level : 0;
    At(Fields::kHigh, i) = std::max(high, was_high + kShrinking * (high - was_high)) - shift;
    At(Fields::kLow, i) = std::min(low, was_low + kShrinking * (low - was_low)) - shift;
    At(Fields::kNewHigh, i) = At(Fields::kNewLow, i) = At(Fields::kView, i) -= shift;
  }
  if (count() > 2 * Fields::kTrustedAfter) count() -= kAbsorbEvery;  // so that it stays exact
}

Envelopes::Stored Envelopes::Get() const {
  Stored stored{origin(), static_cast<uint32_t>(count()), own_};
  for (size_t i = 0; i < stored.views.size(); ++i) stored.views[i] = At(Fields::kView, i);
  return stored;
}

void Envelopes::Set(const Stored& stored) {
  origin() = stored.origin;
  count() = static_cast<float>(std::min<uint32_t>(stored.count, 1 << 20));
  own_ = stored.own;
  for (size_t i = 0; i < stored.views.size(); ++i) At(Fields::kView, i) = stored.views[i];
}

float Envelopes::TrackEvent(float excess) {
  if (own_.quiet == 1) {
    own_.event_excess = 0;
    own_.alerted = false;
  }
  if (own_.quiet > 0) --own_.quiet;
  if (excess > 2 * own_.event_excess) {
    own_.event_excess = excess;
    own_.quiet = kQuiet;
    return excess;
  }
  if (excess > kClearExcess) own_.quiet = std::max<uint8_t>(own_.quiet, 2 * kAbsorbEvery);
  return std::min(excess, 0.0F);
}

bool Envelopes::BeginAlert() {
  if (std::exchange(own_.alerted, true)) return false;
  own_.quiet = kQuiet;
  return true;
}

}  // namespace tidemill
