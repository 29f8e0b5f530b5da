#pragma once

#include <algorithm>
#include <cmath>

#include "base/archive.h"
#include "base/sample.h"

namespace tidemill {

// Holds one device's errors of the last few days against its own of the last two months. Both are means of errors in
// one unit, so the ratio tells a device that has changed from one that was always hard to predict.
class ErrorTrend {
 public:
  // `spacing` is the usual time between errors. If it is 0, they are taken to come hourly.
  void Add(double error, Nanos spacing = 0) {
    if (!(error >= 0)) return;
    const float a_day = spacing > 0 ? static_cast<float>(kDay) / static_cast<float>(spacing) : 24;
    const float longest = std::clamp(kUsualDays * a_day, kUsualDays / kRecentDays * kFewest, kMostCounted);
    count_ = std::min(count_ + 1, longest);
    // A young device's last few days are all that it has, so there it is the last quarter of its life.
    const float recent = std::max(std::min(count_, kFewest), std::min(count_ / 4, kRecentDays / kUsualDays * longest));
    const auto size = static_cast<float>(std::min(error, 1e30));
    recent_ += (size - recent_) / recent;
    usual_ += (size - usual_) / count_;
    // Subnormal numbers are slow.
    if (recent_ < 1e-30F) recent_ = 0;
    if (usual_ < 1e-30F) usual_ = 0;
  }

  // kMissing until it has had enough errors, and while all have been 0.
  double ratio() const { return count_ > kFewest && usual_ > 0 ? recent_ / usual_ : kMissing; }

  void Transfer(Archive& archive) {
    if (archive.version() < 3) return;
    archive(recent_, usual_, count_);
    archive.Require(count_ >= 0);
  }

 private:
  static constexpr float kRecentDays = 3, kUsualDays = 60, kFewest = 8;
  static constexpr float kMostCounted = 2e6;  // past this, a float would not move

  float recent_ = 0, usual_ = 0, count_ = 0;
};

}  // namespace tidemill
