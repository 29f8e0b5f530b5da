#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/sample.h"
#include "learn/state/compatibility.h"

namespace tidemill::seasons {

// Tells, at little cost, whether any target of a device that keeps no profiles has a cycle of a given length.
class SeasonWatch {
 public:
  explicit SeasonWatch(size_t targets) : targets_(targets) {}

  // `position` is in cycles. A value may be missing.
  void Add(double position, std::span<const double> values);
  bool ShowsSeason() const;

  void Transfer(Archive& archive, const Renaming& targets) {
    archive(slot_);
    targets.Transfer(archive, targets_);
  }

 private:
  static constexpr int kSlots = 24;

  struct Target {
    double level = kMissing;  // the mean over about a cycle
    float sum = 0;            // of the distances from it, in the slot in hand
    uint16_t count = 0;
    uint16_t judged = 0;                      // slots that came with a past
    float deviation = 0, error = 0;           // the mean size of a slot's distance, and of that less its usual one
    std::array<uint16_t, kSlots> usual = {};  // the upper halves of floats; 0 for none yet

    void Close(int slot);
    void Transfer(Archive& archive) { archive(level, sum, count, judged, deviation, error, usual); }
  };

  int64_t slot_ = 0;
  std::vector<Target> targets_;
};

}  // namespace tidemill::seasons
