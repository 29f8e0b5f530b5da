#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/archive.h"
#include "learn/features/scale.h"

namespace tidemill {

// The mean and spread of each input of whole sequences, over the fleet's last few thousand. No one sequence can move
// them far, and a scale that has become plainly too wide, as after garbage in the first ones, starts afresh.
class SequenceScale {
 public:
  explicit SequenceScale(size_t inputs);

  // `values` is [steps, inputs], of which the rows `steps` count.
  void Learn(std::span<const double> values, std::span<const int32_t> steps);
  // Of one step. A missing value becomes 0, as the mean does. Returns how many are missing.
  size_t Apply(const double* values, float* features) const;
  // From now on it is this, whatever comes. With no `scales`, it stays as it is.
  void Pin(std::span<const Scale> scales, double clip);

  std::span<const double> means() const { return means_; }
  std::span<const double> spreads() const { return spreads_; }  // 1 for an input that has not varied
  double clip() const { return clip_; }

  void Transfer(Archive& archive);

 private:
  struct Moments {
    double count = 0, mean = 0, variance = 0;  // `count` is of sequences

    void Add(double distance, double own_variance);
    void Transfer(Archive& archive) { archive(count, mean, variance); }
  };

  void Learn(size_t input, double mean, double variance);

  std::vector<double> means_, spreads_;
  double clip_;
  bool pinned_ = false;
  std::vector<Moments> usual_, lately_;
  std::vector<double> origins_, counts_, sums_, squares_;  // of the sequence in hand
};

}  // namespace tidemill
