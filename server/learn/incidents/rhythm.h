#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <utility>

#include "base/archive.h"

namespace tidemill {

// Learns from the gaps between a device's samples, or between an input's values, how long a gap is too long. All
// lengths are in seconds.
class Rhythm {
 public:
  // `gap` must be positive.
  void Add(double gap) {
    AddLong(gap);
    const auto taken =
        static_cast<float>(count_ > 0 ? std::min<double>(gap, kGaps * mean_ + kDeviations * deviation_) : gap);
    count_ = std::min<uint8_t>(count_ + 1, kMemory);
    if (count_ > 1) deviation_ += (std::abs(taken - mean_) - deviation_) / static_cast<float>(count_ - 1);
    mean_ += (taken - mean_) / count_;
    for (Long& each : longest_) each.left -= static_cast<float>(gap);
  }

  // A gap that does not count towards the usual one. If three such come within 25 days, as nights and weekends do, the
  // shortest is part of the rhythm.
  void AddLong(double gap) {
    if (gap <= 2 * mean_ || count_ == 0) return;
    // Of gaps that are about equal, it renews the oldest.
    Long& least = *std::ranges::min_element(
        longest_, {}, [&](const Long& each) { return std::pair(std::min(each.live() * 1.1, gap), each.left); });
    if (gap * 1.1 >= least.live())
      least = {static_cast<float>(gap), static_cast<float>(gap + std::max(25 * 86400.0, 32.0 * mean_))};
  }

  // Such a gap is no trouble, for the next few months.
  void Excuse(double gap) {
    for (Long& each : longest_) each = {std::max(each.live(), static_cast<float>(gap)), 90 * 86400.0F};
  }

  float usual() const { return mean_; }
  // 0 until there is a rhythm.
  float patience() const {
    if (count_ < 2) return 0;
    const float recurring = std::min({longest_[0].live(), longest_[1].live(), longest_[2].live()});
    return std::max(kGaps * mean_ + kDeviations * deviation_, 1.5F * recurring);
  }

  void Transfer(Archive& archive) {
    archive(mean_, deviation_, count_);
    for (Long& each : longest_) archive(each.gap, each.left);
    archive.Require(mean_ >= 0 && deviation_ >= 0 && std::isfinite(patience()));
  }

 private:
  // A steady sender may miss three turns. One that sends at random has a gap of 13 times its mean once in 400,000.
  static constexpr float kGaps = 4, kDeviations = 12;
  static constexpr uint8_t kMemory = 128;

  struct Long {
    float gap = 0, left = 0;

    float live() const { return left > 0 ? gap : 0; }
  };

  float mean_ = 0, deviation_ = 0;
  std::array<Long, 3> longest_ = {};
  uint8_t count_ = 0;
};

}  // namespace tidemill
