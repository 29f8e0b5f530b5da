#pragma once

#include <array>
#include <cstdint>

#include "base/archive.h"
#include "learn/kernels/value_kernels.h"

namespace tidemill {

// Tells how far one input goes beyond its own recent past. It counts samples, and knows nothing of time.
//
// The input is seen in eight views: its level and three moving means of it, its distance from the slowest of those, and
// the size of the forecast's error and two moving means of that. Each view has an envelope, the range that it has
// covered, which shrinks slowly. A sample's excess is how far its worst view lies outside, in widths of the envelope.
//
// This is a handle on one input's share of its device's columns, which ValueKernels::follow moves for all at once.
class Envelopes {
 public:
  using Fields = EnvelopeFields;

  static constexpr float kInside = Fields::kInside;
  static constexpr uint32_t kAbsorbEvery = 32;  // samples; not at once, or a slow departure would never lie outside

  struct Range {
    double low = 0, high = 0;

    // In widths, with the sign of the side; 0 inside.
    double Excess(double value) const;
    void Transfer(Archive& archive) { archive(low, high); }
  };

  // What an input keeps beside the columns.
  struct Own {
    // The event in hand.
    float event_excess = 0;
    uint8_t quiet = 0;  // samples until it ends
    bool alerted = false;
    uint8_t doubts = 0;  // of an envelope that grew with no limit and has not been borne out; 0 for any other
  };

  // All of one input's, in one place.
  struct Stored {
    double origin = 0;
    uint32_t count = 0;
    Own own;
    std::array<float, Fields::kFloats - Fields::kView> views = {};

    void Transfer(Archive& archive) {
      archive(origin, count, own.event_excess, own.quiet, own.doubts, own.alerted, views);
    }
  };

  Envelopes(Columns<Fields>& columns, size_t input, Own& own) : columns_(columns), input_(input), own_(own) {}

  // From 0 to 1. An excess of 0, which ties the input's record, scores 0.5.
  static double ScoreOf(double excess);
  static double ExcessOf(double score);

  // After the kernel has followed a value.
  void Followed() {
    if (static_cast<uint32_t>(count()) % kAbsorbEvery == 0) Absorb();
  }
  // For every sample, with kInside for a missing value. Returns as much of `excess` as is news: within an event, only
  // what doubles it is.
  float TrackEvent(float excess);
  // Whether this is the first call in the event, which then lasts a while more.
  bool BeginAlert();

  // These leave out the last few samples.
  Range levels() const { return RangeOf(Fields::kLevel); }
  Range quick_levels() const { return RangeOf(Fields::kQuickLevel); }
  double quick_level() const { return origin() + At(Fields::kView, Fields::kQuickLevel); }
  double slow_level() const { return origin() + At(Fields::kView, Fields::kSlowLevel); }
  // Whether the view furthest outside is one of the level, and not of how it changes.
  bool level_is_worst() const;
  // Whether it has seen enough for its ranges to stand as a rule.
  bool settled() const;

  Stored Get() const;
  void Set(const Stored& stored);

 private:
  double& origin() const { return columns_[Fields::kOrigin][input_]; }
  float& count() const { return columns_[Fields::kCount][input_]; }
  float& At(Fields::Float field, size_t view) const { return columns_(field, view)[input_]; }
  Range RangeOf(size_t view) const { return {origin() + At(Fields::kLow, view), origin() + At(Fields::kHigh, view)}; }
  float Outside(size_t view) const;
  void Absorb();

  Columns<Fields>& columns_;
  size_t input_;
  Own& own_;
};

}  // namespace tidemill
