#pragma once

#include <array>
#include <cstdint>

#include "base/archive.h"

namespace tidemill {

// Tells how far one input goes beyond its own recent past. It counts samples, and knows nothing of time.
//
// The input is seen in eight views: its level and three moving means of it, its distance from the slowest of those, and
// the size of the forecast's error and two moving means of that. Each view has an envelope, the range that it has
// covered, which shrinks slowly. A sample's excess is how far its worst view lies outside, in widths of the envelope.
class Envelopes {
 public:
  static constexpr float kInside = -0.5F;       // the excess at the middle of an envelope
  static constexpr uint32_t kAbsorbEvery = 32;  // samples; not at once, or a slow departure would never lie outside

  struct Range {
    double low = 0, high = 0;

    // In widths, with the sign of the side; 0 inside.
    double Excess(double value) const;
    void Transfer(Archive& archive) { archive(low, high); }
  };

  // From 0 to 1. An excess of 0, which ties the input's record, scores 0.5.
  static double ScoreOf(double excess);
  static double ExcessOf(double score);

  // Returns the excess. Where the error is missing, the change from the last value stands in.
  float Follow(double value, double error);
  // For every sample, with kInside for a missing value. Returns as much of `excess` as is news: within an event, only
  // what doubles it is.
  float TrackEvent(float excess);
  // Whether this is the first call in the event, which then lasts a while more.
  bool BeginAlert();

  // These leave out the last few samples.
  Range levels() const { return {origin_ + low_[kLevel], origin_ + high_[kLevel]}; }
  Range quick_levels() const { return {origin_ + low_[kQuickLevel], origin_ + high_[kQuickLevel]}; }
  double quick_level() const { return origin_ + view_[kQuickLevel]; }
  double slow_level() const { return origin_ + view_[kSlowLevel]; }
  // Whether the view furthest outside is one of the level, and not of how it changes.
  bool level_is_worst() const;
  // Whether it has seen enough for its ranges to stand as a rule.
  bool settled() const;

  void Transfer(Archive& archive) {
    archive(origin_, count_, event_excess_, quiet_, doubts_);
    archive(alerted_, view_, high_, low_, new_high_, new_low_);
  }

 private:
  enum View { kLevel, kQuickLevel, kMiddleLevel, kSlowLevel, kSwing, kError, kQuickError, kSlowError, kViews };
  using Views = std::array<float, kViews>;

  float Outside(size_t view) const;
  void Absorb();

  double origin_ = 0;  // levels are kept as distances from this, which follows them, so that floats are enough
  uint32_t count_ = 0;
  Views view_ = {};
  Views high_ = {}, low_ = {};          // the envelope
  Views new_high_ = {}, new_low_ = {};  // reached since it last grew
  // The event in hand.
  float event_excess_ = 0;
  uint8_t quiet_ = 0;  // samples until it ends
  bool alerted_ = false;
  uint8_t doubts_ = 0;  // of an envelope that grew with no limit and has not been borne out; 0 for any other
};

}  // namespace tidemill
