#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "learn/devices/prefetch.h"
#include "learn/state/compatibility.h"

namespace tidemill {

// Scores one device's samples by how far they go beyond its own recent past.
//
// Each input is seen in eight views: its level and three moving means of it, its distance from the slowest of those,
// and the size of the forecast's error and two moving means of that. Each view has an envelope, the range that it has
// covered, which shrinks slowly. A sample's excess is how far its worst view lies outside, in widths of the envelope.
// An excess of 0, which ties the device's record, scores 0.5.
class AnomalyDetector {
 public:
  struct Verdict {
    double score = 0;
    bool alert = false;
  };

  explicit AnomalyDetector(size_t inputs) : inputs_(inputs) {}

  // A missing value is passed over. Where an error is missing, the change from the last value stands in.
  Verdict Add(std::span<const double> values, std::span<const double> errors, double threshold);

  void Prefetch() const { tidemill::Prefetch<Input>(inputs_); }

  void Transfer(Archive& archive, const Renaming& inputs) {
    inputs.Transfer(archive, inputs_);
    archive(hushed_);
  }

 private:
  using Views = std::array<float, 8>;

  struct Input {
    double origin = 0;  // levels are kept as distances from this, which follows them, so that floats are enough
    uint32_t count = 0;
    Views view = {};
    Views high = {}, low = {};          // the envelope
    Views new_high = {}, new_low = {};  // reached since it last grew
    // The event in hand.
    float event_excess = 0;
    uint8_t quiet = 0;  // samples until it ends
    bool alerted = false;
    uint8_t doubts = 0;  // of an envelope that grew with no limit and has not been borne out; 0 for any other

    void Transfer(Archive& archive) {
      archive(origin, count, event_excess, quiet, doubts);
      archive(alerted, view, high, low, new_high, new_low);
    }
  };

  // Returns its excess.
  static float Follow(Input& input, double value, double error);
  // Returns as much of `excess` as is news.
  static float TrackEvent(Input& input, float excess);
  static void Absorb(Input& input);

  std::vector<Input> inputs_;
  uint32_t hushed_ = 0;  // samples for which an event of another input is taken to be the one that has alerted
};

}  // namespace tidemill
