#include "app/replay/labels/failure_scores.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tidemill {
namespace {

// A longer step is a wrong time or a clock that was set, and is not time that the device was watched.
constexpr Nanos kLongestWatchedStep = 32 * kDay;

}  // namespace

const std::string* FailureScorer::FailureName(double label) const {
  const std::vector<std::string>& classes = options_.schema.classes;
  if (!(label >= 0 && label < static_cast<double>(classes.size()))) return nullptr;
  const std::string& name = classes[static_cast<size_t>(label)];
  return options_.alerts.classes.contains(name) ? &name : nullptr;
}

void FailureScorer::AddEvent(const std::string& device, Nanos time, double label) {
  const std::string* const name = FailureName(label);
  if (name == nullptr) return;
  std::vector<Span>& events = devices_[device].events;
  events.insert(std::ranges::upper_bound(events, time, {}, &Span::last),
                {*name, Later(time, -options_.label_within), time});
}

void FailureScorer::AddRow(const std::string& device_name, Nanos time, double label) {
  if (time == kNoTime) return;
  Device& device = devices_[device_name];
  if (device.time != kNoTime && time > device.time && Between(device.time, time) <= kLongestWatchedStep) {
    device.watched += ToSeconds(time - device.time);
  }
  device.time = time;

  const std::string* name = FailureName(label);
  auto event = std::ranges::lower_bound(device.events, time, {}, &Span::last);
  for (; event != device.events.end() && event->first <= time; ++event) {
    event->has_rows = true;
    if (name != nullptr && *name == event->name) name = nullptr;  // it is the same failure
  }
  if (std::isnan(label)) return;
  if (name != nullptr && device.in_run && !device.runs.empty() && device.runs.back().name == *name) {
    device.runs.back().last = time;
  } else if (name != nullptr) {
    device.runs.push_back({*name, time, time, true});
  }
  device.in_run = name != nullptr;
}

void FailureScorer::AddIncident(const Incident& record) {
  if (record.kind != IncidentKind::kClass || record.time == kNoTime) return;
  std::vector<Span>& incidents = devices_[record.device].incidents;
  if (record.open) return incidents.push_back({record.input, record.time});
  const auto open = std::ranges::find(incidents.rbegin(), incidents.rend(), record.input, &Span::name);
  if (open != incidents.rend() && open->last == kNever) open->last = record.time;
}

void FailureScorer::Score(const std::string& name, const Device& device, FailureScores& scores) {
  std::vector<Span> failures = device.runs;
  failures.insert(failures.end(), device.events.begin(), device.events.end());
  scores.without_rows += std::erase_if(failures, [](const Span& each) { return !each.has_rows; });
  std::ranges::stable_sort(failures, {}, &Span::last);

  std::vector<bool> justified(device.incidents.size());
  std::map<std::string, Nanos> previous;  // by class
  for (const Span& failure : failures) {
    const Nanos after = std::exchange(previous.try_emplace(failure.name, kNoTime).first->second, failure.last);
    Nanos warned = kNoTime;
    for (size_t i = 0; i < device.incidents.size(); ++i) {
      const Span& incident = device.incidents[i];
      if (incident.first > failure.last || incident.last <= failure.first || incident.name != failure.name) continue;
      justified[i] = true;
      if (warned == kNoTime && incident.first > after) warned = incident.first;
    }
    scores.failures.push_back({name, failure.name, failure.last, warned});
  }
  scores.false_incidents += std::count(justified.begin(), justified.end(), false);

  double warned = 0;
  Nanos counted = kNoTime;  // incidents of several classes may overlap
  for (const Span& incident : device.incidents) {
    const Nanos from = std::max(counted, incident.first);
    counted = std::max(from, std::min(incident.last, device.time));
    warned += ToSeconds(Between(from, counted));
  }
  scores.watched += device.watched;
  scores.warned += std::min(warned, device.watched);
}

FailureScores FailureScorer::Read() const {
  FailureScores scores;
  for (const auto& [name, device] : devices_) Score(name, device, scores);
  return scores;
}

void FailureScorer::Transfer(Archive& archive) {
  const size_t count = archive.Count(devices_.size());
  auto written = devices_.begin();
  for (size_t i = 0; i < count && archive.ok(); ++i) {
    std::string name = archive.reading() ? "" : (written++)->first;
    archive(name);
    archive(devices_[name]);
  }
}

}  // namespace tidemill
