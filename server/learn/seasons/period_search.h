#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/archive.h"

namespace tidemill::seasons {

// The length of the cycle that `values` repeat at least three times, by their autocorrelation, or 0 if there is none.
double FindPeriod(std::span<const float> values);

// Watches one series for a cycle, in bounded memory.
class PeriodSearch {
 public:
  static constexpr size_t kKept = 2048;

  PeriodSearch() = default;
  // It keeps the means of `stride` samples each, and so finds cycles of up to a third of kKept times that.
  explicit PeriodSearch(uint32_t stride) : stride_(stride) {}

  // `value`, which may be missing, came `steps` after the one before. Returns the period in samples once it is known,
  // or else 0.
  double Add(double value, uint32_t steps);
  bool exhausted() const { return kept_.size() >= kKept; }

  void Transfer(Archive& archive) {
    archive(origin_, held_, sum_, gathered_, next_look_, kept_);
    archive.Within(stride_, 1, 1 << 16);
    archive.Require(kept_.size() <= kKept);
  }

 private:
  uint32_t stride_ = 1, gathered_ = 0, next_look_ = 96;
  double origin_ = 0, held_ = 0, sum_ = 0;
  std::vector<float> kept_;  // less the origin
};

}  // namespace tidemill::seasons
