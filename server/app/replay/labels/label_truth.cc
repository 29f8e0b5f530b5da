#include "app/replay/labels/label_truth.h"

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

bool HasValue(std::span<const double> label) {
  return std::ranges::any_of(label, [](double value) { return std::isfinite(value); });
}

}  // namespace

LabelTruth::LabelTruth(const LearnerOptions& options) : within_(options.label_within) {
  const std::vector<std::string>& classes = options.schema.classes;
  const auto found = std::ranges::find(classes, options.default_class);
  if (found != classes.end()) default_ = {static_cast<double>(found - classes.begin())};
}

void LabelTruth::Add(const Label& label) {
  if (!HasValue(label.values)) return;
  if (!label.id.empty()) {
    by_id_[std::pair(label.device, label.id)] = label.values;
  } else if (label.values == default_) {
    events_[label.device].erase(label.time);
  } else if (within_ > 0 && label.time != kNoTime) {
    events_[label.device][label.time] = label.values;
  }
}

std::span<const double> LabelTruth::Own(const std::string& device, const std::string& id,
                                        std::span<const double> brought) const {
  const auto found = by_id_.empty() ? by_id_.end() : by_id_.find(std::pair(device, id));
  if (found != by_id_.end()) return found->second;
  return HasValue(brought) ? brought : std::span<const double>();
}

std::span<const double> LabelTruth::ByEvent(const std::string& device, Nanos time) const {
  const auto found = events_.find(device);
  if (found == events_.end() || time == kNoTime) return {};
  const auto event = found->second.lower_bound(time);
  if (event == found->second.end() || Between(time, event->first) > within_) return {};
  return event->second;
}

}  // namespace tidemill
