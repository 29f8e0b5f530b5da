#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <string>
#include <vector>

#include "app/replay/report/forecast_recorder.h"
#include "learn/stats.h"

namespace tidemill {

// The devices that do worst, each with a late forecast. Which they are is known only at the end, so it follows a
// bounded number: the first to come, whose places go to those that the learner lists as its worst.
class WorstDevices {
 public:
  static constexpr size_t kMostFollowed = 24, kMostDrawn = 5;

  // `plan` must outlive this.
  explicit WorstDevices(const ReportPlan& plan) : plan_(plan) {}

  // For each result that is a step.
  void Add(const Result& result);
  void Rank(const std::vector<DeviceSkill>& worst);

  // Empty if no device was ranked.
  std::string Section() const;

 private:
  struct Followed {
    std::unique_ptr<ForecastRecorder> recorder;
    uint64_t listed = 0;  // the last ranking that had it
  };

  Followed& Follow(const std::string& device);

  const ReportPlan& plan_;
  absl::flat_hash_map<std::string, Followed> followed_;
  std::vector<DeviceSkill> worst_;
  uint64_t rankings_ = 0;
};

}  // namespace tidemill
