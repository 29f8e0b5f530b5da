#include "app/replay/report/worst_devices.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <tuple>

#include "app/replay/report/forecast_figure.h"
#include "app/replay/report/skill_tables.h"

namespace tidemill {

WorstDevices::Followed& WorstDevices::Follow(const std::string& device) {
  if (followed_.size() == kMostFollowed && !followed_.contains(device)) {
    // The name breaks ties, so that the page does not depend on the map's order.
    followed_.erase(std::ranges::min_element(followed_, [](const auto& one, const auto& other) {
      return std::tie(one.second.listed, one.first) < std::tie(other.second.listed, other.first);
    }));
  }
  Followed& followed = followed_[device];
  if (followed.recorder == nullptr) followed.recorder = std::make_unique<ForecastRecorder>(plan_, false);
  return followed;
}

void WorstDevices::Add(const Result& result) {
  if (followed_.size() < kMostFollowed || followed_.contains(result.device))
    Follow(result.device).recorder->Add(result);
}

void WorstDevices::Rank(const std::vector<DeviceSkill>& worst) {
  worst_ = worst;
  ++rankings_;
  for (const DeviceSkill& device : worst_) {
    if (const auto known = followed_.find(device.device); known != followed_.end()) known->second.listed = rankings_;
  }
  for (const DeviceSkill& device : worst_) Follow(device.device).listed = rankings_;
}

std::string WorstDevices::Section() const {
  if (worst_.empty()) return "";
  std::string figures;
  size_t drawn = 0;
  for (const DeviceSkill& device : worst_) {
    const auto followed = followed_.find(device.device);
    const RecordedForecast* latest = followed != followed_.end() ? followed->second.recorder->Latest() : nullptr;
    if (latest == nullptr || drawn == kMostDrawn) continue;
    ++drawn;
    const size_t target = WorstTarget(plan_, *latest);
    figures += ForecastFigure(plan_, *latest, target, absl::StrCat(device.device, ": ", plan_.schema.targets[target]));
  }
  return absl::StrCat(
      "<p>These have lately done worst against their own best baselines.",
      figures.empty() ? "" : " The charts show one of their last forecasts, which need not be a bad one.",
      " To draw more of a device, name it with <code>--report-device</code>.</p>\n",
      figures.empty() ? "" : ForecastLegend(plan_), "<section>\n", WorstDevicesTable(worst_), figures, "</section>\n");
}

}  // namespace tidemill
