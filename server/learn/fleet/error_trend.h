#pragma once

#include <algorithm>
#include <cmath>

#include "base/archive.h"
#include "base/sample.h"

namespace tidemill {

// Holds one device's errors of the last few days against its own of the last two months. Both are means of errors in
// one unit, so the ratio tells a device that has changed from one that was always hard to predict.
struct ErrorTrend {
  static constexpr float kRecentDays = 3, kUsualDays = 60, kRecentShare = kRecentDays / kUsualDays, kFewest = 8;
  static constexpr double kLargestError = 1e30;
  static constexpr float kLeastMean = 1e-30F;  // subnormal numbers are slow

  // How many errors it remembers.
  static float Longest(Nanos spacing) {
    constexpr float kMostCounted = 2e6;  // past this, a float would not move
    const float a_day = spacing > 0 ? static_cast<float>(kDay) / static_cast<float>(spacing) : 24;
    return std::clamp(kUsualDays * a_day, kFewest / kRecentShare, kMostCounted);
  }

  // `spacing` is the usual time between errors. If it is 0, they are taken to come hourly.
  void Add(double error, Nanos spacing = 0) {
    if (!(error >= 0)) return;
    const float longest = Longest(spacing);
    count = std::min(count + 1, longest);
    // A young device's last few days are all that it has, so there it is the last quarter of its life.
    const float lately = std::max(std::min(count, kFewest), std::min(count / 4, kRecentShare * longest));
    const auto size = static_cast<float>(std::min(error, kLargestError));
    recent += (size - recent) / lately;
    usual += (size - usual) / count;
    if (recent < kLeastMean) recent = 0;
    if (usual < kLeastMean) usual = 0;
  }

  // kMissing until it has had enough errors, and while all have been 0.
  double ratio() const { return count > kFewest && usual > 0 ? recent / usual : kMissing; }

  void Transfer(Archive& archive) {
    if (archive.version() < 3) return;
    archive(recent, usual, count);
    archive.Require(count >= 0);
  }

  float recent = 0, usual = 0, count = 0;
};

}  // namespace tidemill
